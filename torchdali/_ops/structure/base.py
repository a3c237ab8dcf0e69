"""What the structural operators share."""

import numpy as np
import torch

from torchdali._graph.operator import Operator
from torchdali._image.sampler.sampling_plan import spatial_axes
from torchdali._image.view import ImageView
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.copying.fills import Fill, bits_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import Workspace


class Structural(Operator):
    """An operator on samples of any rank, which need not compute its first input."""

    extends_deferred = True
    samplewise = True


def relabel(
    data: Batch | Deferred, shapes: np.ndarray, layout: str, workspace: Workspace
) -> Batch | Deferred:
    """The same elements in the same order. It neither computes nor copies them."""
    if layout and len(layout) != shapes.shape[1]:
        raise ValueError(f"the layout {layout!r} does not fit {shapes.shape[1]}-D samples")
    if isinstance(data, Batch):
        return data.reshape(shapes, layout)
    if layout == data.layout and np.array_equal(shapes, data.shapes):
        return data  # Pending images stay open to further steps of their plan.
    return Chain.of(data, workspace).reshape(shapes, layout)


def assumed_layout(data: Batch | Deferred) -> str:
    """What axis names refer to, also in samples without a layout."""
    return data.layout or {2: "HW", 3: "HWC", 4: "DHWC", 5: "FDHWC"}.get(data.ndim, "")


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
        (shapes[:, axis] == count) | (shapes[:, axis] == 0),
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
