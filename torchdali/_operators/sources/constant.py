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

_DEFAULT_TYPES = {torch.float64: torch.float32, torch.int64: torch.int32}


class Constant(Operator, path="_Constant"):
    """The same value for every sample. Without ``dtype``, 64-bit values become 32-bit ones."""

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
        wanted = _DEFAULT_TYPES.get(given.dtype, given.dtype) if dtype is None else dtype
        tensor = convert(given, to_torch_type(wanted))
        if dtype is None and given.dtype == torch.int64 and (tensor != given).any():
            raise ValueError("the value does not fit int32; give it a wider `dtype`")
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
