"""Detection and segmentation, in the shape of torchvision's reference training."""

import contextlib
from collections import defaultdict
from typing import Any

import torch
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

from recipes.data import Data
from recipes.program import MEAN, STD, Program


class Preset:
    def __init__(self, *steps: Any) -> None:
        self.steps = v2.Compose([*steps, v2.ToPureTensor()])

    def __call__(self, image: Any, target: Any) -> Any:
        return self.steps(image, target)


def _detection(data: Data, augment: list[Any], *last: Any) -> Any:
    to_float = v2.ToImage(), v2.ToDtype(torch.float, scale=True)
    tidy = v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes()
    preset = Preset(*augment, *to_float, *tidy, *last)
    with contextlib.redirect_stdout(None):  # pycocotools reports its progress.
        dataset = datasets.CocoDetection(*data.coco, transforms=preset)
    return datasets.wrap_dataset_for_transforms_v2(dataset)


def _ssd_steps() -> list[Any]:
    fill = defaultdict(lambda: (123.0, 117.0, 104.0), {tv_tensors.Mask: 0})
    crop = v2.RandomZoomOut(fill=fill), v2.RandomIoUCrop()
    return [v2.RandomPhotometricDistort(), *crop, v2.RandomHorizontalFlip()]


def _as_tuples(samples: list[Any]) -> Any:
    return tuple(zip(*samples, strict=True))


def coco(data: Data, is_random: bool) -> Program:
    """The images keep their sizes, because torchvision's detectors resize them."""
    return Program(_detection(data, _ssd_steps() * is_random), _as_tuples, largest_batch=16)


def multiscale(data: Data, is_random: bool) -> Program:
    steps = [v2.Resize(800, max_size=1333)]
    if is_random:
        steps = [v2.RandomShortestSize([*range(480, 801, 32)], 1333), v2.RandomHorizontalFlip()]
    return Program(_detection(data, steps), _as_tuples, largest_batch=8)


def ssd300(data: Data, is_random: bool) -> Program:
    def collate(samples: list[Any]) -> Any:
        images, targets = zip(*samples, strict=True)
        return torch.stack(images), list(targets)

    steps = [*_ssd_steps() * is_random, v2.Resize((300, 300))]
    return Program(_detection(data, steps, v2.Normalize(MEAN, STD)), collate, largest_batch=32)


class PadToAtLeast(v2.Transform):
    def __init__(self, side: int, fill: dict[Any, int]) -> None:
        super().__init__()
        self.side, self.fill = side, fill

    def make_params(self, inputs: list[Any]) -> dict[str, Any]:
        below, right = (max(self.side - side, 0) for side in v2.query_size(inputs))
        return {"padding": [0, 0, right, below]}

    def transform(self, part: Any, params: dict[str, Any]) -> Any:
        if not any(params["padding"]):
            return part
        fill = self.fill.get(type(part), self.fill["others"])
        return v2.functional.pad(part, params["padding"], fill=fill)

    _get_params, _transform = make_params, transform  # Their names in torchvision 0.20.


def _padded(tensors: tuple[torch.Tensor, ...], fill: int) -> torch.Tensor:
    shape = [max(sides) for sides in zip(*(tensor.shape for tensor in tensors), strict=True)]
    batch = tensors[0].new_full((len(tensors), *shape), fill)
    for place, tensor in zip(batch, tensors, strict=True):
        place[..., : tensor.shape[-2], : tensor.shape[-1]].copy_(tensor)
    return batch


def voc(data: Data, is_random: bool) -> Program:
    def collate(samples: list[Any]) -> Any:
        images, masks = zip(*samples, strict=True)
        return _padded(images, 0), _padded(masks, 255)

    steps = [v2.Resize((520, 520))]
    if is_random:
        pad = PadToAtLeast(480, {tv_tensors.Mask: 255, "others": 0})
        steps = [v2.RandomResize(260, 1040), v2.RandomHorizontalFlip(), pad, v2.RandomCrop(480)]
    dtypes = {torch.Tensor: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    steps += [v2.PILToTensor(), v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD)]
    dataset = datasets.VOCSegmentation(data.voc, transforms=Preset(*steps))
    return Program(datasets.wrap_dataset_for_transforms_v2(dataset), collate, largest_batch=16)
