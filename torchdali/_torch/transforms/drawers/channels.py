"""Transforms that repeat or reorder channels, and SSD's changes of colour, which end in that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2 import functional

from torchdali._image.effects import effects
from torchdali._image.effects.effects import Kind
from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws
from torchdali._torch.transforms.colour import Adjust, SpreadFirstChannel
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import Edit, NotBatchable, Trace


class ToRGB(SpreadFirstChannel):
    def on_sample(self, index: int, value: Any) -> Any:
        return functional.grayscale_to_rgb(value)


@dataclass
class Permute(Edit):
    """Channel ``c`` of a result is channel ``order[c]`` of its image."""

    order: np.ndarray

    def extend(self, view: ImageView) -> bool:
        if view.dtype != torch.uint8 or not effects.is_available(view.dtype, view.device):
            return False
        step = self.start_effect(Kind.PERMUTE)
        step.jobs["numbers"][:, :3] = self.order[step.images]
        view.add_effect(step)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        return functional.permute_channels(value, self.order[index].tolist())

    def on_stack(self, images: torch.Tensor) -> torch.Tensor:
        order = np.where(self.active[:, None], self.order, np.arange(self.spec.channels))
        return images[torch.arange(len(images), device="cpu")[:, None], torch.from_numpy(order)]


@draws("RGB")
def _rgb(transform: Any, trace: Trace) -> None:
    spec = trace.spec
    wanted = (
        ImageSpec.pillow(3) if spec.is_pillow else spec._replace(channels=max(spec.channels, 3))
    )
    if wanted != spec:
        trace.add(ToRGB(3), spec=wanted)


@draws("RandomChannelPermutation")
def _permute(transform: Any, trace: Trace) -> None:
    if trace.spec.is_pillow and not trace.spec.suits_kernels:
        raise NotBatchable("torchvision may give the image another mode")
    # A gray image takes as many numbers as a coloured one of its sample, to share later draws.
    order = trace.uniform(max(trace.spec.channels, 3))[:, : trace.spec.channels].argsort(axis=1)
    if trace.spec.channels > 1:
        trace.add(Permute(order))


@draws("RandomPhotometricDistort")
def _photometric_distort(transform: Any, trace: Trace) -> None:
    def adjust(name: str) -> None:
        with trace.with_chance(transform.p):
            factor = trace.between(getattr(transform, name))
            trace.add(Adjust(np.full(len(trace), Kind[name.upper()]), factor))

    adjust("brightness")
    with trace.only(contrast_is_early := trace.uniform(1)[:, 0] < 0.5):
        adjust("contrast")
    adjust("saturation")
    adjust("hue")
    with trace.only(~contrast_is_early):
        adjust("contrast")
    with trace.with_chance(transform.p):
        _permute(transform, trace)
