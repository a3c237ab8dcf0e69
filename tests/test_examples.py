"""Each example, run as a script in an empty folder."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from PIL import Image, ImageColor
from support import ROOT

import torchdali

EXAMPLES = ROOT / "examples"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    # Examples seed the generator and tune cuDNN, which other tests must not inherit.
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    with torch.random.fork_rng():
        yield


@pytest.fixture
def sample_data():
    return __import__("sample_data")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def drawn(monkeypatch):
    """The tiles of each sheet that is written."""
    sheets, tiles_by_name = __import__("sheets"), {}
    write = sheets.write

    def note(path, tiles, **settings):
        write(path, tiles, **settings)
        assert path.exists()
        for tile in tiles:
            tile.pixels = tile.pixels.cpu()
        tiles_by_name[path.stem] = tiles

    monkeypatch.setattr(sheets, "write", note)
    return tiles_by_name


def accuracy(output):
    return float(re.findall(r"accuracy ([\d.]+)%", output)[-1])


def test_the_training_example_learns(run, sample_data):
    data = sample_data.image_folders(16, 0) / "train"
    assert accuracy(run("train.py", "--data", data, "--size=32", "--epochs=4")) > 60


def test_resnet50_under_torchrun_counts_each_validation_image_once(sample_data):
    data = sample_data.image_folders(4, 3)
    (data / "val/red/0.jpg").unlink()  # The ranks get five and six images.
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    # Forked ranks need not import torch again.
    command += ["--local-addr=127.0.0.1", "--start-method=fork", "--run-path"]
    command += [EXAMPLES / "resnet50_imagenet.py", "--data", data]
    command += ["--epochs=1", "--batch-size=8", "--size=32", "--model=shufflenet_v2_x0_5"]
    variables = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, EXAMPLES)))
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert re.findall(r"loss [\d.]+, .* of (\d+) images", result.stdout) == ["11"]
    first, second = torch.load("checkpoint.pt", mmap=True)["loaders"]
    assert first != second


def test_resnet50_skips_a_bad_file_and_resumes_exactly(run, sample_data, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # cuDNN's sums vary by run.
    data = sample_data.image_folders(4, 1)
    (data / "train/red/0.jpg").write_bytes(b"")
    script = ["resnet50_imagenet.py", "--data", data, "--model=shufflenet_v2_x0_5"]
    script += ["--batch-size=8", "--size=32"]
    whole = run(*script, "--epochs=2", "--checkpoint=whole.pt").splitlines()
    assert len(whole) == 2 and "skipped red/0.jpg" in caplog.text
    run(*script, "--epochs=1")
    assert run(*script, "--epochs=2", "--resume").splitlines() == whole[1:]
    weights = (torch.load(name)["model"] for name in ("whole.pt", "checkpoint.pt"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_efficientnet_trains_on_augmented_images(run, monkeypatch):
    colour = torch.tensor([200, 60, 30])
    for name in "ab":
        Path(name).mkdir()
        for number in range(16):
            Image.new("RGB", (40, 40), tuple(colour.tolist())).save(f"{name}/{number}.png")
    model, fed = torchvision.models.efficientnet_b0(num_classes=2), []
    model.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0][:, :, 16, 16].cpu()))
    monkeypatch.setattr(torchvision.models, "efficientnet_b0", lambda num_classes: model)
    before = model.features[0][0].weight.detach().clone()

    run("efficientnet_autoaugment.py", "--data=.", "--epochs=2", "--size=32")
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    colours = ((torch.cat(fed) * std + mean) * 255).round().tolist()
    assert len(colours) == 64
    assert colour.tolist() in colours
    assert (255 - colour).tolist() in colours  # The policy sometimes inverts an image.
    assert not torch.allclose(model.features[0][0].weight.cpu(), before, atol=1e-4)


@pytest.mark.filterwarnings("ignore:::lightning")  # Its advice depends on the machine.
def test_lightning_learns_the_digits(run):
    for library in ("lightning", "lmdb", "sklearn"):
        pytest.importorskip(library)
    assert accuracy(run("digits_lightning.py")) > 90


def test_the_torchvision_script_learns_with_either_import(run, sample_data, monkeypatch):
    arguments = "from_torchvision.py", "--data", sample_data.image_folders(32, 8)
    loaders, make = [], torchdali.DataLoader

    def note(*arguments, **settings):
        loaders.append(make(*arguments, **settings))
        return loaders[-1]

    monkeypatch.setattr(torchdali, "DataLoader", note)
    assert accuracy(run(*arguments, "--epochs=6")) > 90
    assert ["One fused pipeline" in loader.explain() for loader in loaders] == [True, True]
    monkeypatch.setattr(torchdali, "DataLoader", torch.utils.data.DataLoader)
    assert accuracy(run(*arguments, "--epochs=6")) > 90


def test_names_and_attributes_stay_with_their_images(run):
    pattern = r"(\d+)\.jpg: .*'brightness': '(\d+)'.* mean pixel (\d+)"
    rows = re.findall(pattern, run("attributes_from_text.py"))
    numbers = [int(number) for number, _, _ in rows]
    assert numbers != sorted(numbers) == list(range(10))
    assert all(listed == measured for _, listed, measured in rows)


def test_the_gallery_shows_what_its_labels_say(run, drawn):
    pytest.importorskip("sklearn")
    run("gallery.py")
    crops, colour, sizes, warps, volumes = (
        {tile.label: tile.pixels for tile in tiles} for tiles in drawn.values()
    )
    for sheet in (crops, colour, sizes, warps):
        assert len({pixels.numpy().tobytes() for pixels in sheet.values()}) == len(sheet)
    assert crops["image_slice: right half"].shape == (240, 180, 3)
    assert torch.equal(colour["255 - images"], 255 - colour["original"])
    assert colour["gray"].shape == (160, 240, 1)
    shapes = [sizes[f"160 x 160, {m}"].shape[:2] for m in ("stretch", "not_larger", "not_smaller")]
    assert shapes == [(160, 160), (107, 160), (160, 240)]
    assert torch.equal(warps["flip"], warps["original"].flip(1))
    assert torch.equal(volumes["flip depth, along y"], volumes["original, along y"].flip(0))
    assert volumes["resize depth to 48, along x"].shape == (48, 96, 3)


def test_boxes_stay_on_their_objects_and_get_anchors(run, drawn):
    run("detection.py")
    for objects, anchors in zip(drawn["detection"][:6], drawn["detection"][6:], strict=True):
        for box, name in zip(objects.boxes, objects.names, strict=True):
            left, top, right, bottom = (round(200 * share) for share in box)
            distances = (objects.pixels - torch.tensor(ImageColor.getrgb(name))).abs().amax(-1)
            assert (distances[top:bottom, left:right] < 60).float().mean() > 0.7  # A disc has 0.79.
        overlaps = torchvision.ops.box_iou(*map(torch.tensor, (objects.boxes, anchors.boxes)))
        assert overlaps.amax(0).min() > 0.1 and overlaps.amax(1).min() > 0.1


def test_the_spectrograms_follow_the_pitch(run, drawn):
    run("audio.py")
    pitch = {}
    for tile in drawn["audio"]:
        name, frames = re.fullmatch(r"(\w+)\.wav: (\d+) frames", tile.label).groups()
        pitch[name] = 127 - tile.pixels[:, 10 : int(frames) - 10, 0].argmax(0)
        assert not tile.pixels[:, int(frames) :].any()
    assert (pitch["rising"][::10].diff() > 0).all() and (pitch["falling"][::10].diff() < 0).all()
    # One second of it is left. 1 kHz is 15 of the 45.2 mels that 129 equal steps cover.
    assert 80 <= len(pitch["steady"]) < 90
    assert set(pitch["steady"].tolist()) == {round(15 / 45.2 * 129) - 1}


def test_the_ball_moves_as_each_clips_label_says(run, drawn):
    pytest.importorskip("av")
    run("video.py")
    tiles = drawn["video"]
    starts = sorted(tile.label for tile in tiles[::6])
    assert starts == [f"{way}, frame {first}" for way in ("down", "right") for first in (0, 18)]
    centres = torch.stack([(tile.pixels[..., 0] > 128).nonzero().float().mean(0) for tile in tiles])
    for first, moves in zip(tiles[::6], centres.view(4, 6, 2).diff(dim=1), strict=True):
        step = 3 * 2.5 * 144 / 160  # The stride, the ball's speed and the resizing.
        expected = [step, 0] if first.label.startswith("down") else [0, step]
        assert (moves - torch.tensor(expected)).abs().max() < 1
