"""Windows that work on one axis after the other."""

from dataclasses import dataclass, field

import numpy as np
import torch

from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.host import HostKernel
from torchdali._kernels.kernel import THREADS, Entry, Kernel
from torchdali._ops.filters.base import Grid
from torchdali._ops.filters.filter_kernel import FILTER, filter_jobs
from torchdali._ops.filters.sliding import Fold

_FUSED = Kernel("separable.cu", (Entry("separable", 16384),))
_ON_HOST = HostKernel("separable.c", "slide_windows")
# With fewer finished pixels in a row of a tile, a pass for each axis does less work.
_LEAST_SPAN = 16


@dataclass(frozen=True)
class Windows:
    """A window for each frame and spatial axis. One column stands for all axes.

    Attributes:
        anchors: how many of the taps lie before the pixel.
        weights: for sums, in float32. Those of each window begin at its entry of ``starts``.
    """

    taps: np.ndarray
    anchors: np.ndarray
    fold: Fold = Fold.WEIGHTED_SUM
    border: Border = Border.REFLECT_101
    weights: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    starts: np.ndarray | int = 0


def slide_windows(images: Chain, grid: Grid, windows: Windows, dtype: torch.dtype) -> Chain:
    """Applies the windows one axis at a time, in float32. No border is constant."""
    shape = len(grid.extents), grid.rank
    taps, anchors, starts = (
        np.broadcast_to(values, shape) for values in (windows.taps, windows.anchors, windows.starts)
    )
    if not images.has_kernels:
        jobs = _ON_HOST.jobs(len(taps))
        jobs["extents"], jobs["first_axis"], jobs["rank"] = grid.extents, grid.axes.start, grid.rank
        jobs["border"], jobs["fold"] = windows.border, windows.fold.value
        for name, values in (("taps", taps), ("anchor", anchors), ("first_weights", starts)):
            jobs[name][:, : grid.rank] = values
        return _ON_HOST.apply(images, jobs, images.shapes, dtype, grid.outer, windows.weights)
    defines = {"BORDER": windows.border.name, "FOLD": windows.fold.name}
    is_unfused = windows.fold is Fold.UNFUSED_SUM
    if not is_unfused and (channels := _fused_channels(grid, taps)):
        jobs = _FUSED.jobs(len(taps))
        jobs["extents"], jobs["taps"], jobs["anchor"] = grid.extents[:, 1:3], taps, anchors
        jobs["first_weights"] = starts
        kernel = _FUSED.variant(CHANNELS=channels, **defines)
        return images.then(kernel, jobs, dtype=dtype, outer=grid.outer, table=windows.weights)
    order = range(grid.rank)[:: -1 if is_unfused else 1]
    for axis in order:
        along, column = grid.axes.start + axis, slice(axis, axis + 1)
        jobs = filter_jobs(grid, slice(along, along + 1), taps[:, column], anchors[:, column])
        jobs["table"] = starts[:, axis] * 4
        images = images.then(
            FILTER.variant(**defines),
            jobs,
            dtype=dtype if axis == order[-1] else torch.float32,
            outer=grid.outer,
            table=windows.weights,
        )
    return images


def _fused_channels(grid: Grid, taps: np.ndarray) -> int:
    """The number of channels, if one kernel can do both axes of all frames; else 0."""
    if grid.rank != 2 or not len(taps):
        return 0
    channels = grid.extents[:, 3]
    count = int(channels[0])
    fits = count and taps[:, 1].max() + _LEAST_SPAN - 1 <= THREADS // count
    return count if fits and (channels == count).all() else 0
