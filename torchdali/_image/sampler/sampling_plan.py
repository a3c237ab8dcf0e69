"""Descriptions of where pixels are and of what the sampler makes of them.

Arrays have one row per sample, and one column per spatial axis in (depth,) height, width order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import torch

from torchdali._kernels.borders import Border
from torchdali._runtime.batch import dense_strides
from torchdali._runtime.concurrency.shared import Shared

# As in sampling_weights.h.
TableFilter = IntEnum(
    "TableFilter",
    "BOX TRIANGLE HAMMING CATMULL_ROM LANCZOS NARROW_TRIANGLE NARROW_CUBIC "
    "NEAREST_PILLOW NEAREST_CORNER NEAREST_CENTRE",
    start=8,
)
_TABLE_RADII = np.ones(max(TableFilter) + 1)
_TABLE_RADII[[TableFilter.CATMULL_ROM, TableFilter.NARROW_CUBIC, TableFilter.LANCZOS]] = 2, 2, 3
_WIDENS = ~np.isin(
    range(len(_TABLE_RADII)), [TableFilter.NARROW_TRIANGLE, TableFilter.NARROW_CUBIC]
)


def spatial_axes(layout: str) -> list[int]:
    return [layout.index(letter) for letter in "DHW" if letter in layout]


def column(table: np.ndarray, layout: str, letter: str, default: int) -> np.ndarray:
    """The column of ``table`` for one axis, or ``default`` if the layout has no such axis."""
    return table[:, layout.index(letter)] if letter in layout else np.full(len(table), default)


@dataclass
class Raster:
    """Strided views of a flat tensor. Strides may be negative, so a flip or a turn is free.

    Attributes:
        load: gives the tensor for one wave of samples. It gives it a second time if it had to
            correct some pixels, and whatever was made of it must then be made again.
        word_pixels: every pixel is four bytes, in channel order, in one aligned word.
    """

    load: Callable[[int], Iterable[torch.Tensor]]
    dtype: torch.dtype
    device: torch.device
    offsets: np.ndarray
    strides: np.ndarray
    channel_stride: np.ndarray | int
    frame_stride: np.ndarray | int = 0
    word_pixels: bool = False

    @classmethod
    def packed(
        cls,
        load: Callable[[int], Iterable[torch.Tensor]],
        dtype: torch.dtype,
        device: torch.device,
        shapes: np.ndarray,
        offsets: np.ndarray,
        layout: str,
        start: np.ndarray,
    ) -> Raster:
        """The part from ``start`` on of contiguous samples that lie at ``offsets``."""
        strides = dense_strides(shapes)
        spatial = strides[:, spatial_axes(layout)]
        others = column(strides, layout, "C", 1), column(strides, layout, "F", 0)
        return cls(load, dtype, device, offsets + (start * spatial).sum(axis=1), spatial, *others)

    def flipped(self, axes: np.ndarray, size: np.ndarray) -> Raster:
        """Views of ``size`` read backwards along the axes marked true."""
        offsets = self.offsets + (axes * (size - 1) * self.strides).sum(axis=1)
        return replace(self, offsets=offsets, strides=np.where(axes, -self.strides, self.strides))


@dataclass
class Resampling:
    """Index ``j`` of the result is centred on source coordinate ``origin + (j + 0.5) * step``.

    Attributes:
        radius: of the filter, in source pixels.
        quantise: whether results are rounded to the source's type.
        anchor: the source pixel that ``origin`` is measured from.
        source_extent: set for a ``TableFilter``, which only the kernels can run.
        y_first: for those, the images that are filtered along y before x.
        short_weights: for those, whether bytes get torch's 16-bit weights and not Pillow's.
        box_size: for those, the part of the source from ``origin`` on, if it is not all of it.
        averages: whether RGB bytes get the mean of each block of ``step`` pixels instead.
    """

    origin: np.ndarray
    step: np.ndarray
    radius: np.ndarray
    filter: np.ndarray
    quantise: bool
    anchor: np.ndarray | int = 0
    source_extent: np.ndarray | None = None
    y_first: np.ndarray | bool = False
    short_weights: bool = False
    box_size: np.ndarray | None = None
    averages: bool = False

    @classmethod
    def with_tables(
        cls,
        kind: TableFilter | np.ndarray,
        extent: np.ndarray,
        size: np.ndarray,
        box: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Resampling:
        """From images of ``extent`` to ``size``, as Pillow and torch do it.

        Args:
            kind: one for all, or a column with one for each image.
            box: the start and the size, in float32, of the part to resize.
        """
        origin, box_size = box or (np.zeros(size.shape), None)
        step = (extent if box_size is None else box_size) / size
        radius = _TABLE_RADII[kind] * np.maximum(step * _WIDENS[kind], 1)
        filters = np.full(step.shape, kind)
        return cls(origin, step, radius, filters, True, source_extent=extent, box_size=box_size)

    @classmethod
    def of_blocks(cls, factor: np.ndarray, extent: np.ndarray) -> Resampling:
        """Pillow's ``reduce``. The last blocks may be smaller."""
        origin, filters = np.zeros(extent.shape), np.full(extent.shape, TableFilter.BOX)
        return cls(origin, factor, factor / 2, filters, True, source_extent=extent, averages=True)


@dataclass
class Normalisation:
    """``(value - mean) * gain + shift``, with one column for each channel or one for all."""

    mean: np.ndarray
    gain: np.ndarray
    shift: float


@dataclass
class Sampling(Shared):
    """Resample, then cut out a window, then normalise, cast and transpose.

    Attributes:
        extent: of the resampled image.
        first: output index ``i`` shows resampled index ``first + direction * i``.
        size: of the output.
        border: what shows outside ``extent``: "none" if nothing does, else "constant", "clamp",
            "reflect_1001", "reflect_101" or "wrap".
        fill: the value for a constant border and for added channels, as it is to be written.
        target_channels: at least ``channels``.
        table: for bytes, in place of normalising and casting: the output for each channel and
            level. Fill values go through it too. Only the kernels can run it.
        colours: in place of ``fill``, a row for each image. Only the kernels can run it.
    """

    extent: np.ndarray
    first: np.ndarray
    direction: np.ndarray
    size: np.ndarray
    frames: np.ndarray
    channels: np.ndarray
    target_channels: np.ndarray
    layout: str
    dtype: torch.dtype
    resampling: Resampling | None = None
    normalisation: Normalisation | None = None
    border: str = "none"
    fill: tuple[float, ...] = (0.0,)
    table: torch.Tensor | None = None
    colours: np.ndarray | None = None

    @property
    def border_code(self) -> Border:
        return Border.CONSTANT if self.border == "none" else Border[self.border.upper()]

    @property
    def needs_kernels(self) -> bool:
        return self.table is not None or self.colours is not None or self.resamples_with_tables

    @property
    def resamples_with_tables(self) -> bool:
        return self.resampling is not None and self.resampling.source_extent is not None

    @property
    def shapes(self) -> np.ndarray:
        shapes = np.empty((len(self.size), len(self.layout)), np.int64)
        for axis, place in enumerate(spatial_axes(self.layout)):  # Faster than one assignment.
            shapes[:, place] = self.size[:, axis]
        for letter, extents in (("C", self.target_channels), ("F", self.frames)):
            if letter in self.layout:
                shapes[:, self.layout.index(letter)] = extents
        return shapes

    @property
    def averages(self) -> bool:
        return self.resampling is not None and self.resampling.averages

    def fill_values(self, channels: int) -> np.ndarray:
        if len(self.fill) == 1:
            return np.full(channels, self.fill[0], np.float64)
        return np.array([*self.fill, *[0.0] * channels][:channels], np.float64)

    def footprint(self, source_extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and size of the part of the source that the output depends on."""
        last = self.first + self.direction * (self.size - 1)
        low, high = np.minimum(self.first, last), np.maximum(self.first, last)
        if self.border not in ("none", "constant"):
            return np.zeros_like(source_extent), source_extent
        if (plan := self.resampling) is not None:
            ends = [plan.anchor + plan.origin + (end + 0.5) * plan.step for end in (low, high)]
            # The extra pixel covers the kernels' float32 arithmetic.
            low = np.floor(np.minimum(*ends) - plan.radius - 1).astype(np.int64)
            high = np.floor(np.maximum(*ends) + plan.radius + 1).astype(np.int64)
        limit = source_extent - 1
        low = np.maximum(np.minimum(low, limit), 0)
        return low, np.minimum(np.maximum(high, low), limit) - low + 1
