"""Correlation with filters of any shape."""

import itertools

import numpy as np
import torch

from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.filters.base import Grid
from torchdali._ops.filters.sliding import Fold, padded, weighted_sum
from torchdali._runtime.batch import Batch

FILTER = Kernel("filter.cu", (Entry("filter", 16384),))


def filter_jobs(grid: Grid, axes: slice, taps: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Jobs that keep the size of each frame, with windows along some columns of the extents."""
    jobs = FILTER.jobs(len(grid.extents))
    jobs["extents"] = jobs["results"] = grid.extents[:, :3]
    jobs["channels"], jobs["taps"] = grid.extents[:, 3], 1
    jobs["taps"][:, axes], jobs["anchor"][:, axes] = taps, anchors
    return jobs


def correlate(
    images: Chain,
    grid: Grid,
    filters: Batch,
    anchors: np.ndarray,
    dtype: torch.dtype,
    border: Border = Border.REFLECT_101,
    fills: Batch | None = None,
    inner_shapes: np.ndarray | None = None,
) -> Chain:
    """Correlates each frame with its own filter.

    Args:
        filters: float32, on the host or on the images' device.
        fills: for a constant border, a value of the images' type for each frame, on their device.
        inner_shapes: of the new samples, if windows must lie inside the frames. Anchors are then 0.
    """
    jobs, offsets = filter_jobs(grid, grid.axes, filters.shapes, anchors), filters.offsets
    if inner_shapes is not None:
        jobs["results"] -= jobs["taps"] - 1
    table = None
    if filters.device.type == "cpu":
        table, jobs["table"] = filters.data.numpy(), offsets * 4
    else:
        jobs["weights"] = filters.addresses
    if fills is not None:
        jobs["fill"] = fills.addresses

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        taps, (depth, height, width) = jobs["taps"][index].tolist(), jobs["results"][index].tolist()
        frame = frame.reshape(grid.extents[index].tolist()).float()
        if inner_shapes is None:
            fill = 0.0 if fills is None else float(fills.data[fills.offsets[index]])
            for axis, anchor in enumerate(jobs["anchor"][index].tolist()):
                frame = padded(frame, axis, taps[axis], anchor, border, fill)
        views = (
            frame[z : z + depth, y : y + height, x : x + width]
            for z, y, x in itertools.product(*map(range, taps))
        )
        weights = filters.data[offsets[index] : offsets[index] + np.prod(taps)]
        return weighted_sum(views, weights.tolist())

    return images.then(
        FILTER.variant(BORDER=border.name, FOLD=Fold.WEIGHTED_SUM.name),
        jobs,
        reference,
        shapes=inner_shapes,
        dtype=dtype,
        outer=grid.outer,
        table=table,
        keep=(filters, fills),
    )
