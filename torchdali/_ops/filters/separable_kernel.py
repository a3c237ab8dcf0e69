"""Windows that work on one axis after the other."""

from dataclasses import dataclass, field

import numpy as np
import torch

from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain, Reference
from torchdali._kernels.kernel import THREADS, Entry, Kernel
from torchdali._ops.filters.base import Grid
from torchdali._ops.filters.filter_kernel import FILTER, filter_jobs
from torchdali._ops.filters.sliding import Fold, folded, padded

_FUSED = Kernel("separable.cu", (Entry("separable", 16384),))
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
    defines = {"BORDER": windows.border.name, "FOLD": windows.fold.name}

    def reference_for(axes: range) -> Reference:
        def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
            frame = frame.reshape(grid.extents[index].tolist())
            if windows.fold.is_sum or frame.dtype == torch.uint16:
                frame = frame.float()
            for axis in axes:
                count, anchor, start = (int(a[index, axis]) for a in (taps, anchors, starts))
                along = grid.axes.start + axis
                wider = padded(frame, along, count, anchor, windows.border)
                views = (wider.narrow(along, tap, frame.shape[along]) for tap in range(count))
                frame = folded(views, windows.fold, windows.weights[start : start + count].tolist())
            return frame

        return reference

    is_unfused = windows.fold is Fold.UNFUSED_SUM
    if not is_unfused and (channels := _fused_channels(grid, taps)):
        jobs = _FUSED.jobs(len(taps))
        jobs["extents"], jobs["taps"], jobs["anchor"] = grid.extents[:, 1:3], taps, anchors
        jobs["first_weights"] = starts
        kernel, reference = _FUSED.variant(CHANNELS=channels, **defines), reference_for(range(2))
        return images.then(
            kernel, jobs, reference, dtype=dtype, outer=grid.outer, table=windows.weights
        )
    order = range(grid.rank)[:: -1 if is_unfused else 1]
    for axis in order:
        along, column = grid.axes.start + axis, slice(axis, axis + 1)
        jobs = filter_jobs(grid, slice(along, along + 1), taps[:, column], anchors[:, column])
        jobs["table"] = starts[:, axis] * 4
        images = images.then(
            FILTER.variant(**defines),
            jobs,
            reference_for(range(axis, axis + 1)),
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
