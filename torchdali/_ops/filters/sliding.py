"""What the kernels with sliding windows share; see sliding.cuh."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto

import torch

from torchdali._kernels.borders import Border, brought_inside


class Fold(Enum):
    """How the values in a window become one."""

    WEIGHTED_SUM = auto()
    # Rounds each product, and takes the innermost axis first. It is slower, and DALI's to the bit.
    UNFUSED_SUM = auto()
    LEAST = auto()
    GREATEST = auto()


def padded(
    frame: torch.Tensor, axis: int, taps: int, anchor: int, border: Border, fill: float = 0
) -> torch.Tensor:
    """The frame with all that windows of ``taps`` values read along an axis."""
    if taps == 1:
        return frame
    extent = frame.shape[axis]

    def margin(start: int, end: int) -> torch.Tensor:
        if border is Border.CONSTANT:
            shape = *frame.shape[:axis], end - start, *frame.shape[axis + 1 :]
            return frame.new_full(shape, fill)
        indices = torch.arange(start, end, device=frame.device)
        return frame.index_select(axis, brought_inside(indices, extent, border))

    return torch.cat([margin(-anchor, 0), frame, margin(extent, extent + taps - 1 - anchor)], axis)


def weighted_sum(shifted: Iterable[torch.Tensor], weights: Sequence[float]) -> torch.Tensor:
    """Of views of a frame, one for each place in the window."""
    views = iter(shifted)
    result = next(views) * weights[0]
    for view, weight in zip(views, weights[1:], strict=True):
        result.add_(view, alpha=weight)
    return result
