"""torchvision's own classification datasets."""

from typing import Any
from unittest import mock

import torch
from PIL import Image
from torch.utils.data import default_collate
from torchvision import datasets, models, transforms
from torchvision.transforms import InterpolationMode, v2

from recipes.data import CLASSES, Data
from recipes.program import MEAN, STD, Program, imagenet_transform, to_normalized_tensor


def image_folder(data: Data, is_random: bool) -> Program:
    return Program(datasets.ImageFolder(data.folder, imagenet_transform(is_random)))


def pretrained_weights(data: Data, is_random: bool) -> Program:
    transform = models.ResNet50_Weights.IMAGENET1K_V2.transforms()
    return Program(datasets.ImageFolder(data.folder, transform))


class Preset:
    """The shape and the settings of torchvision's reference training."""

    def __init__(self, is_random: bool) -> None:
        steps = [transforms.Resize(232), transforms.CenterCrop(224)]
        if is_random:
            steps = [
                transforms.RandomResizedCrop(224, antialias=True),
                transforms.RandomHorizontalFlip(0.5),
                transforms.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            ]
        steps += [transforms.PILToTensor(), transforms.ConvertImageDtype(torch.float)]
        steps += [transforms.Normalize(MEAN, STD), *[transforms.RandomErasing(0.1)] * is_random]
        self.steps = transforms.Compose(steps)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.steps(image)


def presets_with_mixup(data: Data, is_random: bool) -> Program:
    mix = v2.RandomChoice(
        [v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(alpha=1.0, num_classes=CLASSES)]
    )

    def collate(samples: list[Any]) -> Any:
        return mix(*default_collate(samples))

    dataset = datasets.ImageFolder(data.folder, Preset(is_random))
    return Program(dataset, collate if is_random else None)


class FolderWithPaths(datasets.ImageFolder):
    def __getitem__(self, index: int) -> Any:
        image, label = super().__getitem__(index)
        return image, label, self.samples[index][0]


def folder_with_paths(data: Data, is_random: bool) -> Program:
    return Program(FolderWithPaths(data.folder, imagenet_transform(is_random)))


def food101(data: Data, is_random: bool) -> Program:
    steps = [v2.Resize((224, 224)), *[v2.TrivialAugmentWide()] * is_random, v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return Program(datasets.Food101(data.food101, "train", v2.Compose(steps)))


def flowers102(data: Data, is_random: bool) -> Program:
    transform = imagenet_transform(is_random=False)
    if is_random:
        steps = [transforms.RandomRotation(30), transforms.RandomResizedCrop(224)]
        steps += [transforms.RandomHorizontalFlip(), *to_normalized_tensor()]
        transform = transforms.Compose(steps)
    # It would compare our lists of labels with the checksums of the real ones.
    with mock.patch.object(datasets.Flowers102, "_check_integrity"):
        return Program(datasets.Flowers102(data.flowers102, "train", transform))
