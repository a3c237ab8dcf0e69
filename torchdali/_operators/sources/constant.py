"""Constants as graph nodes."""

from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._core.dtypes import convert, to_torch_type
from torchdali._core.interop import as_tensor
from torchdali._graph.arguments import DType, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.operator import Operator

_NARROW_INTEGERS = {torch.int64: torch.int32, torch.uint64: torch.uint32}


def _default_type(value: Any, given: torch.dtype) -> torch.dtype:
    """DALI narrows 64-bit numbers, except the integers of torch tensors."""
    if given == torch.float64:
        return torch.float32
    return given if isinstance(value, torch.Tensor) else _NARROW_INTEGERS.get(given, given)


class Constant(Operator, path="_Constant"):
    """The same value for every sample."""

    value: Any
    dtype: DType | None = None
    shape: Ints | None = None
    layout: str = ""

    inputs: ClassVar[tuple[str, ...]] = ()
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return "types.Constant"

    def check(self) -> None:
        value, dtype = self.value, self.dtype
        if isinstance(value, ScalarConstant):
            dtype = value.dtype if dtype is None else dtype
            value = value.value
        given = as_tensor(value).cpu()
        wanted = _default_type(value, given.dtype) if dtype is None else dtype
        tensor = convert(given, to_torch_type(wanted))
        is_narrowed = dtype is None and given.dtype in _NARROW_INTEGERS
        if is_narrowed and (tensor.numpy() != given.numpy()).any():
            raise ValueError("the value does not fit 32 bits; give it a wider `dtype`")
        if self.shape is not None:
            shape = as_tuple(self.shape)
            if tensor.numel() not in (1, np.prod(shape)):
                raise ValueError(f"{tensor.numel()} values do not fill the shape {shape}")
            tensor = (
                tensor.reshape(()).expand(shape) if tensor.numel() == 1 else tensor.reshape(shape)
            )
        # A copy, so that later changes to the user's array do not reach the graph.
        self.value = tensor.clone()

    def run(self, call: Call) -> Batch:
        stack = self.value.expand(call.batch_size, *self.value.shape).clone()
        return Batch.from_dense(stack, self.layout).to(call.device)
