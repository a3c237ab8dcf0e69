"""Operators that change how samples are described, and copy nothing."""

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._ops.image.windows import round_half_away
from torchdali._ops.structure.axes import named_axes, numbered_axes
from torchdali._ops.structure.base import Structural, relabel, with_new_axes
from torchdali._ops.structure.copying.common import copied
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.dtypes import to_torch_type, type_name
from torchdali._runtime.errors import require, require_alike
from torchdali._runtime.workspace import Workspace


def _integer_rows(batch: Batch, name: str) -> np.ndarray:
    if batch.dtype.is_floating_point:
        raise TypeError(f"{name} must have integers, but is {type_name(batch.dtype)}")
    sizes = batch.sizes
    require_alike(sizes, f"{name} has {{}} values here but {{}} in others".format)
    return batch.elements().reshape(len(batch), sizes[0]).astype(np.int64)


def _view(batch: Batch, shapes: np.ndarray, dtype: torch.dtype, workspace: Workspace) -> Batch:
    """Samples without a layout. It only copies to pack or align them for a type of another size."""
    data = batch.data
    if dtype.itemsize == data.itemsize:
        return batch.with_data(data.view(dtype)).reshape(shapes, "")
    misalignment = (data.data_ptr() | data.storage_offset() * data.itemsize) % dtype.itemsize
    if misalignment or not batch.is_packed:
        data = copied(batch, workspace).compute().data
    data = data.view(dtype) if len(data) else data.new_empty(0, dtype=dtype)
    return Batch(data, shapes, "", batch.sources)


class _Retyped(Deferred):
    def __init__(self, data: Deferred, shapes: np.ndarray, dtype: torch.dtype) -> None:
        self._data, self.shapes, self.layout, self.dtype = data, shapes, "", dtype
        self.device, self.workspace, self.sources = data.device, data.workspace, data.sources

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        compute, count = self._data.prepare(waves, allocate), len(self) // waves

        def viewed(wave: int) -> Batch:
            shapes = self.shapes[wave * count : (wave + 1) * count]
            return _view(compute(wave), shapes, self.dtype, self.workspace)

        return viewed


class Reshape(Structural, path="Reshape"):
    """Gives the same elements, in the same order, another shape or layout.

    Args:
        shape: the new shape, which may also be a second input. One extent may be negative, to
            take what the others leave.
        rel_shape: the same in multiples of the input's extents, rounded to the nearest.
        src_dims: for each new axis, the old one whose extent it takes, or -1 for an extent of 1.
            ``rel_shape`` then refers to these extents.
        layout: by default the input's, if the number of dimensions stays.
    """

    shape: Ints | DataNode | None = None
    rel_shape: Floats | DataNode | None = None
    src_dims: Ints | DataNode | None = None
    layout: str | None = None

    inputs = ("data",)
    optional_inputs = ("shape_input",)
    data_inputs = 1
    at_most_one_of = (("shape", "rel_shape"),)

    def _integers(self, call: Call, name: str) -> np.ndarray:
        if (batch := call.per_sample(name)) is None:
            return call.vectors(name, dtype=np.int64)
        return _integer_rows(batch, f"`{name}`")

    def _source_extents(self, call: Call, shapes: np.ndarray) -> np.ndarray:
        if not self.has("src_dims"):
            return shapes
        axes, rank = self._integers(call, "src_dims"), shapes.shape[1]
        require(
            (axes >= -1) & (axes < rank),
            lambda i: f"`src_dims` {axes[i].tolist()} is out of range for {rank}-D samples",
        )
        return np.take_along_axis(np.insert(shapes, rank, 1, axis=1), axes, axis=1)

    def _scaled(self, call: Call, extents: np.ndarray) -> np.ndarray:
        factors = call.vectors("rel_shape")
        require(abs(factors) < 2.0**31, lambda i: f"`rel_shape` {factors[i].tolist()} is invalid")
        count, rank = factors.shape[1], extents.shape[1]
        if self.has("src_dims") and count != rank:
            raise ValueError(f"`rel_shape` has {count} values, but `src_dims` has {rank}")
        if count == rank + 1 and (factors[:, -1] < 0).all():
            extents = np.insert(extents, rank, 1, axis=1)
        elif count > rank or not count:
            raise ValueError(
                f"`rel_shape` has {count} values for {rank}-D samples; see `src_dims` to add axes"
            )
        scaled = round_half_away(factors * extents[:, :count].astype(np.float64))
        return np.where(factors < 0, -1, scaled)

    def _requested(
        self, call: Call, data: Batch | Deferred, given: Batch | None, itemsize: int
    ) -> np.ndarray:
        """The new shapes, which may have negative extents."""
        if given is not None:
            if self.has("shape", "rel_shape"):
                raise ValueError("give the shape either as an input or as an argument, not both")
            return _integer_rows(given, "the shape")
        if self.has("shape"):
            return self._integers(call, "shape")
        if not self.has("rel_shape", "src_dims", "layout", "dtype"):
            raise ValueError("nothing is to change: give a shape or a layout")
        extents = self._source_extents(call, data.shapes)
        if self.has("rel_shape"):
            return self._scaled(call, extents)
        if itemsize == data.dtype.itemsize or not extents.shape[1]:
            return extents
        row_bytes = extents[:, -1] * data.dtype.itemsize
        require(
            row_bytes % itemsize == 0,
            lambda i: f"the {row_bytes[i]} bytes of the last axis are no multiple of {itemsize}",
        )
        return np.column_stack([extents[:, :-1], row_bytes // itemsize])

    def output_type(self, dtype: torch.dtype) -> torch.dtype:
        return dtype

    def run(
        self, call: Call, data: Batch | Deferred, given: Batch | None = None
    ) -> Batch | Deferred:
        dtype = self.output_type(data.dtype)
        shapes = requested = self._requested(call, data, given, dtype.itemsize)
        if requested is not data.shapes or dtype != data.dtype:
            nbytes = data.sizes * data.dtype.itemsize
            if (is_free := requested < 0).any():
                require(
                    is_free.sum(axis=1) <= 1,
                    lambda i: f"the shape {requested[i].tolist()} has several negative extents",
                )
                fixed = volumes(np.where(is_free, 1, requested)) * dtype.itemsize
                shapes = np.where(is_free, (nbytes // np.maximum(fixed, 1))[:, None], requested)
            # In floats, because a product of huge extents could wrap round to the right number.
            require(
                shapes.prod(axis=1, dtype=np.float64) * dtype.itemsize == nbytes,
                lambda i: (
                    f"a sample of shape {data.shapes[i].tolist()} and {nbytes[i]} bytes cannot "
                    f"have the shape {requested[i].tolist()} in {type_name(dtype)}"
                ),
            )
        kept = data.layout if shapes.shape[1] == data.ndim else ""
        layout = kept if self.layout is None else self.layout
        if dtype != data.dtype:
            if isinstance(data, Deferred):
                data = _Retyped(data, shapes, dtype)
            else:
                data = _view(data, shapes, dtype, call.workspace)
        return relabel(data, shapes, layout, call.workspace)


class Reinterpret(Reshape, path="Reinterpret"):
    """``reshape`` that can also read the same bytes as another type.

    Args:
        dtype: the new type. Without a new shape, the last axis makes up for the change of size.
    """

    dtype: DType | None = None

    def output_type(self, dtype: torch.dtype) -> torch.dtype:
        return dtype if self.dtype is None else to_torch_type(self.dtype)


class Squeeze(Structural, path="Squeeze"):
    """Removes axes of extent 1. An empty sample may lose any axis, as long as it stays empty.

    Args:
        axes, axis_names: the axes, by their indices or by their letters in the layout.
    """

    axes: Ints | DataNode | None = None
    axis_names: str | None = None

    inputs = ("data",)
    exactly_one_of = (("axes", "axis_names"),)

    def run(self, call: Call, data: Batch | Deferred) -> Batch | Deferred:
        if self.axis_names is None:
            rows = call.vectors("axes", dtype=np.int64)
            require_alike(rows, lambda *_: "`axes` must be the same for all samples")
            axes = numbered_axes(rows[0].tolist(), data.ndim)
        else:
            axes = named_axes(self.axis_names, data.layout)
        shapes = np.delete(data.shapes, axes, axis=1)
        require(
            volumes(shapes) == data.sizes,
            lambda i: f"the axes {axes} of the shape {data.shapes[i].tolist()} are not of extent 1",
        )
        layout = "".join(name for axis, name in enumerate(data.layout) if axis not in axes)
        return relabel(data, shapes, layout, call.workspace)


class ExpandDims(Structural, path="ExpandDims"):
    """Inserts axes of extent 1.

    Args:
        axes: their indices in the output.
        new_axis_names: a letter for each. Without them the output has no layout.
    """

    axes: Ints
    new_axis_names: str = ""

    inputs = ("data",)

    def check(self) -> None:
        count = len(as_tuple(self.axes))
        if len(self.new_axis_names) not in (0, count):
            raise ValueError(f"`new_axis_names` {self.new_axis_names!r} must name {count} axes")

    def run(self, call: Call, data: Batch | Deferred) -> Batch | Deferred:
        rank = data.ndim + len(as_tuple(self.axes))
        axes = numbered_axes(as_tuple(self.axes), rank)
        shapes = np.ones((len(data), rank), np.int64)
        shapes[:, [axis for axis in range(rank) if axis not in axes]] = data.shapes
        layout = with_new_axes(data.layout, data.ndim, axes, self.new_axis_names)
        return relabel(data, shapes, layout, call.workspace)
