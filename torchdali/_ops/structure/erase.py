"""Filling boxes within tensors."""

import numpy as np

from torchdali._graph.arguments import Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.axes import named_axes, numbered_axes, ragged
from torchdali._ops.structure.base import Structural, assumed_layout, channel_fill
from torchdali._ops.structure.copying.fills import copy_erased
from torchdali._runtime.batch import Batch, owners_of
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require, require_each


class Erase(Structural, path="Erase"):
    """Fills any number of boxes in each sample. Both ends of a box are rounded down.

    Args:
        anchor, shape: the first corner and the size of each box, one box after the other.
        axis_names, axes: the axes that they refer to; by default all but C, in their order.
            Samples without a layout are taken to be HW, HWC, DHWC or FDHWC.
        normalized_anchor, normalized_shape: whether they are fractions of the sample.
        normalized: sets both.
        centered_anchor: whether an anchor is the middle of its box.
        fill_value: one value, or one for each channel.
    """

    anchor: Floats | DataNode = ()
    shape: Floats | DataNode = ()
    axes: Ints | None = None
    axis_names: str | None = None
    normalized: bool = False
    normalized_anchor: bool = False
    normalized_shape: bool = False
    centered_anchor: bool = False
    fill_value: Floats | DataNode = 0.0

    at_most_one_of = (("normalized", "normalized_anchor"), ("normalized", "normalized_shape"))

    def _axes(self, layout: str, rank: int) -> list[int]:
        if self.axis_names:
            return named_axes(self.axis_names, layout)
        axes = numbered_axes(as_tuple(self.axes), rank) if self.has("axes") else []
        if axes := axes or [axis for axis in range(rank) if layout[axis : axis + 1] != "C"]:
            return axes
        raise ValueError("the samples have no axis to erase along; see `axes`")

    def _boxes(
        self, call: Call, shapes: np.ndarray, axes: list[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many each sample has, and the start and size of each, cut to its sample."""
        size, lengths = ragged(call, "shape", np.float32)
        anchor, given = np.zeros_like(size), lengths
        if as_tuple(self.anchor):
            anchor, given = ragged(call, "anchor", np.float32)
        require(
            (given == lengths) & (lengths % len(axes) == 0),
            lambda i: (
                f"`anchor` and `shape` need {len(axes)} values for each box, "
                f"but have {given[i]} and {lengths[i]}"
            ),
        )
        counts = lengths // len(axes)
        whole = shapes.repeat(counts, axis=0)
        extent = whole[:, axes]
        anchor, size = anchor.reshape(extent.shape), size.reshape(extent.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            if self.normalized or self.normalized_anchor:
                anchor = anchor * extent.astype(np.float32)
            if self.normalized or self.normalized_shape:
                size = size * extent.astype(np.float32)
            if self.centered_anchor:
                anchor = anchor - size / 2
            end = anchor + size
        reason = "`anchor` or `shape` has a value that is not a number"
        require_each(~np.isnan(end), owners_of(counts), lambda i: reason)
        first = np.minimum(np.maximum(anchor, 0), extent).astype(np.int64)
        start = np.zeros_like(whole)
        start[:, axes] = first
        whole[:, axes] = np.minimum(np.maximum(end, first), extent).astype(np.int64) - first
        return counts, start, whole

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        layout = assumed_layout(data)
        boxes = self._boxes(call, data.shapes, self._axes(layout, data.ndim))
        values = call.vectors("fill_value")[: None if "fill_value" in call.arguments else 1]
        fill = channel_fill(values, "fill_value", data.shapes, layout, data.dtype)
        return copy_erased(Chain.of(data, call.workspace), *boxes, fill)
