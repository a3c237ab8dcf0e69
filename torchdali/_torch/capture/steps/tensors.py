"""Steps that have the arithmetic of torchvision's kernels for tensors. Pairs are (y, x)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import _geometry, erase_image

from torchdali._image.effects import effects
from torchdali._image.effects.effects import Kind
from torchdali._image.view import ImageView
from torchdali._torch.capture.record import Step
from torchdali._torch.capture.steps.column import Column
from torchdali._torch.transforms.colour import Blur
from torchdali._torch.transforms.geometry import Pad, Resize
from torchdali._torch.transforms.trace import Edit, Trace
from torchdali._torch.transforms.warps import _Warp

Fill = tuple[float, ...] | None


def _resize(trace: Trace, column: Column, interpolation: str, antialias: bool) -> None:
    size = column.whole(0, 2)
    trace.add(Resize(size, InterpolationMode(interpolation), antialias), size)


def resize(size: Sequence[int], interpolation: str, antialias: bool) -> Step:
    """As ``torch.nn.functional.interpolate`` does it."""
    return (_resize, interpolation, antialias), tuple(size)


def _pad(trace: Trace, column: Column, fill: float, mode: str) -> None:
    before, after = column.whole(0, 2), column.whole(2, 2)
    trace.add(Pad(before, after, fill, mode), trace.size + before + after)


def pad(before: Sequence[int], after: Sequence[int], fill: float, mode: str) -> Step:
    return (_pad, fill, mode), (*before, *after)


def _blur(trace: Trace, column: Column, kernel_size: tuple[int, int]) -> None:
    trace.add(Blur([*kernel_size], column.numbers[:, 0]))


def blur(kernel_size: tuple[int, int], sigma: float) -> Step:
    """``kernel_size`` is (x, y)."""
    return (_blur, kernel_size), (sigma,)


@dataclass
class _Paint(Edit):
    windows: np.ndarray
    colours: np.ndarray

    def extend(self, view: ImageView) -> bool:
        if not effects.is_available(view.dtype, view.device):
            return False
        step = self.start_effect(Kind.ERASE)
        windows, jobs = self.windows[step.images], step.jobs
        step.corner, jobs["fill"] = windows[:, :2], self.colours[step.images]
        jobs["size"] = jobs["source_size"] = windows[:, 2:]
        view.add_effect(step)
        return True

    def on_sample(self, index: int, value: Any) -> Any:
        colour = value.new_tensor(self.colours[index].tolist()).view(3, 1, 1)
        return erase_image(value, *self.windows[index].tolist(), colour)


def _paint(trace: Trace, column: Column) -> None:
    trace.add(_Paint(column.whole(0, 4), column.numbers[:, 4:]))


def paint(window: Sequence[int], colour: Sequence[float]) -> Step:
    """The window is the top, left, height and width, and must lie inside the image."""
    return (_paint,), (*window, *colour)


@dataclass
class _Affine(_Warp):
    size: np.ndarray
    matrix: np.ndarray

    def geometry(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.matrix[images], self.size[images]

    def _grid(self, index: int, device: torch.device) -> torch.Tensor:
        theta = torch.tensor(self.matrix[index, :6], dtype=torch.float32, device=device)
        sides = *self.extent[index, ::-1].tolist(), *self.size[index, ::-1].tolist()
        return _geometry._affine_grid(theta.view(1, 2, 3), *sides)

    def on_sample(self, index: int, value: Any) -> Any:
        grid, mode = self._grid(index, value.device), self.interpolation.value
        return _geometry._apply_grid_transform(value, grid, mode, self.fill)


class _Perspective(_Affine):
    kind: ClassVar[effects.Kind] = Kind.PERSPECTIVE

    def _grid(self, index: int, device: torch.device) -> torch.Tensor:
        coefficients, sides = self.matrix[index].tolist(), self.size[index, ::-1].tolist()
        return _geometry._perspective_grid(coefficients, *sides, torch.float32, device)


def _warp(trace: Trace, column: Column, kind: type[_Affine], mode: str, fill: Fill) -> None:
    size = column.whole(0, 2)
    trace.add(kind(InterpolationMode(mode), fill, size, column.numbers[:, 2:]), size)


def warp(size: Sequence[int], matrix: Sequence[float], mode: str, fill: Fill) -> Step:
    """``matrix`` has torchvision's six numbers for an affine grid, or eight for a perspective."""
    kind = _Affine if len(matrix) == 6 else _Perspective
    return (_warp, kind, mode, fill), (*size, *matrix, 0, 0)[:10]
