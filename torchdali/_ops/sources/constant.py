"""Constants as graph nodes, and the batches that a function in debug mode passes to operators."""

from typing import Any

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.operator import Operator
from torchdali._ops.tensor.cast import element_type
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import convert
from torchdali._runtime.interop import as_tensor

_NARROW_INTEGERS = {torch.int64: torch.int32, torch.uint64: torch.uint32}


def _default_type(value: Any, given: torch.dtype) -> torch.dtype:
    """DALI narrows 64-bit numbers, except the integers of torch tensors."""
    if given == torch.float64:
        return torch.float32
    return given if isinstance(value, torch.Tensor) else _NARROW_INTEGERS.get(given, given)


class _Repeated(Operator):
    shape: Ints | None = None
    dtype: DType | None = None
    layout: str = ""

    inputs = ()
    samplewise = True

    def _set(self, tensor: torch.Tensor) -> None:
        shape = tensor.shape if self.shape is None else as_tuple(self.shape)
        if min(shape, default=0) < 0 or tensor.numel() not in (1, np.prod(shape)):
            raise ValueError(f"{tensor.numel()} values do not fill the shape {shape}")
        tensor = tensor.reshape(()).expand(shape) if tensor.numel() == 1 else tensor.reshape(shape)
        # A copy, so that later changes to the user's array do not reach the graph.
        self.value = tensor.to(tensor.device if tensor.is_cuda else "cpu", copy=True)

    def run(self, call: Call) -> Batch:
        one = Batch.from_dense(self.value[None], self.layout).to(call.device)
        stack = one.data.expand(call.batch_size, -1).clone(memory_format=torch.contiguous_format)
        return Batch(stack.view(-1), one.shapes.repeat(call.batch_size, axis=0), self.layout)


class Constant(_Repeated, path="_Constant"):
    """The same value for every sample."""

    value: Any

    known_as = "types.Constant"

    def check(self) -> None:
        value, dtype = self.value, self.dtype
        if isinstance(value, ScalarConstant):
            dtype = value.dtype if dtype is None else dtype
            value = value.value
        given = as_tensor(value).cpu()
        wanted = _default_type(value, given.dtype) if dtype is None else dtype
        tensor = convert(given, element_type(wanted))
        is_narrowed = dtype is None and given.dtype in _NARROW_INTEGERS
        if is_narrowed and (tensor.numpy() != given.numpy()).any():
            raise ValueError("the value does not fit 32 bits; give it a wider `dtype`")
        self._set(tensor)


class ListedConstant(_Repeated, path="Constant"):
    """The same tensor for every sample. ``types.Constant`` also takes arrays.

    Args:
        fdata, idata: the elements, as floats or as integers. One element fills any ``shape``.
        shape: by default the result is 1-D.
        dtype: by default float32 for ``fdata`` and int32 for ``idata``. Values saturate.
    """

    fdata: Floats | None = None
    idata: Ints | None = None

    exactly_one_of = (("fdata", "idata"),)

    def check(self) -> None:
        if self.has("fdata"):
            given, dtype = np.array(as_tuple(self.fdata), np.float64), torch.float32
        else:
            given, dtype = np.array(as_tuple(self.idata), np.int64), torch.int32
        dtype = dtype if self.dtype is None else element_type(self.dtype)
        self._set(convert(torch.from_numpy(given), dtype))


class Given(Operator, path="_Given"):
    """``batch`` is in a list, or it would count as an argument with a value for each sample."""

    batch: Any

    inputs = ()
    known_as = "the given batch"

    def run(self, call: Call) -> Batch:
        (batch,) = self.batch
        if len(batch) != call.batch_size:
            raise ValueError(f"it has {len(batch)} samples, but the pipeline {call.batch_size}")
        return batch.to(call.device)
