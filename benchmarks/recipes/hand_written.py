"""Datasets that people write themselves."""

import io
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset, IterableDataset, get_worker_info
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import functional, v2

from recipes.data import Data
from recipes.program import MEAN, STD, Program, imagenet_transform, to_normalized_tensor


class Photographs(Dataset):
    def __init__(self, paths: list[str], labels: list[int], transform: Callable[..., Any]) -> None:
        self.paths, self.labels, self.transform = paths, labels, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image), self.labels[index]


def plain(data: Data, is_random: bool) -> Program:
    return Program(Photographs(data.paths, data.labels, imagenet_transform(is_random)))


class Table(Dataset):
    def __init__(self, path: Path, transform: Callable[..., Any]) -> None:
        import pandas

        self.frame, self.transform = pandas.read_csv(path), transform

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, index: int) -> Any:
        row = self.frame.iloc[index]
        image = Image.open(row["path"]).convert("RGB")
        return self.transform(image), torch.tensor(row["label"], dtype=torch.long)


def table_of_paths(data: Data, is_random: bool) -> Program:
    augment = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomRotation(15),
        transforms.ColorJitter(brightness=0.2, contrast=0.2),
    ]
    steps = [transforms.Resize((224, 224)), *augment * is_random, *to_normalized_tensor()]
    return Program(Table(data.table, transforms.Compose(steps)))


class FromBytes(Photographs):
    def __getitem__(self, index: int) -> Any:
        with open(self.paths[index], "rb") as file:
            content = file.read()
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
        return {"image": self.transform(image), "label": self.labels[index], "index": index}


def bytes_to_dict(data: Data, is_random: bool) -> Program:
    return Program(FromBytes(data.paths, data.labels, imagenet_transform(is_random)))


def own_crop(data: Data, is_random: bool) -> Program:
    def crop(image: Image.Image) -> torch.Tensor:
        width, height = image.size
        side = int(min(width, height) * (random.uniform(0.5, 1) if is_random else 0.875))
        left, top = (width - side) // 2, (height - side) // 2
        if is_random:
            left, top = random.randint(0, width - side), random.randint(0, height - side)
        image = image.crop((left, top, left + side, top + side)).resize((224, 224), Image.BILINEAR)
        if is_random and random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        return functional.normalize(functional.to_tensor(image), MEAN, STD)

    return Program(Photographs(data.paths, data.labels, crop))


class Tensors(Photographs):
    def __getitem__(self, index: int) -> Any:
        image = decode_image(self.paths[index], mode=ImageReadMode.RGB)
        return self.transform(image), self.labels[index]


def tensors_from_the_start(data: Data, is_random: bool) -> Program:
    if is_random:
        steps = [v2.RandomResizedCrop((224, 224), antialias=True), v2.RandomHorizontalFlip()]
    else:
        steps = [v2.Resize(256, antialias=True), v2.CenterCrop(224)]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return Program(Tensors(data.paths, data.labels, v2.Compose(steps)))


class Forgiving(Photographs):
    def __getitem__(self, index: int) -> Any:
        try:
            with Image.open(self.paths[index]) as file:
                image = file.convert("RGB")
        except OSError:
            return self[(index + 1) % len(self)]
        return self.transform(image), self.labels[index]


def skipping_bad_files(data: Data, is_random: bool) -> Program:
    return Program(Forgiving(data.paths_with_bad_files, data.labels, imagenet_transform(is_random)))


class Blur:
    def __call__(self, image: Image.Image) -> Image.Image:
        return image.filter(ImageFilter.GaussianBlur(radius=random.uniform(0.1, 2.0)))


class Views:
    def __init__(self, *views: Callable[..., Any]) -> None:
        self.views = views

    def __call__(self, image: Image.Image) -> list[torch.Tensor]:
        return [view(image) for view in self.views]


def _view(size: int, scale: tuple[float, float], is_random: bool) -> transforms.Compose:
    steps = [transforms.Resize(size), transforms.CenterCrop(size)]
    if is_random:
        steps = [
            transforms.RandomResizedCrop(size, scale=scale),
            transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8),
            transforms.RandomGrayscale(p=0.2),
            transforms.RandomApply([Blur()], p=0.5),
            transforms.RandomHorizontalFlip(),
        ]
    return transforms.Compose([*steps, *to_normalized_tensor()])


def two_crops(data: Data, is_random: bool) -> Program:
    view = _view(224, (0.2, 1.0), is_random)
    return Program(ImageFolder(data.folder, Views(view, view)))


def six_views(data: Data, is_random: bool) -> Program:
    large, small = _view(224, (0.4, 1.0), is_random), _view(96, (0.05, 0.4), is_random)
    return Program(Photographs(data.paths, data.labels, Views(*[large] * 2, *[small] * 4)))


class Captioned(IterableDataset):
    def __init__(self, data: Data, transform: Callable[..., Any]) -> None:
        self.rows = [*zip(data.paths, data.captions, strict=True)]
        self.passes, self.transform = data.passes, transform

    def records(self) -> Iterator[tuple[bytes, str]]:
        worker = get_worker_info()
        share = self.rows[worker.id :: worker.num_workers] if worker else self.rows
        for _ in range(self.passes):
            for path, caption in share:
                with open(path, "rb") as file:
                    yield file.read(), caption

    def __iter__(self) -> Iterator[Any]:
        for content, caption in self.records():
            yield self.transform(Image.open(io.BytesIO(content)).convert("RGB")), caption


def stream_of_captions(data: Data, is_random: bool) -> Program:
    return Program(Captioned(data, imagenet_transform(is_random)))


class Arrays(Photographs):
    def __getitem__(self, index: int) -> Any:
        import cv2

        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], self.labels[index]


def opencv(data: Data, is_random: bool) -> Program:
    import cv2

    cv2.setNumThreads(0)  # Its threads would compete with the workers.

    def transform(image: np.ndarray) -> dict[str, torch.Tensor]:
        image = cv2.resize(image, (256, 256))
        top, left = (random.randint(0, 32), random.randint(0, 32)) if is_random else (16, 16)
        image = image[top : top + 224, left : left + 224]
        if is_random and random.random() < 0.5:
            image = cv2.flip(image, 1)
        return {"image": functional.normalize(functional.to_tensor(image), MEAN, STD)}

    return Program(Arrays(data.paths, data.labels, transform))
