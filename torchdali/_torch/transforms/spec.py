"""The types of images, and torchvision's arguments that depend on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")


class ImageSpec(NamedTuple):
    """The type of an image, apart from its size. torchvision's results depend on it.

    Attributes:
        kind: Pillow's image class, ``torch.Tensor``, or one of ``tv_tensors``.
        mode: Pillow's, or empty for a tensor.
    """

    kind: type
    channels: int
    dtype: torch.dtype
    mode: str = ""

    @classmethod
    def of(cls, image: Any) -> ImageSpec:
        if isinstance(image, PIL.Image.Image):
            return cls(PIL.Image.Image, len(image.getbands()), torch.uint8, image.mode)
        kind = type(image) if isinstance(image, tv_tensors.TVTensor) else torch.Tensor
        return cls(kind, image.shape[-3] if image.ndim > 2 else 1, image.dtype)

    @classmethod
    def pillow(cls, channels: int) -> ImageSpec:
        return cls(PIL.Image.Image, channels, torch.uint8, "L" if channels == 1 else "RGB")

    @property
    def is_pillow(self) -> bool:
        return bool(self.mode)

    @property
    def suits_kernels(self) -> bool:
        return self.channels in (1, 3) and self.mode in ("", "L", "RGB")

    def specimen(self) -> Any:
        """An image of one pixel."""
        if self.is_pillow:
            return PIL.Image.new(self.mode, (1, 1))
        frames = [1] * (self.kind is tv_tensors.Video)
        return self.wrap(torch.zeros(*frames, self.channels, 1, 1, dtype=self.dtype, device="cpu"))

    def wrap(self, planes: torch.Tensor) -> Any:
        """An image of this spec, given its CHW values."""
        if self.is_pillow:
            return PIL.Image.fromarray(planes.permute(1, 2, 0).squeeze(2).cpu().numpy())
        return planes if self.kind is torch.Tensor else planes.as_subclass(self.kind)


def planes_of(image: Any) -> torch.Tensor:
    """The CHW values of an image."""
    if isinstance(image, PIL.Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return image.as_subclass(torch.Tensor)


def is_annotation(value: Any) -> bool:
    """Whether it is a mask, boxes or key points."""
    images = tv_tensors.Image | tv_tensors.Video
    return isinstance(value, tv_tensors.TVTensor) and not isinstance(value, images)


def interpolation_of(transform: Any) -> InterpolationMode:
    given = transform.interpolation
    return InterpolationMode(_PILLOW_FILTERS[given] if isinstance(given, int) else given)


def fill_for(fill: Any, kind: type) -> Any:
    """A transform's ``fill`` for one type of input, as torchvision's functions take it."""
    if isinstance(fill, dict):
        fill = fill.get(kind, fill.get("others"))
    return fill if fill is None or isinstance(fill, int | float) else [float(v) for v in fill]


def fill_values(fill: Any, spec: ImageSpec) -> np.ndarray | None:
    """One value for each channel, or ``None`` if torchvision should judge ``fill``."""
    values = np.array(fill_for(fill, spec.kind) or 0, np.float64).reshape(-1)
    if len(values) not in (1, spec.channels):
        return None
    if not spec.dtype.is_floating_point and (values != values.clip(0, 255).round()).any():
        return None
    return np.broadcast_to(values, spec.channels)
