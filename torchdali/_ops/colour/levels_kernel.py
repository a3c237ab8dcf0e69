"""Maps integers through tables, which are given or follow from an image's histograms."""

from enum import IntEnum

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import volumes
from torchdali._runtime.dtypes import convert

Method = IntEnum("Method", "EQUALIZE STRETCH CONTRAST", start=0)  # As in histogram.cu.
LEVELS = 256
_MOST_CHANNELS = 16
_LOOK_UP = Kernel("look_up.cu", (Entry("look_up", 32768),))
_HISTOGRAM = Kernel(
    "histogram.cu",
    (
        Entry("clear_counts", 0),
        Entry("count_levels", 98304),
        Entry("make_tables", 0),
        Entry("map_levels", 49152),
    ),
)


def look_up(data: Chain, tables: np.ndarray) -> Chain:
    """With one table for all samples, or one for each. Its last entry is for all further keys."""
    jobs, last = _LOOK_UP.jobs(len(data)), tables.shape[1] - 1
    jobs["count"], jobs["keys"] = data.sizes, last
    jobs["table"] = np.arange(len(tables)) * tables.shape[1] * tables.itemsize
    tables = np.ascontiguousarray(tables)

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        keys = sample.to(torch.int64).reshape(-1)
        if sample.dtype != torch.uint8 or last < LEVELS - 1:
            keys = keys.masked_fill((keys < 0) | (keys > last), last)
        table = torch.from_numpy(tables[index % len(tables)].view(f"i{tables.itemsize}"))
        return table.to(sample.device).index_select(0, keys).view(dtype)

    dtype = torch.from_numpy(tables).dtype
    return data.then(_LOOK_UP, jobs, twin, dtype=dtype, table=tables)


def _levels(method: Method, counts: torch.Tensor, factor: float) -> torch.Tensor:
    """A table for each channel, given its histogram."""
    levels, pixels = torch.arange(LEVELS, device=counts.device), counts[0].sum()
    if method == Method.CONTRAST:
        weights = counts.new_tensor(
            [0.299, 0.587, 0.114] if len(counts) >= 3 else [1], dtype=torch.float64
        )
        centre = (((counts * levels).sum(1)[: len(weights)] * weights).sum() / pixels).float()
        return (centre + factor * (levels - centre)).expand(len(counts), -1)
    low = levels.masked_fill(counts == 0, LEVELS).amin(1, keepdim=True)
    high = levels.masked_fill(counts == 0, 0).amax(1, keepdim=True)
    full = counts.new_tensor(255, dtype=torch.float32)  # A number would be times the reciprocal.
    if method == Method.STRETCH:
        mapped = (levels - low) * (full / (high - low))
    else:
        darkest = counts.gather(1, low)
        mapped = ((counts.cumsum(1) - darkest) * (full / (pixels - darkest))).round()
    return torch.where(low < high, mapped, levels)


def map_by_histogram(
    images: Chain, frame_shapes: np.ndarray, method: Method, factors: np.ndarray | float = 0.0
) -> Chain:
    """For frames of bytes in HW or HWC. ``factors`` are for ``CONTRAST``, about the mean luma."""
    channels = volumes(frame_shapes[:, 2:])
    jobs, most = _HISTOGRAM.jobs(len(channels)), int(channels.max(initial=1))
    jobs["pixels"], jobs["method"], jobs["factor"] = volumes(frame_shapes[:, :2]), method, factors
    jobs["scratch"] = 5 * LEVELS * most

    def twin(index: int, frame: torch.Tensor) -> torch.Tensor:
        count = int(channels[index])
        rows = LEVELS * torch.arange(count, dtype=torch.int32, device=frame.device)
        keys = (frame.reshape(-1, count) + rows).reshape(-1)
        counts = keys.bincount(minlength=count * LEVELS).view(count, LEVELS)
        levels = convert(_levels(method, counts, float(jobs["factor"][index])), torch.uint8)
        return levels.reshape(-1).index_select(0, keys)

    fits = most <= _MOST_CHANNELS and ((channels == most) & (jobs["pixels"] < 2**32)).all()
    kernel = _HISTOGRAM.variant(CHANNELS=most) if fits else None
    return images.then(kernel, jobs, twin, outer=images.ndim - frame_shapes.shape[1])
