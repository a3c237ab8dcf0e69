"""Cutting windows out of tensors, and padding tensors."""

from typing import ClassVar, Literal

import numpy as np

from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._ops.image.windows import BORDER_SYNONYMS, OutOfBounds, SliceWindow
from torchdali._ops.structure.axes import Axes, named_axes, ragged
from torchdali._ops.structure.base import Structural, assumed_layout, channel_fill, fused_crop
from torchdali._ops.structure.copying.common import truncate_to
from torchdali._ops.structure.copying.fills import Fill, bits_of
from torchdali._ops.structure.copying.window import Border, copy_inside, copy_window
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.errors import require


class Slice(SliceWindow, Structural, path="Slice"):
    """Cuts a window, given by two more inputs, its anchor and shape, or by name.

    Coordinates are in (x, y) order by default. The start and the end are rounded, not the length.

    Args:
        axis_names, axes: the axes that the coordinates refer to. An empty list means all.
        start, end, shape: in elements. They do not count from the end if they are negative.
        rel_start, rel_end, rel_shape: in fractions of the sample.
        normalized_anchor, normalized_shape: whether float inputs are fractions.
        out_of_bounds_policy: what to do when the window reaches outside the sample.
        fill_values: what "pad" and "constant" write: one value, or one for each channel.
        dtype: the output type. Unlike ``cast``, it drops fractions instead of rounding.
    """

    out_of_bounds_policy: Literal[OutOfBounds, "edge"] = "error"
    fill_values: Floats = 0.0
    dtype: DType | None = None

    inputs = ("data",)
    data_inputs = 1
    former_arguments: ClassVar[dict[str, str | None]] = {"output_dtype": "dtype"}
    ignored_arguments = ("image_type",)

    def run(self, call: Call, data: Batch | Deferred, *inputs: Batch) -> Deferred:
        if not inputs and not self.has(*self._STARTS, *self._ENDS):
            raise ValueError("give an anchor and a shape as inputs, or a start, an end or a shape")
        extents, layout = data.shapes, assumed_layout(data)
        start, size = self.slice_windows(call, extents, layout, inputs)
        policy = BORDER_SYNONYMS.get(self.out_of_bounds_policy, self.out_of_bounds_policy)
        if policy == "trim_to_shape":
            end = np.minimum(np.maximum(start + size, 0), extents)
            start = np.minimum(np.maximum(start, 0), extents)
            size = end - start
        inside = (start >= 0) & (start + size <= extents)
        if policy == "error":
            require(
                inside,
                lambda i: (
                    f"the slice of shape {size[i].tolist()} at {start[i].tolist()} is out of "
                    f"bounds for the shape {extents[i].tolist()}; see `out_of_bounds_policy`"
                ),
            )
        dtype = data.dtype if self.dtype is None else to_torch_type(self.dtype)
        border: Border = policy
        if policy == "constant":
            values = np.array(self.fill_values, np.float32).reshape(1, -1)
            border = channel_fill(values, "fill_values", size, layout, dtype)
        chain = Chain.of(data, call.workspace)
        if not inside.all():
            # Converting comes first, because only the new type may be able to hold the fill.
            chain = copy_window(truncate_to(chain, dtype), start, size, border)
        elif (view := fused_crop(data, start, size)) is None:
            chain = truncate_to(copy_inside(chain, start, size), dtype)
        elif dtype == data.dtype:
            return view
        else:
            chain = truncate_to(Chain.of(view, call.workspace), dtype)
        return chain.reshape(size, data.layout)


class Pad(Structural, path="Pad"):
    """Extends samples at their ends, by default to the largest extents in the batch.

    Args:
        axes, axis_names: the axes to extend; by default all.
        shape: the least extent of each of them, or -1 for the largest in the batch.
        align: each extent is then rounded up to a multiple of this.
        fill_value: what the new elements get.
    """

    axes: Ints | DataNode | None = None
    axis_names: str | None = None
    shape: Ints | DataNode | None = None
    align: Ints | DataNode | None = None
    fill_value: float | DataNode = 0.0

    at_most_one_of = (("axes", "axis_names"),)
    uses_batch_maxima = True

    def _is_given(self, name: str) -> bool:
        return self.has(name) and len(as_tuple(getattr(self, name))) > 0

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        if self.has("axes"):
            axes = Axes(*ragged(call, "axes", np.int64), data.ndim)
        else:
            listed = named_axes(self.axis_names or "", assumed_layout(data))
            axes = Axes.of_all_samples(listed, len(data), data.ndim)
        extents, places = data.shapes, axes.places
        wanted = call.batch_maxima(extents).take(places)
        if self._is_given("shape"):
            least = axes.of_argument(call, "shape", np.int64)
            wanted = np.where(least > 0, np.maximum(least, extents.take(places)), wanted)
        if self._is_given("align"):
            align = axes.of_argument(call, "align", np.int64)
            axes.require(
                align > 0, lambda mine: f"`align` must be positive, but is {align[mine].tolist()}"
            )
            wanted = wanted + -wanted % align
        shapes = extents.copy()
        shapes.put(places, wanted)
        chain = Chain.of(data, call.workspace)
        if np.array_equal(shapes, extents):
            return chain
        values = call.vectors("fill_value", 1)[: None if "fill_value" in call.arguments else 1]
        chain = copy_window(chain, np.zeros_like(shapes), shapes, Fill(bits_of(values, data.dtype)))
        return chain.reshape(shapes, data.layout)
