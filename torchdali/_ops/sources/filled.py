"""Tensors filled with one value, or with a smaller tensor."""

from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._kernels.broadcasting import with_rank
from torchdali._ops.structure.base import relabel
from torchdali._ops.structure.copying.common import bits
from torchdali._ops.tensor import expression
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require


def requested_shapes(call: Call) -> np.ndarray:
    """The argument ``shape`` for each sample. Without it samples are scalars."""
    if not call.operator.has("shape"):
        return np.empty((call.batch_size, 0), np.int64)
    shapes = call.vectors("shape", dtype=np.int64)
    require(shapes >= 0, lambda i: f"`shape` is negative: {shapes[i].tolist()}")
    require(
        shapes.prod(axis=1, dtype=np.float64) < 2**48,
        lambda i: f"`shape` is too large: {shapes[i].tolist()}",
    )
    return shapes


def _all(call: Call, value: int, shapes: np.ndarray, layout: str, dtype: torch.dtype) -> Batch:
    data = torch.empty(int(volumes(shapes).sum()), dtype=dtype, device=call.device)
    # Not every version of torch can fill the wide unsigned types.
    (data if dtype.is_floating_point else bits(data)).fill_(value)
    return Batch(data, shapes, layout)


def _spread(
    call: Call, fill: Batch, shapes: np.ndarray, layout: str, dtype: torch.dtype
) -> Batch | Deferred:
    rank = max(fill.ndim, shapes.shape[1])
    given = with_rank(fill.shapes, rank)
    require(
        (given == 1) | (given == with_rank(shapes, rank)),
        lambda i: (
            f"a fill value of shape {fill.shapes[i].tolist()} does not broadcast to the shape "
            f"{shapes[i].tolist()}"
        ),
    )
    operand = fill.reshape(given[:, rank - shapes.shape[1] :], "")
    copy = expression.copying(fill.dtype, dtype)
    filled = expression.apply(copy, [operand], shapes, "", call.device, call.workspace)
    return relabel(filled, shapes, layout, call.workspace)


class Zeros(Operator, path="Zeros"):
    """Zeros of that ``shape``, ``dtype`` and ``layout``; by default an int32 scalar."""

    shape: Ints | DataNode | None = None
    dtype: DType = DALIDataType.INT32
    layout: str = ""

    inputs = ()
    samplewise = True
    value: ClassVar[int] = 0

    def run(self, call: Call) -> Batch:
        shapes = requested_shapes(call)
        return _all(call, self.value, shapes, self.layout, to_torch_type(self.dtype))


class Ones(Zeros, path="Ones"):
    """Ones of that ``shape``, ``dtype`` and ``layout``; by default an int32 scalar."""

    value = 1


class ZerosLike(Operator, path="ZerosLike"):
    """Zeros with the input's shape and layout, and with its type unless ``dtype`` is given."""

    dtype: DType | None = None

    inputs = ("data_like",)
    moves_inputs = False
    reads_structure_only = True
    samplewise = True
    value: ClassVar[int] = 0

    def run(self, call: Call, like: Batch | Deferred) -> Batch:
        dtype = like.dtype if self.dtype is None else to_torch_type(self.dtype)
        return _all(call, self.value, like.shapes, like.layout, dtype)


class OnesLike(ZerosLike, path="OnesLike"):
    """Ones with the input's shape and layout, and with its type unless ``dtype`` is given."""

    value = 1


class Full(Operator, path="Full"):
    """The input, broadcast to ``shape``. By default the result is a scalar."""

    shape: Ints | DataNode | None = None
    layout: str = ""

    inputs = ("fill_value",)
    generates = True
    samplewise = True

    def run(self, call: Call, fill: Batch) -> Batch | Deferred:
        return _spread(call, fill, requested_shapes(call), self.layout, fill.dtype)


class FullLike(Operator, path="FullLike"):
    """The second input, broadcast to the shape of the first, and with its type and layout."""

    inputs = ("data_like", "fill_value")
    moves_inputs = False
    reads_structure_only = True
    samplewise = True

    def run(self, call: Call, like: Batch | Deferred, fill: Batch) -> Batch | Deferred:
        return _spread(call, fill.to(call.device), like.shapes, like.layout, like.dtype)
