"""Large images go through a user's own step a few at a time, with the whole batch's results."""

import random
import weakref

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
from support import images
from support.batches import use_parts
from support.comparison import seed_everything
from support.datasets import where
from torch.utils._pytree import tree_flatten
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import invert

from torchdali import DataLoader, EncodedImage, OperatorError, transforms
from torchdali._torch.transforms.eager import Part
from torchdali._torch.transforms.own.postponed import Postponed

COUNT, SIZE = 6, (40, 56)
IMAGE_BYTES = 3 * SIZE[0] * SIZE[1]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a").mkdir()
    paths = [tmp_path / f"a/{index}.jpg" for index in range(COUNT)]
    for index, path in enumerate(paths):
        path.write_bytes(images.encode(images.picture(*SIZE, seed=index), orientation=1 + index))
    return paths


def detection(path, index):
    corners = [[1, 2, 30, 20 + index], [50, 35, 52, 36]]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=SIZE)
    mask = tv_tensors.Mask(torch.from_numpy(images.picture(*SIZE, seed=index)[..., 0] // 64))
    return EncodedImage(path), {"boxes": boxes, "labels": torch.tensor([index, 9]), "mask": mask}


DATASETS = {
    "folder": lambda files: datasets.ImageFolder(files[0].parents[1]),
    "encoded": lambda files: [(EncodedImage(path), i) for i, path in enumerate(files)],
    "detection": lambda files: [detection(path, i) for i, path in enumerate(files)],
}


class Watched:
    """An own step that counts its calls, and how many of its results are alive at a time."""

    def __init__(self, function):
        self.function, self.results, self.most = function, [], 0

    def __call__(self, image):
        self.results.append(weakref.ref(result := self.function(image)))
        self.most = max(self.most, sum(each() is not None for each in self.results))
        return result


class ForSamples(v2.Transform):
    def __init__(self, uniform=random.random):
        super().__init__()
        self.uniform = uniform

    def transform(self, value, params):
        return v2.functional.horizontal_flip(value) if self.uniform() < 0.5 else value

    _transform = transform


def draws_from(uniform):
    return lambda image: invert(image) if uniform() < 0.5 else invert(invert(image))


def outcome(dataset, steps, **settings):
    """The batches, the skipped files, and what the generators give afterwards."""
    seed_everything(0)
    loader = DataLoader(dataset, COUNT, transform=v2.Compose(steps), **{"device": "cpu"} | settings)
    leaves, spec = tree_flatten([*loader])
    described = [
        (type(x), np.asarray(x.cpu() if torch.is_tensor(x) else x).tolist()) for x in leaves
    ]
    after = torch.rand(()).item(), random.random(), np.random.rand()
    return described, spec, [*loader.skipped], after


@pytest.fixture
def compare(monkeypatch):
    """Runs whole batches and then parts. The result is the `Watched` step of the second run."""

    def run(dataset, before, own, after, part=1, **settings):
        def watched():
            return own if isinstance(own, torch.nn.Module) else Watched(own)

        want = outcome(dataset, [*before, watched(), *after], **settings)
        use_parts(monkeypatch, IMAGE_BYTES * 2)
        monkeypatch.setattr("torchdali._torch.transforms.own.in_parts._COPIES", 2 // part)
        step = watched()
        assert outcome(dataset, [*before, step, *after], **settings) == want
        return step

    return run


def training():
    colours = v2.ColorJitter(0.3, 0.3, 0.3, 0.1), v2.RandAugment()
    return [v2.RandomResizedCrop(12), v2.RandomHorizontalFlip(), *colours, v2.ToImage()]


@pytest.mark.parametrize("kind", DATASETS)
@pytest.mark.parametrize("part", [1, 2])
@pytest.mark.parametrize("before", [[], [v2.RandomVerticalFlip(), v2.ToImage()]])
def test_a_few_images_at_a_time(files, compare, kind, part, before):
    after = training()[:2] + training()[-1:] if kind == "detection" else training()
    step = compare(DATASETS[kind](files), before, draws_from(np.random.rand), after, part)
    assert len(step.results) == COUNT and step.most <= 2 * part


@pytest.fixture
def one_seed(monkeypatch):
    """The known steps then leave torch's generator to the user's step."""
    for module in ("eager", "own.in_parts"):
        monkeypatch.setattr(f"torchdali._torch.transforms.{module}.seed_from_torch", lambda: 7)


@pytest.mark.parametrize("kind", DATASETS)
def test_a_step_that_draws_from_torch_before_a_random_crop(files, compare, kind, one_seed):
    after = [v2.RandomResizedCrop(12), v2.ToImage()]
    step = compare(DATASETS[kind](files), [], draws_from(lambda: torch.rand(())), after)
    assert len(step.results) == COUNT and step.most <= 2


@pytest.mark.parametrize("kind", DATASETS)
def test_the_same_known_step_on_both_sides_of_a_second_own_step(files, compare, kind):
    flip, second = v2.RandomVerticalFlip(), Watched(draws_from(np.random.rand))
    after = [flip, second, flip, v2.RandomResizedCrop(12), v2.ToImage()]
    assert compare(DATASETS[kind](files), [], draws_from(random.random), after).most <= 2
    assert len(second.results) == 2 * COUNT


def two_own_steps():
    first, second = draws_from(random.random), Watched(draws_from(random.random))
    return [v2.Lambda(first), v2.CenterCrop(38), v2.Lambda(second), v2.Resize(8), v2.ToImage()]


@pytest.mark.parametrize("door", ["loader", "compose"])
def test_steps_that_share_a_generator_take_turns_as_in_torch(files, monkeypatch, door):
    seed_everything(0)
    want = [v2.Compose(two_own_steps())(PIL.Image.open(file)) for file in files]
    use_parts(monkeypatch, IMAGE_BYTES * 2)
    seed_everything(0)
    encoded, steps = [*map(EncodedImage, files)], two_own_steps()
    if door == "loader":
        (got,) = DataLoader(encoded, COUNT, transform=v2.Compose(steps), device="cpu")
    else:
        got = transforms.Compose(steps)(encoded)
    assert torch.equal(torch.stack([*got]), torch.stack(want))
    assert steps[2].lambd.most <= 2


@pytest.mark.parametrize("kind", DATASETS)
def test_steps_for_samples(files, compare, kind, monkeypatch):
    after = [v2.RandomResizedCrop(12), v2.ToImage()]
    if kind == "detection":
        after = [v2.RandomIoUCrop(), v2.Resize((12, 12)), v2.SanitizeBoundingBoxes(3), v2.ToImage()]
    parts = []
    monkeypatch.setattr(
        "torchdali._torch.transforms.own.in_parts.Part",
        lambda *fields: parts.append(fields[0]) or Part(*fields),
    )
    compare(DATASETS[kind](files), [], ForSamples(), [ForSamples(np.random.rand), *after])
    assert parts == [*range(COUNT)]


class Rolled(v2.Transform):
    def forward(self, batch):
        return [batch[0].roll(1, 0), batch[1]]


@pytest.mark.parametrize(
    ("own", "after"),
    [
        (Rolled(), [v2.Resize(8)]),
        (transforms.Batchwise(lambda stack: stack.roll(1, 0)), [v2.Resize(8)]),
        (v2.Lambda(lambda image: (image[:, :4], image[:, -4:])), []),
        (v2.Lambda(lambda image: (image[:, :4],)), []),
        (invert, [v2.RandomCrop(9), Rolled(), v2.RandomVerticalFlip()]),
        (invert, [v2.RandomCrop(9), v2.ToDtype(torch.float32), v2.MixUp(num_classes=2)]),
        (invert, [v2.RandomApply([v2.Grayscale(), v2.RGB()]), v2.Resize(8)]),
    ],
)
def test_other_steps_give_what_they_give_for_small_images(files, compare, own, after):
    compare(DATASETS["folder"](files), [v2.ToImage()], own, after)


def test_two_images_in_a_sample(files, compare):
    pairs = [(EncodedImage(a), EncodedImage(b)) for a, b in zip(files, files[::-1], strict=True)]
    assert compare(pairs, [], invert, training()).most <= 4


@pytest.mark.parametrize("own", [lambda image: (image, invert(image)), np.array])
def test_a_step_that_makes_two_images_or_an_array(files, compare, own):
    after = [v2.ToImage(), v2.RandomResizedCrop(12)]
    compare(DATASETS["encoded"](files), [], v2.Lambda(own), after)


@pytest.mark.parametrize("own", [np.array, lambda image: image.tobytes()])
@pytest.mark.parametrize("step", [v2.RandomHorizontalFlip(1), v2.ToDtype(torch.float32, True)])
@pytest.mark.parametrize("most_bytes", [1 << 30, IMAGE_BYTES])
def test_labels_do_not_pass_for_images_that_are_gone(files, monkeypatch, own, step, most_bytes):
    use_parts(monkeypatch, most_bytes)
    steps = v2.Compose([own, step, v2.PILToTensor()])
    ((_, labels),) = DataLoader(DATASETS["encoded"](files), COUNT, transform=steps, device="cpu")
    assert labels.tolist() == [*range(COUNT)]


def five_crops(crops):
    return torch.stack([*map(v2.functional.pil_to_tensor, crops)])


@pytest.mark.parametrize("count", [1, COUNT])
@pytest.mark.parametrize("most_bytes", [1 << 30, IMAGE_BYTES])
@pytest.mark.parametrize(
    "steps",
    [
        [v2.FiveCrop(8), five_crops],
        [lambda image: [image, invert(image)], v2.PILToTensor()],
        [v2.ToImage(), lambda image: image * 1],
    ],
)
def test_a_list_stays_a_list_of_samples(files, monkeypatch, steps, most_bytes, count):
    use_parts(monkeypatch, most_bytes)
    given, steps = [*map(PIL.Image.open, files[:count])], [*steps, v2.ToDtype(torch.float32, True)]
    got, want = transforms.Compose(steps)(given), [*map(v2.Compose(steps), given)]
    torch.testing.assert_close(got, want, rtol=0, atol=0)
    assert type(got) is list and [*map(type, got)] == [*map(type, want)]


@pytest.mark.parametrize("kind", ["folder", "encoded"])
def test_a_step_that_drops_the_channels(files, compare, kind):
    after = [v2.RandomResizedCrop(8)]
    compare(DATASETS[kind](files), [v2.PILToTensor()], lambda image: image.float().mean(0), after)


def test_soft_labels_do_not_pass_for_the_image_of_a_part(files, compare):
    samples = [(torch.eye(COUNT)[at], EncodedImage(path)) for at, path in enumerate(files)]
    after = [v2.RandomResizedCrop(12), v2.PILToTensor()]
    assert compare(samples, [], v2.functional.pil_to_tensor, after).most <= 2


@pytest.mark.parametrize("workers", [0, 1])
def test_a_datasets_images_keep_their_metadata(files, compare, workers, device, monkeypatch):
    loads = []
    monkeypatch.setattr(
        Postponed, "load", lambda self, load=Postponed.load: loads.append(1) or load(self)
    )
    PIL.Image.open(files[0]).save(files[0], "PNG")  # Capture cannot put this one off.
    settings = {"num_workers": workers, "device": where(device)}
    compare(DATASETS["folder"](files), [], PIL.ImageOps.exif_transpose, training(), **settings)
    assert len(loads) == (COUNT - 1) * (device == "cpu")


@pytest.mark.parametrize("kind", DATASETS)
def test_a_bad_file_is_known_before_the_step_runs(files, compare, kind):
    files[4].write_bytes(files[4].read_bytes()[:-150])
    dataset, own = DATASETS[kind](files), draws_from(random.random)
    step = compare(dataset, [v2.ToImage()], own, [v2.RandomResizedCrop(12)], on_error="skip")
    assert len(step.results) == COUNT
    with pytest.raises(OperatorError, match=r"4\.jpg"):
        outcome(dataset, [v2.ToImage(), step, v2.Resize(8)])
    assert len(step.results) == COUNT
