"""Replays the steps of pillow.py. Images have three channels of bytes, and pairs are (y, x)."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from typing_extensions import Self

from torchdali._image.effects import effects
from torchdali._image.effects.effects import Kind
from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.sampler.sampling_plan import Resampling, TableFilter
from torchdali._image.view import ImageView
from torchdali._runtime.batch import volumes
from torchdali._torch.capture.steps.column import Column
from torchdali._torch.transforms.geometry import pillow_filters_y_first
from torchdali._torch.transforms.trace import Edit
from torchdali._torch.transforms.warps import add_warp

# These are indexed by Pillow's numbers.
_FILTERS = np.array(
    [
        TableFilter[name]
        for name in ("NEAREST_PILLOW", "LANCZOS", "TRIANGLE", "CATMULL_ROM", "BOX", "HAMMING")
    ]
)
_WARPS = np.array([Kind.AFFINE, -1, Kind.PERSPECTIVE, Kind.QUAD])
_INTERPOLATIONS = np.array([0, -1, 1, 2])
# The axes that a transposition reverses once it has swapped them.
_REVERSED = np.array([[0, 0], [0, 0], [1, 0], [0, 0], [0, 1], [0, 0], [1, 1]], bool)


@dataclass
class CoreEdit(Edit):
    """A call of Pillow's core. ``numbers`` has the arguments, as pillow.py has ordered them."""

    numbers: np.ndarray

    @classmethod
    def of(cls, column: Column) -> Self:
        return cls(column.numbers)

    def new_size(self, extent: np.ndarray) -> np.ndarray | None:
        """The sizes that it gives to images of ``extent``, unless it keeps them."""
        return None

    def extend(self, view: ImageView) -> bool:
        if available := has_kernels(view.dtype, view.device):
            self.add_to(view)
        return available

    @abstractmethod
    def add_to(self, view: ImageView) -> None:
        """Add the step to a view that the kernels can run."""

    def _or(self, values: np.ndarray, otherwise: Any) -> np.ndarray:
        """With ``otherwise`` in the rows that are not active."""
        return np.where(self.active[:, None], values, otherwise)

    def _whole(self, index: int) -> list[int]:
        return [int(number) for number in self.numbers[index]]


class _OnCanvas(CoreEdit):
    def new_size(self, extent: np.ndarray) -> np.ndarray:
        return self.numbers[:, :2].astype(np.int64)


class Resize(_OnCanvas):
    def add_to(self, view: ImageView) -> None:
        extent, numbers = self.extent, self.numbers
        size = self._or(self.new_size(extent), extent)
        start = self._or(numbers[:, 3:5], 0).astype(np.float32)
        length = self._or(numbers[:, 5:7], extent).astype(np.float32) - start
        if (size == extent).all() and (length == extent).all() and not start.any():
            return
        kinds = _FILTERS[numbers[:, 2:3].astype(np.int64)]
        resampling = Resampling.with_tables(kinds, extent, size, (start, length))
        resampling.y_first = pillow_filters_y_first(extent, size)
        view.resample(resampling, size)

    def on_sample(self, index: int, value: Any) -> Any:
        height, width, kind = self._whole(index)[:3]
        top, left, bottom, right = self.numbers[index, 3:].tolist()
        return value.resize((width, height), kind, (left, top, right, bottom))


class Reduce(CoreEdit):
    def new_size(self, extent: np.ndarray) -> np.ndarray:
        return -(-extent // self.numbers.astype(np.int64))

    def add_to(self, view: ImageView) -> None:
        size = self._or(self.new_size(self.extent), self.extent)
        view.resample(Resampling.of_blocks(self._or(self.numbers, 1), self.extent), size)

    def on_sample(self, index: int, value: Any) -> Any:
        return value.reduce(tuple(self._whole(index)[::-1]))


class Transpose(CoreEdit):
    """One of the four that swap the axes."""

    def new_size(self, extent: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(extent[:, ::-1])

    def add_to(self, view: ImageView) -> None:
        view.swap_axes(self.active)
        view.flip(self._or(_REVERSED[self.numbers[:, 0].astype(np.int64)], False))

    def on_sample(self, index: int, value: Any) -> Any:
        return value.transpose(*self._whole(index))


class Pad(_OnCanvas):
    def add_to(self, view: ImageView) -> None:
        numbers = self.numbers.astype(np.int64)
        start, size = self._or(-numbers[:, 2:4], 0), self._or(numbers[:, :2], self.extent)
        view.crop(start, size, "constant", numbers[:, 4:])

    def on_sample(self, index: int, value: Any) -> Any:
        height, width, top, left, *fill = self._whole(index)
        canvas = Image.new("RGB", (width, height), tuple(fill))
        canvas.paste(value, (left, top))
        return canvas


class Erase(CoreEdit):
    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.ERASE)
        numbers, jobs = self.numbers[step.images].astype(np.int64), step.jobs
        step.corner, jobs["fill"] = numbers[:, :2], numbers[:, 4:]
        jobs["size"] = jobs["source_size"] = numbers[:, 2:4]
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        (top, left, height, width, *fill), erased = self._whole(index), value.copy()
        erased.paste(tuple(fill), (left, top, left + width, top + height))
        return erased


class Warp(_OnCanvas):
    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.AFFINE)
        numbers, jobs = self.numbers[step.images], step.jobs
        whole = numbers[:, :4].astype(np.int64)
        jobs["kind"], jobs["interpolation"] = _WARPS[whole[:, 2]], _INTERPOLATIONS[whole[:, 3]]
        jobs["fill"], jobs["matrix"] = numbers[:, 4:7], numbers[:, 7:]
        add_warp(view, step, whole[:, :2])

    def on_sample(self, index: int, value: Any) -> Any:
        height, width, method, interpolation, *fill = self._whole(index)[:7]
        canvas = Image.new("RGB", (width, height), tuple(fill))
        data = self.numbers[index, 7 : 15 if method else 13].tolist()
        value.load()
        # Only the core takes a quad by its coefficients.
        canvas.im.transform((0, 0, width, height), value.im, method, data, interpolation, False)
        return canvas


class Point(CoreEdit):
    """Its numbers are the table."""

    @classmethod
    def of(cls, column: Column) -> Self:
        assert column.buffer is not None and column.spans is not None
        windows = np.lib.stride_tricks.sliding_window_view(column.buffer, 768)
        return cls(windows[column.spans[:, 0]])

    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.POINT)
        step.tables = self.numbers[step.images]
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        return value.point(self.numbers[index].tolist())


class Permute(CoreEdit):
    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.PERMUTE)
        step.jobs["numbers"] = self.numbers[step.images]
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        return Image.merge("RGB", [value.getchannel(c) for c in self._whole(index)])


class Autocontrast(CoreEdit):
    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.CUT_AUTOCONTRAST)
        pixels = volumes(self.extent[step.images])[:, None]
        step.jobs["numbers"][:, :2] = pixels * self.numbers[step.images] // 100
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        return ImageOps.autocontrast(value, tuple(self.numbers[index].tolist()))


def _box_radii(sigma: np.ndarray) -> np.ndarray:
    """Three passes of these boxes have that deviation (Gwosdek and others, SSVM 2011).

    Each float32 here is rounded where Pillow rounds it.
    """
    variance = sigma * sigma / 3
    length = np.sqrt(12 * variance.astype(np.float64) + 1).astype(np.float32)
    whole = (length - 1) // 2
    missing = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance)
    return whole + missing / (6 * (variance - (whole + 1) * (whole + 1)))


class Blur(CoreEdit):
    """One pass of a box, or three for a Gaussian."""

    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.BOX_BLUR)
        numbers, jobs = self.numbers[step.images].astype(np.float32), step.jobs
        given, passes = numbers[:, :2], numbers[:, 2:]
        jobs["radius"] = radius = np.where(passes == 1, given, _box_radii(given))
        jobs["numbers"] = np.hstack([np.float32(effects.BOX_WEIGHT) / (2 * radius + 1), passes])
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        down, across, passes = self.numbers[index].tolist()
        blur = ImageFilter.BoxBlur if passes == 1 else ImageFilter.GaussianBlur
        return value.filter(blur((across, down)))


class Filter(CoreEdit):
    def add_to(self, view: ImageView) -> None:
        step = self.start_effect(Kind.FILTER)
        numbers, jobs = self.numbers[step.images].astype(np.float32), step.jobs
        jobs["radius"], jobs["value"] = numbers[:, :1] // 2, numbers[:, 2] + np.float32(0.5)
        step.tables = numbers[:, 3:] / numbers[:, 1:2]
        view.add_effect(step)

    def on_sample(self, index: int, value: Any) -> Any:
        side, (scale, offset, *weights) = self._whole(index)[0], self.numbers[index, 1:].tolist()
        return value.filter(ImageFilter.Kernel((side, side), weights[: side**2], scale, offset))
