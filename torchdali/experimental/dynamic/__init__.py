"""DALI's dynamic mode: call operators on tensors and batches, without a pipeline.

Calls run when a result is needed, so they fuse as they do in a pipeline.
"""

from typing import TYPE_CHECKING, Any

from torchdali._dynamic.constructors import as_batch, as_tensor, batch, tensor
from torchdali._dynamic.context import EvalContext, ThreadPool
from torchdali._dynamic.devices import Device, DeviceLike, device
from torchdali._dynamic.dtypes import TYPES as _TYPES
from torchdali._dynamic.dtypes import DType, dtype, type_id
from torchdali._dynamic.external import ExternalSource
from torchdali._dynamic.imread import imread
from torchdali._dynamic.settings import EvalMode, get_num_threads, set_num_threads
from torchdali._dynamic.streams import (
    Stream,
    get_current_stream,
    get_default_stream,
    set_current_stream,
    set_default_stream,
    stream,
)
from torchdali._dynamic.tensors import Batch, Tensor
from torchdali.experimental.dynamic import capture, checkpoint, math, pytorch, random
from torchdali.experimental.dynamic._exports import export_operators as _export

__all__ = [
    "Batch",
    "DType",
    "Device",
    "DeviceLike",
    "EvalContext",
    "EvalMode",
    "ExternalSource",
    "Stream",
    "Tensor",
    "ThreadPool",
    "as_batch",
    "as_tensor",
    "batch",
    "capture",
    "checkpoint",
    "device",
    "dtype",
    "get_current_stream",
    "get_default_stream",
    "get_num_threads",
    "imread",
    "math",
    "pytorch",
    "random",
    "set_current_stream",
    "set_default_stream",
    "set_num_threads",
    "stream",
    "tensor",
    "type_id",
]


if TYPE_CHECKING:  # Type checkers do not see the types and operators that are added below.

    def __getattr__(name: str) -> Any: ...


globals().update(_TYPES)
_export(__name__)
