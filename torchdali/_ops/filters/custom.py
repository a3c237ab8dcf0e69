"""Filters that the user supplies."""

from typing import Annotated

import numpy as np
import torch

from torchdali._graph.arguments import DType, Ints, in_any_case
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, as_sequences
from torchdali._graph.node import DataNode
from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.filters.base import Grid, anchors_in, grid_of, with_eager_layout
from torchdali._ops.filters.filter_kernel import correlate
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert
from torchdali._runtime.errors import require

_BORDERS = {
    **dict.fromkeys(("reflect_101", "reflect101", "101"), Border.REFLECT_101),
    **dict.fromkeys(("reflect_1001", "reflect1001", "1001", "reflect"), Border.REFLECT_1001),
    **dict.fromkeys(("constant", "const", "fill", "pad"), Border.CONSTANT),
    "wrap": Border.WRAP,
    **dict.fromkeys(("clamp", "edge"), Border.CLAMP),
}


class Filter(ChainOperator, path="Filter", aliases=("experimental.Filter",)):
    """Correlates images or volumes with ``filter``, which is not flipped. Sums are float32.

    The filter has an axis for each axis of the data but F and C. It and ``fill_value``, the number
    that a constant border holds, may be on either device, and may be marked by ``fn.per_frame``.
    A still image with a filter for each frame becomes a sequence.

    Args:
        anchor: the filter's element that lies on the pixel, in the order of its axes; -1 means
            ``extent // 2``.
        border: what lies beyond ``abcd``: ``"reflect_101"`` (cba), ``"reflect_1001"`` (dcb),
            ``"wrap"`` (abc), ``"clamp"`` (ddd) or ``"constant"``.
        mode: ``"same"`` keeps the size. ``"valid"`` keeps the places where the whole filter lies
            on the image, so that the anchor and the border do not matter.
        dtype: of the result; by default the input's.
    """

    anchor: Ints | DataNode = -1
    border: Annotated[str, in_any_case(*_BORDERS)] = "reflect_101"
    mode: Annotated[str, in_any_case("same", "valid")] = "same"
    dtype: DType | None = None

    inputs = ("data", "filter")
    optional_inputs = ("fill_value",)
    data_inputs = 1

    def run(
        self, call: Call, data: Batch | Deferred, filters: Batch, fills: Batch | None = None
    ) -> Chain:
        has_layout = bool(data.layout)
        for name, batch in (("filter", filters), ("fill_value", fills)):
            if batch is None:
                continue
            if len(batch) != len(data):
                raise ValueError(f"`{name}` has {len(batch)} samples, but the batch {len(data)}")
            data = as_sequences(data, batch)
        if data.layout.startswith("CF"):
            raise ValueError(
                f"the frames must be the first axis, but the layout is {data.layout!r}"
            )
        images = self.chain(call, data)
        if filters.ndim == 2:
            images = with_eager_layout(call, images)
        result = self._filtered(call, images, filters, fills)
        return result if has_layout else result.reshape(result.shapes, "")

    def _filtered(self, call: Call, images: Chain, filters: Batch, fills: Batch | None) -> Chain:
        dtype, border = number_type(images.dtype, self.dtype), _BORDERS[self.border.lower()]
        with grid_of(call, images) as (frames, grid):
            taps, filters = filters.shapes[:, -grid.rank :], _filters_of(frames, grid, filters)
            anchors = anchors_in(frames, filters.shapes, grid.rank, "filter")
            if self.mode.lower() == "valid":
                shapes = _inner_shapes(images, frames, grid, taps)
                return correlate(images, grid, filters, 0 * anchors, dtype, inner_shapes=shapes)
            if fills is not None:
                fills = _fills_of(frames, fills, images.dtype)
            return correlate(images, grid, filters, anchors, dtype, border, fills)


def _filters_of(frames: Frames, grid: Grid, filters: Batch) -> Batch:
    if filters.device.type != "cpu":
        filters = filters.to(frames.device)
    elif not filters.is_packed and len(filters.data) > 4 * filters.sizes.sum():
        filters = filters.packed()  # All of its memory goes to the GPU.
    filters = frames.spread(filters.with_data(filters.data.float()), "filter")
    if filters.ndim != grid.rank:
        raise ValueError(
            f"the data has {grid.rank} spatial axes, but the filter {filters.ndim}; "
            "only a layout can mark channels, and fn.per_frame a filter for each frame"
        )
    require(filters.shapes > 0, lambda i: "the filter is empty")
    return filters


def _fills_of(frames: Frames, fills: Batch, dtype: torch.dtype) -> Batch:
    fills = fills.with_data(convert(fills.data, dtype)).to(frames.device)
    fills = frames.spread(fills, "fill_value")
    sizes = fills.sizes
    require(sizes == 1, lambda i: f"`fill_value` must be one number, but has {sizes[i]}")
    return fills


def _inner_shapes(images: Chain, frames: Frames, grid: Grid, taps: np.ndarray) -> np.ndarray:
    """``taps`` has a row for each sample."""
    extents, each = grid.extents[:, grid.axes], taps[frames.owners]
    require(
        each <= extents,
        lambda i: (
            f"in the mode 'valid' the filter {each[i].tolist()} "
            f"must fit into the image {extents[i].tolist()}"
        ),
    )
    shapes, spatial = images.shapes.copy(), slice(grid.outer, grid.outer + grid.rank)
    shapes[:, spatial] = np.maximum(shapes[:, spatial] - taps + 1, 0)
    return shapes
