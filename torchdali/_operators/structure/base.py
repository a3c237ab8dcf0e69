"""What the structural operators share."""

from typing import ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._core.deferred import Deferred
from torchdali._core.errors import require
from torchdali._graph.operator import Operator
from torchdali._kernels.sampling_plan import spatial_axes
from torchdali._kernels.structure.fills import Fill, bits_of
from torchdali._operators.image.view import ImageView


class Structural(Operator):
    """An operator on samples of any rank, which need not compute its first input."""

    extends_deferred: ClassVar[bool] = True
    samplewise: ClassVar[bool] = True


def axis_index(axis: int, rank: int, name: str = "axis") -> int:
    """``axis`` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"`{name}` {axis} is out of range: there are {rank} axes")
    return axis % rank


def with_new_axes(layout: str, rank: int, axes: list[int], names: str) -> str:
    """The layout of ``rank`` axes after ``names`` are inserted, to end up at ``axes``."""
    if not names:
        return "" if axes else layout
    if len(layout) != rank:
        raise ValueError(f"new axes can only be named {names!r} if the input has a layout")
    letters = list(layout)
    for axis, name in sorted(zip(axes, names, strict=True)):
        letters.insert(axis, name)
    return "".join(letters)


def channel_fill(
    values: np.ndarray, name: str, shapes: np.ndarray, layout: str, dtype: torch.dtype
) -> Fill:
    """From rows of one value, of one for each channel, or of none, which means 0."""
    count = values.shape[1]
    if count <= 1:
        return Fill(bits_of(values if count else np.zeros((1, 1)), dtype))
    if (axis := layout.find("C")) < 0:
        raise ValueError(f"`{name}` has {count} values, but the layout {layout!r} has no axis C")
    require(
        shapes[:, axis] == count,
        lambda i: f"`{name}` has {count} values for {shapes[i, axis]} channels",
    )
    return Fill(bits_of(values, dtype), axis)


def fused_crop(data: Batch | Deferred, start: np.ndarray, size: np.ndarray) -> ImageView | None:
    """A window within pending images as a step of their plan, so that less of them is decoded."""
    if not isinstance(data, ImageView) or data.result is not None or not size.all():
        return None
    spatial = spatial_axes(data.layout)
    others = [axis for axis in range(data.ndim) if axis not in spatial]
    if (size[:, others] != data.shapes[:, others]).any():
        return None
    view = data.copy()
    view.crop(start[:, spatial], size[:, spatial])
    return view
