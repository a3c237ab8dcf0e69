"""Datasets for the loader's tests, and ways to compare its batches with torch's."""

import numpy as np
import torch
from torch.utils._pytree import tree_flatten
from torchvision import datasets
from torchvision.transforms import v2

from support import images

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def to_float(library=v2):
    return [library.ToImage(), library.ToDtype(torch.float32, scale=True)]


def evaluation(library=v2, size=24):
    steps = [library.Resize(size + 4), library.CenterCrop(size), *to_float(library)]
    return library.Compose([*steps, library.Normalize(MEAN, STD)])


def training(library=v2, size=24):
    steps = [library.RandomResizedCrop(size), library.RandomHorizontalFlip()]
    return library.Compose([*steps, library.ColorJitter(0.3, 0.3), *to_float(library)])


def write_numbered(root, count):
    """An image folder in which sample i has the label i."""
    for index in range(count):
        (root / f"{index:03}").mkdir(parents=True)
        (root / f"{index:03}/image.jpg").write_bytes(
            images.encode(images.picture(24, 32, seed=index))
        )
    return root


def in_memory(kind, count=20, transform=None, target_transform=None, seed=0):
    """One of torchvision's array datasets, laid out as after its download."""
    rng = np.random.default_rng(seed)
    planes, labels = rng.integers(0, 256, (count, 3, 32, 32), np.uint8), np.arange(count)
    dataset = kind.__new__(kind)
    datasets.VisionDataset.__init__(dataset, "", None, transform, target_transform)
    if issubclass(kind, datasets.CIFAR10):
        dataset.data, dataset.targets = planes.transpose(0, 2, 3, 1), labels.tolist()
    elif issubclass(kind, datasets.MNIST):
        dataset.data, dataset.targets = torch.tensor(planes[:, 0, :28, :28]), torch.tensor(labels)
    elif issubclass(kind, datasets.USPS):
        dataset.data, dataset.targets = planes[:, 0, :16, :16], labels.tolist()
    else:
        dataset.data, dataset.labels = planes, labels.astype(np.uint8)
    return dataset


def assert_same_batches(got, want):
    """Equal in structure, types and every value, on whatever device."""
    (got, got_structure), (want, want_structure) = (tree_flatten(list(x)) for x in (got, want))
    assert got_structure == want_structure
    for a, b in zip(got, want, strict=True):
        assert type(a) is type(b)
        if isinstance(a, torch.Tensor):
            torch.testing.assert_close(a.cpu(), b.cpu(), rtol=0, atol=0)
        else:
            assert a == b


def paths(loader):
    return +loader._runtime.workspace.paths


def labels_of(batches):
    return [label for _, labels in batches for label in labels.flatten().tolist()]


def where(device):
    return "cuda" if device == "gpu" else "cpu"
