"""Medians of rectangular windows."""

import numpy as np
import torch

from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.filters.base import Grid
from torchdali._ops.filters.sliding import padded

_KERNEL = Kernel("median.cu", (Entry("median", 8192),))
# Up to this area, exchanging whole images is faster than a selection for each pixel.
_LARGEST_EXCHANGED = 121


def medians(images: Chain, grid: Grid, taps: np.ndarray) -> Chain:
    """``taps`` has the odd height and width of each frame's window."""
    jobs = _KERNEL.jobs(len(taps))
    _, jobs["height"], jobs["width"], jobs["channels"] = grid.extents.T
    jobs["taps"] = taps

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        (_, height, width, _), (rows, columns) = grid.extents[index], jobs["taps"][index].tolist()
        keys = _keys(frame).reshape(height, width, -1)
        for axis, count in enumerate((rows, columns)):
            keys = padded(keys, axis, count, count // 2, Border.CLAMP)
        if rows * columns <= _LARGEST_EXCHANGED:
            views = [keys[y : y + height, x : x + width] for y, x in np.ndindex(rows, columns)]
            found = _middle(views)
        else:
            lines, rank = keys.unfold(0, rows, 1).unfold(1, columns, 1), rows * columns // 2 + 1
            found = torch.stack([line.flatten(2).kthvalue(rank).values for line in lines])
        return _flipped(found).view(torch.float32) if frame.is_floating_point() else found

    return images.then(_KERNEL, jobs, reference, outer=grid.outer)


def _keys(frame: torch.Tensor) -> torch.Tensor:
    """Integers in the order of the values, in which even a NaN has its place."""
    if frame.is_floating_point():
        return _flipped(frame.float().view(torch.int32))
    return frame.int() if frame.dtype == torch.uint16 else frame


def _flipped(bits: torch.Tensor) -> torch.Tensor:
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def _middle(values: list[torch.Tensor]) -> torch.Tensor:
    """Of more than half the values, neither the least nor the greatest can be the median."""
    kept, waiting = values[: len(values) // 2 + 2], values[len(values) // 2 + 2 :]
    while len(kept) > 1:
        least, greatest = kept[0].minimum(kept[1]), kept[0].maximum(kept[1])
        others, kept = kept[2:], [waiting.pop()] if waiting else []
        for value in others:
            kept.append(value.maximum(least).minimum(greatest))
            least, greatest = least.minimum(value), greatest.maximum(value)
    return kept[0]
