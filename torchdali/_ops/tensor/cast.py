"""Changing the element type or the device."""

import torch

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._image.view import ImageView
from torchdali._kernels import host
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.base import Structural
from torchdali._ops.tensor import expression
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType

# As data, such as a filter for each sample, their members are plain int32 numbers.
_ENUMERATIONS = DALIDataType.IMAGE_TYPE, DALIDataType.DATA_TYPE, DALIDataType.INTERP_TYPE
_ON_HOST = host.HostKernel("cast.c", "cast_values")


def element_type(dtype: DType) -> torch.dtype:
    return torch.int32 if dtype in _ENUMERATIONS else to_torch_type(dtype)


def _cast(call: Call, batch: Batch | Deferred, dtype: torch.dtype) -> Batch | Deferred:
    if isinstance(batch, ImageView) and dtype in (torch.float16, torch.float32):
        view = batch.copy()
        view.cast_to_float(dtype)
        return view
    if batch.dtype == dtype:
        return batch
    if dtype in host.TYPES and host.suits(batch):
        jobs = _ON_HOST.jobs(len(batch))
        jobs["size"] = batch.sizes
        return _ON_HOST.apply(Chain.of(batch, call.workspace), jobs, batch.shapes, dtype)
    copy = expression.copying(batch.dtype, dtype)
    return expression.apply(copy, [batch], batch.shapes, batch.layout, call.device, call.workspace)


class Cast(Structural, path="Cast"):
    """Converts to another type. Unlike torch, it rounds half away from zero, and saturates."""

    dtype: DType

    def run(self, call: Call, batch: Batch | Deferred) -> Batch | Deferred:
        return _cast(call, batch, element_type(self.dtype))


class CastLike(Operator, path="CastLike"):
    """Converts the first input to the type of the second, as ``cast`` does."""

    inputs = ("input", "like")
    data_inputs = 1
    samplewise = True

    def extends(self, position: int) -> bool:
        return True

    def run(self, call: Call, batch: Batch | Deferred, like: Batch | Deferred) -> Batch | Deferred:
        return _cast(call, batch, like.dtype)


class Transfer(Operator, path="_Transfer"):
    """``DataNode.gpu`` and ``DataNode.cpu``."""

    moves_inputs = False
    samplewise = True

    def title(self) -> str:
        return f".{self.device}()"

    def run(self, call: Call, batch: Batch) -> Batch:
        return batch.to(call.device)
