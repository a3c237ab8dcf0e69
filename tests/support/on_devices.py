"""Loaders and pipelines that must give the CPU's results on any device."""

from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch.utils._pytree import tree_leaves
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import torchdali
from support.datasets import assert_same_batches, evaluation, in_memory, training
from torchdali import DataLoader, fn, pipeline_def

CROP = v2.Compose([v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.PILToTensor()])


class Samples(torch.utils.data.Dataset):
    def __init__(self, root, make):
        self.paths, self.make = sorted(Path(root).glob("*/*.jpg")), make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.make(self.paths[index], index)


def opened(path, index):
    return CROP(Image.open(path).convert("RGB")) * 0.25 - 3, index / 7


def encoded(path, index):
    return torchdali.EncodedImage(path), index


def annotated(path, index):
    size = Image.open(path).size[::-1]
    boxes = tv_tensors.BoundingBoxes([[4.0, 8, 20 + index, 40]], format="XYXY", canvas_size=size)
    mask = tv_tensors.Mask(torch.arange(size[0] * size[1]).reshape(size).to(torch.uint8))
    return torchdali.EncodedImage(path), {"boxes": boxes, "mask": mask}


def noise(path, index):
    generator = torch.Generator().manual_seed(index)
    return torch.randint(256, (3, 40, 50), dtype=torch.uint8, generator=generator), index


def as_columns(samples):
    return torch.stack([image for image, _ in samples]), [label for _, label in samples]


def _folder(root, device, transform=None, target_transform=None, **settings):
    dataset = datasets.ImageFolder(root, transform or training(), target_transform)
    return DataLoader(dataset, 5, True, device=device, **settings)


def _own(make, root, device, **settings):
    return DataLoader(Samples(root, make), 5, True, device=device, **settings)


def _arrays(root, device):
    return DataLoader(in_memory(datasets.CIFAR10, 12, training()), 5, True, device=device)


def _with_a_step_on_the_device(root, device):
    shift = torch.arange(3, dtype=torch.uint8).view(3, 1, 1).to(device)
    steps = [v2.Resize((20, 30)), lambda image: image + shift, v2.RandomHorizontalFlip()]
    return _own(noise, root, device, transform=v2.Compose(steps))


_AUGMENTED = v2.Compose([v2.RandomResizedCrop(24), v2.RandAugment(), v2.PILToTensor()])
_MOVED = v2.Compose([v2.RandomHorizontalFlip(), v2.CenterCrop(48), v2.ToImage()])
LOADERS = {
    "fused": partial(_folder, num_workers=2, memory_format=torch.channels_last),
    "augmented": partial(_folder, transform=_AUGMENTED, cache="gpu"),
    "float targets": partial(_folder, target_transform=float),
    "own collate_fn": partial(_folder, collate_fn=as_columns),
    "arrays": _arrays,
    "captured": partial(_own, opened, require_fast=True),
    "captured in workers": partial(_own, opened, require_fast=True, num_workers=2),
    "encoded": partial(_own, encoded, transform=evaluation(), num_workers=2),
    "annotated": partial(_own, annotated, transform=_MOVED),
    "a step on the device": _with_a_step_on_the_device,
}


def checked_loader(name, root, device, lacking=()):
    """It has given the CPU's batches for two epochs, and on that device."""

    def epochs(place):
        torch.manual_seed(1)
        loader = LOADERS[name](root, place)
        return loader, [batch for _ in range(2) for batch in loader]

    loader, got = epochs(device)
    assert_same_batches(got, epochs("cpu")[1])
    for leaf in tree_leaves(got):
        if isinstance(leaf, torch.Tensor):
            assert leaf.device.type == ("cpu" if leaf.dtype in lacking else device.type)
    return loader


@pipeline_def(batch_size=4, num_threads=2, seed=3, enable_conditionals=True)
def recipe(root, device, **reading):
    """Its outputs are resampled images, then exact ones, and labels on both devices."""
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, **reading)
    decoded = fn.decoders.image(files, device=device)
    resized = fn.random_resized_crop(decoded, size=[32, 32])
    crops = fn.crop(decoded, crop=[40, 50], crop_pos_x=fn.random.uniform(range=[0, 1]))
    if fn.random.coin_flip():
        crops = fn.erase(crops, anchor=[3, 4], shape=[9, 9], axis_names="HW")
    else:
        crops = fn.flip(crops)
    normalised = fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip())
    return normalised, crops, labels.gpu() if device == "mixed" else labels, labels
