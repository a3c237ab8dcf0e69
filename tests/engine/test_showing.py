import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from support.batches import use_parts
from support.images import encode, picture
from support.pipelines import build
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

import torchdali
from torchdali import fn, types
from torchdali._showing.collated import preview_collated
from torchdali.plugin.pytorch import DALIGenericIterator

WAYS = {
    "sample.native": ("one pass of the C", "in the C"),
    "sample.torch": ("torch", "with torch"),
    "sample.cuda": ("one CUDA kernel", "in a CUDA"),
}
IMAGE = picture(224, 224)
BOX, LABEL = np.float32([[0.25, 0.5, 0.5, 0.75]]), np.int32([7])


def assert_shows_image(sheet):
    assert (np.array(sheet)[6:230, 6:230] == IMAGE).all()


@pytest.fixture
def marks(monkeypatch):
    drawn = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "rectangle", lambda _, xy, **k: drawn.append(xy))
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *a, **k: a[2] and drawn.append(a[2]))
    return drawn


@pytest.mark.parametrize(
    "graph",
    [
        lambda x: fn.crop_mirror_normalize(x, mean=[9, 80, 3], std=50, shift=2, pad_output=True),
        lambda x: fn.normalize(x / 255, mean=np.float32([[[0.1, 0.5, 0.9]]]), stddev=0.2, scale=3),
        lambda x: fn.color_space_conversion(x, image_type=types.RGB, output_type=types.BGR),
        lambda x: fn.stack(fn.flip(x), x, fn.flip(x), axis_name="F"),
    ],
)
def test_the_original_is_shown(graph, device, tmp_path):
    pipe = build(torchdali, lambda _, x: graph(x), [IMAGE], layout="HWC", device=device)
    pipe.preview(tmp_path / "out.png")
    assert_shows_image(Image.open(tmp_path / "out.png"))


@pytest.mark.parametrize("offset", [False, True])
def test_anchors_and_offsets_are_not_drawn(marks, offset):
    def graph(_, image, boxes, labels):
        anchors = [0, 0, 0.1, 0.1, 0.2, 0.5, 0.5, 0.8]
        return image, *fn.box_encoder(boxes, labels, anchors=anchors, offset=offset)

    build(torchdali, graph, [IMAGE], [BOX], [LABEL]).preview()
    assert marks == ([] if offset else [[56, 112, 112, 168], "7"])


def test_a_reader_is_captioned_explained_and_not_advanced(photo_folder, backend, marks):
    @torchdali.pipeline_def(batch_size=2, enable_conditionals=True)
    def photos():
        files, labels = fn.readers.file(file_root=photo_folder)
        images = fn.decoders.image(files, device=backend.decoder_device)
        images = fn.crop_mirror_normalize(fn.resize(images, size=[8, 8]))
        if fn.random.coin_flip(probability=1):
            labels = fn.copy(labels)
        return images, labels

    pipe = photos()
    assert "  decoders.image + resize + crop_mirror_normalize [" in pipe.explain()
    pipe.preview()
    assert marks == ["0 class0", "00.jpg", "0 class0", "01.jpg"]
    assert pipe.run()[0][0].source_info().endswith("00.jpg")
    way, ran = WAYS[backend.sample_path]
    text = pipe.explain()
    assert "decoders.image + resize + crop_mirror_normalize [" in text and f"then {way}" in text
    assert "gives true:\n    copy [cpu, test_showing.py:" in text and f"pass {ran}" in text


def test_the_explanation_follows_the_plan_that_ran(backend):
    def graph(_, encoded):
        images = fn.decoders.image(encoded, device=backend.decoder_device)
        twice = fn.resize(fn.resize(images, size=20), size=9)
        return twice, fn.hsv(fn.hsv(fn.flip(fn.crop(images, crop=(8, 8))), hue=5), hue=9)

    def lines():
        return [re.sub(r" \[.*\]", "", line).strip() for line in pipe.explain().splitlines()]

    pipe = build(torchdali, graph, [encode(IMAGE)])
    assert {"resize + resize: has not run yet", "decoders.image: has not run yet"} < {*lines()}
    pipe.run()
    if backend.name == "native":  # Without kernels, `hsv` needs its pixels at once.
        assert "decoders.image: decoding; then one pass of the C helper" in lines()
        assert "resize + resize: 2 passes of the C helper" in lines()
        assert lines().count("hsv: on its own, at once") == 2
    else:
        assert any(line.startswith("decoded once for several plans") for line in lines())
        assert {"resize + resize: 2 CUDA kernels", "crop + flip: one CUDA kernel"} < {*lines()}
        assert "hsv + hsv: CUDA kernels" in lines()


def test_large_images_in_a_conditional_are_explained_without_kernels(monkeypatch):
    use_parts(monkeypatch, 1000)

    @torchdali.pipeline_def(batch_size=8, num_threads=2, seed=1, enable_conditionals=True)
    def define():
        encoded = fn.external_source(lambda: [np.frombuffer(encode(IMAGE), np.uint8)] * 8)
        images = fn.resize(fn.decoders.image(encoded), size=8)
        if fn.random.coin_flip():
            images = fn.hsv(images, hue=5)
        return images

    (pipe := define()).run()
    text = pipe.explain()
    assert "then one pass of the C" in text and "when it is due" in text and "CUDA" not in text


def test_sources_are_left_alone():
    def graph(_):
        return fn.external_source(lambda: pytest.fail("called"))

    assert "because of external_source" in build(torchdali, graph, batch_size=1).explain()
    pipe = build(torchdali, lambda _: fn.external_source(name="x"), batch_size=1)
    with pytest.raises(RuntimeError, match="no data was fed"):
        pipe.preview()
    pipe.feed_input("x", [LABEL])
    with pytest.raises(ValueError, match="nothing to draw"):
        pipe.preview()
    assert pipe.run()[0].at(0) == 7


def test_collated_batches(marks):
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float, True), v2.Normalize([0.4], [0.2])])
    image = steps(IMAGE)
    sheet = preview_collated([image[None], torch.tensor([[0.3, 0.7]])], [steps], ["a", "b"])
    assert_shows_image(sheet)
    boxes = BoundingBoxes([[1, 2, 30, 40]], format="XYWH", canvas_size=(224, 224))
    preview_collated(((image,), ({"boxes": boxes, "labels": torch.tensor([1])},)), steps, "ab")
    assert marks == ["1 b (70%) + 0 a (30%)", [1, 2, 31, 42], "1 b"]


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_loader_draws_its_first_batch_and_keeps_its_order(photo_folder, marks, is_fused):
    def make():
        torch.manual_seed(1)
        steps = [v2.RandomResizedCrop(8), v2.ToImage(), v2.ToDtype(torch.float, True)]
        folder = ImageFolder(photo_folder, v2.Compose(steps))
        dataset = torch.utils.data.Subset(folder, range(12)) if is_fused else [*folder]
        return torchdali.DataLoader(dataset, 4, True, generator=torch.Generator().manual_seed(2))

    def epoch(loader):
        return [part.tolist() for batch in loader for part in batch], torch.rand(1).item()

    want, loader = epoch(make()), make()
    loader.preview()
    assert marks == [f"{label} class{label}" if is_fused else str(label) for label in want[0][1]]
    assert epoch(loader) == want


class Normalised(list):
    def __init__(self, samples, transform):
        super().__init__(samples)
        self.transform = transform


def test_noise_does_not_wash_out_and_small_ranges_are_stretched():
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float, True), v2.Normalize([0.4], [0.2])])
    assert_shows_image(
        preview_collated(torch.stack([steps(IMAGE), torch.randn(3, 224, 224)]), steps)
    )
    sheet = preview_collated(torch.full((1, 1, 224, 224), 16.0).triu())
    assert {*np.array(sheet)[6:230, 6:230].flat} == {0, 255}


def test_an_iterator_shows_its_pipeline_and_a_preview_is_no_waiting():
    pipe = build(torchdali, lambda _, x: fn.flip(x, horizontal=0), [IMAGE], layout="HWC")
    loader = DALIGenericIterator(pipe, ["x"])
    assert_shows_image(loader.preview())
    assert "flip" in loader.explain() and loader.stats().waited == 0


def test_a_loader_undoes_both_normalisations(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(IMAGE).save(tmp_path / "a/0.png")
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float, True), v2.Normalize([0.4], [0.2])])
    dataset = torch.utils.data.ConcatDataset([ImageFolder(tmp_path, steps)])
    assert_shows_image(torchdali.DataLoader(dataset, transform=v2.Normalize([1], [3])).preview())
    image = steps(IMAGE)
    for sample in (image, (image, 3), {"image": image}):
        assert_shows_image(torchdali.DataLoader(Normalised([sample], steps), None).preview())
    with pytest.raises(ValueError, match="no batch"):
        torchdali.DataLoader([]).preview()
