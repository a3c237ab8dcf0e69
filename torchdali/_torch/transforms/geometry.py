"""Transforms that crop, pad, flip and resize."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from typing_extensions import Self

from torchdali._image.decode.pillow.plugins import PILLOW_VERSION
from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.sampler.sampling_plan import Resampling, TableFilter
from torchdali._image.view import ImageView
from torchdali._runtime.errors import require
from torchdali._torch.transforms.catalogue import draws, is_v1
from torchdali._torch.transforms.coordinates import CoordinateMap, MapKind
from torchdali._torch.transforms.spec import ImageSpec, fill_for, fill_values, interpolation_of
from torchdali._torch.transforms.trace import Edit, NotBatchable, Trace

_BORDERS = {
    "constant": "constant",
    "edge": "clamp",
    "reflect": "reflect_101",
    "symmetric": "reflect_1001",
}
_PILLOW_FILTERS = {
    "nearest": TableFilter.NEAREST_PILLOW,
    "nearest-exact": TableFilter.NEAREST_PILLOW,
    "box": TableFilter.BOX,
    "bilinear": TableFilter.TRIANGLE,
    "hamming": TableFilter.HAMMING,
    "bicubic": TableFilter.CATMULL_ROM,
    "lanczos": TableFilter.LANCZOS,
}
# Without and with antialiasing.
_TENSOR_FILTERS = {
    "nearest": (TableFilter.NEAREST_CORNER, TableFilter.NEAREST_CORNER),
    "nearest-exact": (TableFilter.NEAREST_CENTRE, TableFilter.NEAREST_CENTRE),
    "bilinear": (TableFilter.NARROW_TRIANGLE, TableFilter.TRIANGLE),
    "bicubic": (TableFilter.NARROW_CUBIC, TableFilter.CATMULL_ROM),
    "lanczos": (None, TableFilter.LANCZOS),
}
_ATTEMPTS = 10


class _Move(Edit):
    moves_annotations: ClassVar[bool] = True

    def where_active(self, values: np.ndarray, otherwise: Any) -> np.ndarray:
        if values.ndim == 2 and self.active.all():
            return values
        return np.where(self.active[:, None], values, otherwise)

    def for_masks(self) -> Self | None:
        edit = copy.copy(self)
        edit.spec = ImageSpec(tv_tensors.Mask, 1, torch.uint8)
        return edit


def _selects_fast(view: ImageView) -> bool:
    return view.ends_in_table or has_kernels(view.dtype, view.device)


@dataclass
class Crop(_Move):
    start: np.ndarray
    size: np.ndarray

    def extend(self, view: ImageView) -> bool:
        size = self.where_active(self.size, self.extent)
        if not (_selects_fast(view) and (size > 0).all()):
            return False
        view.crop(self.where_active(self.start, 0), size)
        return True

    def coordinate_map(self) -> CoordinateMap:
        return CoordinateMap.along_axes(MapKind.SHIFT, 1, -self.start, self.size)

    def on_sample(self, index: int, value: Any) -> Any:
        return functional.crop(value, *self.start[index].tolist(), *self.size[index].tolist())


@dataclass
class Pad(_Move):
    before: np.ndarray
    after: np.ndarray
    fill: Any
    mode: str

    def extend(self, view: ImageView) -> bool:
        before, after = self.where_active(self.before, 0), self.where_active(self.after, 0)
        fill, size = fill_values(self.fill, self.spec), self.extent + before + after
        if fill is None or not (has_kernels(view.dtype, view.device) and (size > 0).all()):
            return False
        if self.mode != "constant":
            # torch refuses to reflect an image more than once.
            repeats = not self.spec.is_pillow and self.mode != "edge"
            too_wide = repeats and (np.maximum(before, after) >= self.extent).any()
            if too_wide or min(before.min(), after.min()) < 0:
                return False
        view.crop(-before, size, _BORDERS[self.mode], tuple(fill.tolist()))
        return True

    def coordinate_map(self) -> CoordinateMap | None:
        if self.mode != "constant":  # torchvision refuses it.
            return None
        size = self.extent + self.before + self.after
        return CoordinateMap.along_axes(MapKind.SHIFT, 1, self.before, size)

    def for_masks(self) -> Self | None:
        is_refused = isinstance(fill_for(self.fill, tv_tensors.Mask), list)
        return None if is_refused else super().for_masks()

    def on_sample(self, index: int, value: Any) -> Any:
        padding = [*self.before[index, ::-1].tolist(), *self.after[index, ::-1].tolist()]
        return functional.pad(value, padding, fill_for(self.fill, type(value)), self.mode)


@dataclass
class Flip(_Move):
    horizontal: bool

    def extend(self, view: ImageView) -> bool:
        if not _selects_fast(view):
            return False
        view.flip(self.where_active(np.array([not self.horizontal, self.horizontal]), False))
        return True

    def coordinate_map(self) -> CoordinateMap:
        axes = np.array([not self.horizontal, self.horizontal])
        kind = MapKind.MIRROR_X if self.horizontal else MapKind.MIRROR_Y
        return CoordinateMap.along_axes(kind, 1 - 2 * axes, axes * self.extent, self.extent)

    def on_sample(self, index: int, value: Any) -> Any:
        return (functional.horizontal_flip if self.horizontal else functional.vertical_flip)(value)


def pillow_filters_y_first(extent: np.ndarray, size: np.ndarray) -> np.ndarray | bool:
    """It rounds between the axes, so their order shows in the results."""
    rows_lost, columns_lost = (extent - size).T
    if PILLOW_VERSION >= (13, 0):
        return (rows_lost > 0) & (rows_lost > 2 * columns_lost)
    return PILLOW_VERSION >= (12, 2) and (rows_lost > 0) & (extent[:, 0] > 100 * extent[:, 1])


@dataclass
class Resize(_Move):
    size: np.ndarray
    interpolation: InterpolationMode
    antialias: bool

    def extend(self, view: ImageView) -> bool:
        name, size = self.interpolation.value, self.where_active(self.size, self.extent)
        for_tensors = _TENSOR_FILTERS.get(name, (None, None))[self.antialias]
        kind = _PILLOW_FILTERS[name] if self.spec.is_pillow else for_tensors
        if kind is None or not (has_kernels(view.dtype, view.device) and (size > 0).all()):
            return False
        if (size != self.extent).any():
            resampling = Resampling.with_tables(kind, self.extent, size)
            resampling.short_weights = not self.spec.is_pillow
            if self.spec.is_pillow:
                resampling.y_first = pillow_filters_y_first(self.extent, size)
            view.resample(resampling, size)
        return True

    def coordinate_map(self) -> CoordinateMap | None:
        if not (self.extent.all() and self.size.all()):
            return None
        return CoordinateMap.along_axes(MapKind.SCALE, self.size / self.extent, 0, self.size)

    def for_masks(self) -> Self | None:
        # Whether masks get this mode too depends on the version of torchvision.
        if self.interpolation is InterpolationMode.NEAREST_EXACT:
            return None
        if (edit := super().for_masks()) is not None:
            edit.interpolation = InterpolationMode.NEAREST
        return edit

    def on_sample(self, index: int, value: Any) -> Any:
        size = self.size[index].tolist()
        return functional.resize(
            value, size, self.interpolation, antialias=self.antialias or self.spec.is_pillow
        )


def _pair(size: Any) -> list[int]:
    """A transform's ``size``, which the user may have set to one number since it was made."""
    return np.broadcast_to(size, 2).tolist()


def _crop(trace: Trace, start: np.ndarray, size: np.ndarray) -> None:
    trace.add(Crop(start, size), size)


def _pad(
    trace: Trace, before: np.ndarray, after: np.ndarray, fill: Any = 0, mode: str = "constant"
) -> None:
    rows, columns = (before | after).T
    with trace.only((rows | columns) != 0):
        trace.add(Pad(before, after, fill, mode), trace.size + before + after)


def _margins(padding: Any, trace: Trace) -> tuple[np.ndarray, np.ndarray]:
    """The (top, left) and (bottom, right) for torchvision's one, two or four numbers."""
    left, top, right, bottom = np.resize(padding, 4)
    return trace.rows([top, left]), trace.rows([bottom, right])


def _resize_to(size: np.ndarray, transform: Any, trace: Trace) -> None:
    interpolation, spec = interpolation_of(transform), trace.spec
    overshoots = interpolation == InterpolationMode.BICUBIC
    if overshoots and is_v1(transform) and not spec.is_pillow and spec.dtype == torch.uint8:
        raise NotBatchable("v1's bicubic resize of uint8 tensors differs from v2's")
    trace.add(Resize(size, interpolation, bool(transform.antialias)), size)


@draws("Resize")
def _resize(transform: Any, trace: Trace) -> None:
    wanted = [] if transform.size is None else np.ravel(transform.size).tolist()
    limit = transform.max_size
    if limit is not None and wanted and (len(wanted) == 2 or limit <= wanted[0]):
        raise ValueError(f"max_size={limit} needs one `size` that is smaller, but it is {wanted}")
    if len(wanted) == 2:
        return _resize_to(trace.rows(wanted), transform, trace)
    height, width = np.maximum(trace.size, 1).T
    short, long = np.minimum(height, width), np.maximum(height, width)
    if wanted:
        short, long = np.full_like(short, wanted[0]), wanted[0] * long // short
    if limit is not None:
        capped = (long > limit) | (not wanted)
        short, long = np.where(capped, limit * short // long, short), np.where(capped, limit, long)
    size = np.where(width <= height, [long, short], [short, long]).T
    _resize_to(size, transform, trace)


@draws("CenterCrop")
def _center_crop(transform: Any, trace: Trace) -> None:
    size = trace.rows(_pair(transform.size))
    if (missing := np.maximum(size - trace.size, 0)).any():
        _pad(trace, missing // 2, (missing + 1) // 2)
    _crop(trace, np.rint((trace.size - size) / 2).astype(np.int64), size)


@draws("RandomCrop")
def _random_crop(transform: Any, trace: Trace) -> None:
    size, padding = trace.rows(_pair(transform.size)), transform.padding or 0
    if not is_v1(transform) and np.size(padding) == 4:  # v2 stores left, right, top, bottom.
        padding = np.array(padding)[[0, 2, 1, 3]]
    before, after = _margins(padding, trace)
    needed = np.maximum(size - trace.size - before - after, 0) * transform.pad_if_needed
    border = transform.fill, transform.padding_mode
    if is_v1(transform) and needed.any():  # It reflects the padded image again.
        _pad(trace, before, after, *border)
        before = after = np.zeros_like(before)
    _pad(trace, before + needed, after + needed, *border)
    extent = trace.size
    require(
        (extent >= size) | ~trace.active[:, None],
        lambda i: (
            f"the crop size {size[i].tolist()} is larger than the image, {extent[i].tolist()}"
        ),
    )
    _crop(trace, trace.below(extent - size + 1), size)


def random_windows(
    trace: Trace, scale: Any, ratio: Any, largest: np.ndarray, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first of ten random sizes that is within the limits, and whether there was one.

    ``scale`` bounds its share of the image, and ``ratio`` its width over its height.
    """
    drawn = trace.uniform(2 * _ATTEMPTS)
    size, found = np.zeros_like(trace.size), np.zeros(len(trace), bool)
    area, (narrowest, widest) = trace.size[:, 0] * trace.size[:, 1], np.log(ratio)
    # Most samples succeed at once, so the other attempts are only worked out for the rest.
    for attempts in (slice(0, 2), slice(2, _ATTEMPTS)):
        rest = np.flatnonzero(~found)
        shares, ratios = drawn[rest, ::2][:, attempts].T, drawn[rest, 1::2][:, attempts].T
        side = np.sqrt(area[rest] * (scale[0] + (scale[1] - scale[0]) * shares))
        stretch = np.exp((narrowest + (widest - narrowest) * ratios) / 2)
        heights, widths = np.rint(side / stretch), np.rint(side * stretch)
        fits = (heights <= largest[rest, 0]) & (widths <= largest[rest, 1])
        fits &= np.minimum(heights, widths) >= least
        first = fits.argmax(axis=0), np.arange(len(rest))
        size[rest, 0], size[rest, 1], found[rest] = heights[first], widths[first], fits[first]
    return size, found


@draws("RandomResizedCrop")
def _random_resized_crop(transform: Any, trace: Trace) -> None:
    extent, ratio = trace.size, transform.ratio
    size, found = random_windows(trace, transform.scale, ratio, extent, least=1)
    start = trace.below(extent - size + 1)
    if not found.all():
        whole = extent[~found]
        allowed = np.rint(np.stack([whole[:, 1] / min(ratio), whole[:, 0] * max(ratio)], axis=1))
        size[~found] = np.minimum(allowed, whole)
        start[~found] = (whole - size[~found]) // 2
    _crop(trace, start, size)
    _resize_to(trace.rows(_pair(transform.size)), transform, trace)


@draws("Pad")
def _pad_all(transform: Any, trace: Trace) -> None:
    _pad(trace, *_margins(transform.padding, trace), transform.fill, transform.padding_mode)


@draws("RandomHorizontalFlip")
def _horizontal_flip(transform: Any, trace: Trace) -> None:
    with trace.with_chance(transform.p):
        trace.add(Flip(horizontal=True))


@draws("RandomVerticalFlip")
def _vertical_flip(transform: Any, trace: Trace) -> None:
    with trace.with_chance(transform.p):
        trace.add(Flip(horizontal=False))
