"""Datasets that torch's loader has to run, with and without EncodedImage."""

import collections
import dataclasses
import io

import numpy as np
import PIL.Image
import pytest
import torch
from support.datasets import (
    assert_same_batches,
    evaluation,
    in_memory,
    paths,
    to_float,
    training,
    where,
)
from support.transforms import device_of
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import torchdali
from torchdali import DataLoader, EncodedImage, transforms
from torchdali._torch.versions import TRANSFORM

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
Pair = collections.namedtuple("Pair", "image weight")


class Doubled(datasets.ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image * 2, label


class Batched(datasets.ImageFolder):
    def __getitems__(self, indices):
        return [self[index] for index in reversed(indices)]


class Shifted(data.Subset):
    def __getitem__(self, index):
        return self.dataset[self.indices[index] + 1]

    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Darker(v2.Resize):
    def transform(self, inpt, params):
        return getattr(super(), TRANSFORM)(inpt, params).point(lambda level: level // 2)

    _transform = transform


class Numbers(data.IterableDataset):
    def __iter__(self):
        return ({"n": n, "noise": torch.rand(2), "named": (0, str(n))} for n in range(7))


def hooked():
    resize = v2.Resize((9, 9))
    resize.register_forward_hook(lambda module, inputs, output: output.rotate(90))
    return resize


def folder(root, *steps, kind=datasets.ImageFolder, **settings):
    return kind(root, v2.Compose([*steps, training()]), **settings)


def mirrored(path):
    return PIL.Image.open(path).transpose(0)


def sometimes_gray():
    return v2.Compose([v2.RandomApply([v2.Grayscale()]), v2.RGB()])


class Cornered(v1.RandomCrop):
    @classmethod
    def get_params(cls, image, size):
        return 0, 0, *size


def tame():
    augment = v2.RandAugment()
    augment._AUGMENTATION_SPACE = {"Invert": (lambda *sizes: None, False)}
    return augment


REASONS = {
    "know the transform Cornered": lambda root: folder(root, Cornered(50)),
    "know the transform RandAugment": lambda root: folder(root, tame()),
    "know the transform Lambda": lambda root: folder(root, v1.Lambda(lambda x: x.rotate(9))),
    "know the transform <lambda>": lambda root: folder(root, v2.RandomApply([lambda x: x])),
    "know the transform Darker": lambda root: folder(root, Darker(30)),
    "know the transform Resize": lambda root: folder(root, hooked()),
    "only some samples would change": lambda root: folder(root, sometimes_gray()),
    "Doubled has its own way": lambda root: folder(root, kind=Doubled),
    "Batched has its own way": lambda root: folder(root, kind=Batched),
    "Shifted has its own way": lambda root: Shifted(folder(root), [0, 4, 7]),
    "its own `loader`": lambda root: folder(root, loader=mirrored),
    "different kinds": lambda root: folder(root) + in_memory(datasets.CIFAR10, 3, training()),
    "only some samples": lambda root: folder(root) + datasets.ImageFolder(root, evaluation()),
    "IterableDataset": lambda root: Numbers(),
    "TensorDataset": lambda root: data.TensorDataset(torch.arange(14.0).view(7, 2)),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("reason", REASONS)
def test_anything_else_gives_exactly_torchs_batches(device, photo_folder, reason, workers):
    def epochs(kind, **settings):
        torch.manual_seed(0)
        dataset = REASONS[reason](photo_folder)
        loader = kind(dataset, 4, not isinstance(dataset, Numbers), num_workers=workers, **settings)
        # The training loop's draws come between those of a dataset without workers.
        return loader, [(batch, torch.rand(1)) for _ in range(2) for batch in loader]

    loader, got = epochs(DataLoader, device=where(device))
    assert_same_batches(got, epochs(data.DataLoader)[1])
    assert reason in loader.explain()
    tensors = [x for x in torch.utils._pytree.tree_leaves(got[0][0]) if torch.is_tensor(x)]
    assert {tensor.device.type for tensor in tensors} == {where(device)}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_hook_for_all_modules_is_obeyed(photo_folder, kind, workers):
    def hook(module, inputs, *output):
        image = (*inputs, *output)[-1]
        return image.transpose(0) if isinstance(module, v2.Resize) else None

    steps = v2.Compose([v2.Resize((9, 9)), v2.PILToTensor()])
    dataset = datasets.ImageFolder(photo_folder, steps)
    loader = DataLoader(dataset, 12, num_workers=workers, device="cpu")
    [(plain, _)] = loader
    with getattr(torch.nn.modules.module, f"register_module_{kind}")(hook):
        got = [*loader]
        assert_same_batches(got, data.DataLoader(dataset, 12))
        assert "for all modules" in loader.explain()
    assert not torch.equal(got[0][0], plain)


def test_samples_without_batching_and_as_pillow_images(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    assert_same_batches(DataLoader(dataset, None), data.DataLoader(dataset, None))
    dataset.transform = v2.Resize(9)
    got, want = (kind(dataset, 5, collate_fn=list) for kind in (DataLoader, data.DataLoader))
    assert_same_batches(got, want)
    assert "Pillow's images" in got.explain()


class Failing(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return 1 // (index - 3)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_comes_in_its_turn(device, workers):
    batches = iter(DataLoader(Failing(), 2, num_workers=workers, device=where(device)))
    assert next(batches).tolist() == [-1, -1]
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[1, 0]]


@dataclasses.dataclass(frozen=True)
class Record:
    values: torch.Tensor
    extra: collections.UserDict


def test_tensors_reach_the_device_inside_any_container():
    def collate(samples):
        return Record(torch.tensor(samples), collections.UserDict(a=Pair(torch.ones(1), "kg")))

    batch = next(iter(DataLoader([1, 2], 2, collate_fn=collate, device="meta")))
    assert batch.values.is_meta
    assert batch.extra["a"].image.is_meta
    assert batch.extra["a"].weight == "kg"


SOURCES = {
    "path": lambda path: path,
    "str": str,
    "bytes": lambda path: path.read_bytes(),
    "mixed": lambda path: path if path.stem < "05" else np.fromfile(path, np.uint8),
    "tensor": lambda path: torch.from_numpy(np.fromfile(path, np.uint8)),
}


def nested(root, image):
    files = enumerate(sorted(root.glob("*/*")))
    return [
        {"id": i, "views": [Pair(image(path), 0.5), image(path)], "name": path.name}
        for i, path in files
    ]


def opened(path):
    return PIL.Image.open(io.BytesIO(path.read_bytes())).convert("RGB")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("source", SOURCES)
def test_encoded_images_are_decoded_wherever_they_are(backend, photo_folder, source, workers):
    dataset = nested(photo_folder, lambda path: EncodedImage(SOURCES[source](path)))
    settings = {"num_workers": workers, "device": device_of(backend)}
    loader = DataLoader(dataset, 5, transform=evaluation(transforms), **settings)
    want = nested(photo_folder, lambda path: evaluation()(opened(path)).as_subclass(torch.Tensor))
    assert_same_batches(loader, data.DataLoader(want, 5))
    assert paths(loader)[backend.decode_path] == 24
    assert "Resize, CenterCrop, ToImage, ToDtype, Normalize" in loader.explain()


def encoded(root):
    return [(EncodedImage(path), int(path.stem)) for path in sorted(root.glob("*/*"))]


def test_encoded_images_are_tensors_to_a_transform_that_does_not_convert(backend, photo_folder):
    def first(**settings):
        return next(iter(DataLoader(encoded(photo_folder), device=device_of(backend), **settings)))

    want = [v2.PILToTensor()(opened(path)) for path in sorted(photo_folder.glob("*/*"))[:3]]
    assert_same_batches(first(batch_size=3)[0], want)
    assert_same_batches([first(batch_size=None)[0]], want[:1])
    assert_same_batches(first(batch_size=3, collate_fn=lambda s: [x for x, _ in s]), want)
    steps = v2.Compose([v2.CenterCrop(20), v2.ToDtype(torch.float32), lambda x: x + 1])
    for settings in ({}, {"collate_fn": lambda samples: data.default_collate(samples)}):
        got = first(batch_size=3, transform=steps, **settings)
        assert_same_batches(got, [torch.stack(list(map(steps, want))), torch.arange(3)])


def test_encoded_images_resume_and_differ_between_epochs(backend, photo_folder):
    settings = {"num_workers": 1, "persistent_workers": True, "device": device_of(backend)}
    first, second = (
        DataLoader(encoded(photo_folder), 5, transform=training(), **settings) for _ in range(2)
    )
    epochs = [list(first) for _ in range(3)]
    assert len(torch.cat([x for epoch in epochs for x, _ in epoch]).unique(dim=0)) == 36
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same_batches(second, batches)


def test_bad_encoded_images_are_named(photo_folder, tmp_path):
    for source, message in [(tmp_path / "gone.jpg", "sample 1.*gone.jpg"), (b"text", "sample 1")]:
        samples = [encoded(photo_folder)[0], (EncodedImage(source), 1)]
        with pytest.raises(torchdali.OperatorError, match=message):
            list(DataLoader(samples, 2))
    with pytest.raises(TypeError, match="3-D uint8"):
        EncodedImage(np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(TypeError, match="a path or bytes, but got int"):
        EncodedImage(3)


@pytest.mark.parametrize("encodes", [True, False])
def test_masks_follow_the_loaders_transform(backend, photo_folder, encodes):
    path = next(photo_folder.glob("*/03.jpg"))
    pixels = v2.PILToTensor()(opened(path))
    sample = EncodedImage(path) if encodes else pixels, tv_tensors.Mask(pixels[0])
    steps = transforms.Compose([transforms.RandomCrop(20), transforms.RandomHorizontalFlip()])
    images, masks = next(
        iter(DataLoader([sample] * 8, 8, transform=steps, device=device_of(backend)))
    )
    assert len(images.unique(dim=0)) == 8
    assert torch.equal(images[:, 0], masks)


def test_a_batch_transform_of_plain_tensors(device):
    images = torch.randint(256, (6, 3, 9, 9), dtype=torch.uint8)
    steps = transforms.Compose([transforms.RandomHorizontalFlip(1), *to_float(transforms)])
    settings = {"device": where(device), "memory_format": torch.channels_last}
    loader = DataLoader(data.TensorDataset(images, torch.arange(6)), 6, transform=steps, **settings)
    got, labels = next(iter(loader))
    assert got.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(got.cpu(), images.flip(-1) * (1 / 255))
    assert labels.tolist() == list(range(6))


def test_typed_tensors_keep_their_roles_through_collating(device):
    pixels, label = torch.arange(48.0).view(3, 4, 4), torch.tensor([1.0, 0, 0])
    box = tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(4, 4))
    sample = {"label": label, "views": [tv_tensors.Image(pixels)] * 2, "box": box}
    sample["mask"] = tv_tensors.Mask(pixels[0])
    settings = {"num_workers": 1, "persistent_workers": True, "device": where(device)}
    loader = DataLoader([sample] * 3, 3, **settings)
    assert_same_batches(loader, data.DataLoader([sample] * 3, 3))
    loader.transform = v2.Compose([lambda images: images + len(images), v2.RandomHorizontalFlip(1)])
    want = v2.RandomHorizontalFlip(1)(sample | {"views": [tv_tensors.Image(pixels + 3)] * 2})
    assert_same_batches(loader, data.DataLoader([want] * 3, 3))


@pytest.mark.parametrize("collate", [None, lambda samples: data.default_collate(samples)])
def test_a_pair_in_a_list_shares_its_draw(photo_folder, collate):
    image = EncodedImage(next(photo_folder.glob("*/03.jpg")))
    steps = v2.Compose([v2.RandomZoomOut(p=0), v2.RandomCrop(8), v2.ToImage()])
    ((first, second),) = DataLoader([[image, image]] * 6, 6, collate_fn=collate, transform=steps)
    assert torch.equal(first, second)
    assert len(first.unique(dim=0)) == 6


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("steps", [lambda: [v2.ToTensor()], to_float, list])
@pytest.mark.usefixtures("resizes_bytes")
def test_an_unknown_step_may_come_before_the_resize(device, photo_folder, steps):
    transform = v2.Compose([v2.Lambda(lambda x: x), v2.Resize((8, 8)), *steps()])
    converted = v2.Compose([transform] if steps() else [v2.PILToTensor(), transform])
    want, _ = next(iter(data.DataLoader(datasets.ImageFolder(photo_folder, converted), 4)))
    for dataset in (encoded(photo_folder), datasets.ImageFolder(photo_folder)):
        got, _ = next(iter(DataLoader(dataset, 4, transform=transform, device=where(device))))
        assert_same_batches([got], [want])


def test_the_loaders_transform_comes_after_collating_on_both_routes(photo_folder):
    def collate(samples):
        return torch.stack([image for image, _ in samples]) * 255

    dataset, normalise = datasets.ImageFolder(photo_folder, evaluation()), v2.Normalize([9], [4])
    want = list(map(normalise, data.DataLoader(dataset, 4, collate_fn=collate)))
    for samples in (dataset, list(dataset)):
        settings = {"collate_fn": collate, "transform": normalise, "device": "cpu"}
        assert_same_batches(DataLoader(samples, 4, **settings), want)


def test_a_worker_init_function_that_uses_the_dataset_runs(photo_folder):
    def relabel(worker):
        data.get_worker_info().dataset.target_transform = lambda label: 100

    dataset = datasets.ImageFolder(photo_folder, evaluation())
    ((_, labels),) = DataLoader(dataset, 12, num_workers=1, worker_init_fn=relabel)
    assert labels.tolist() == [100] * 12
