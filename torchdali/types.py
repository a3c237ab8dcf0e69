"""Element types, filters, colour spaces, layouts and constants."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali._engine.dali_members import PipelineAPIType as PipelineAPIType
from torchdali._engine.dali_members import raw_cuda_stream as _raw_cuda_stream  # noqa: F401
from torchdali._engine.pipeline import CPU_ONLY_DEVICE_ID as CPU_ONLY_DEVICE_ID
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import constant_node as _constant_node
from torchdali._ops.sources.callbacks import BatchInfo as BatchInfo
from torchdali._ops.sources.callbacks import SampleInfo as SampleInfo
from torchdali._runtime.dtypes import to_dali_type as to_dali_type
from torchdali._runtime.dtypes import to_numpy_type as to_numpy_type
from torchdali._runtime.enums import DALIDataType, DALIImageType, DALIInterpType

NO_TYPE = DALIDataType.NO_TYPE
UINT8 = DALIDataType.UINT8
UINT16 = DALIDataType.UINT16
UINT32 = DALIDataType.UINT32
UINT64 = DALIDataType.UINT64
INT8 = DALIDataType.INT8
INT16 = DALIDataType.INT16
INT32 = DALIDataType.INT32
INT64 = DALIDataType.INT64
FLOAT16 = DALIDataType.FLOAT16
FLOAT = DALIDataType.FLOAT
FLOAT64 = DALIDataType.FLOAT64
BOOL = DALIDataType.BOOL
STRING = DALIDataType.STRING
FEATURE = DALIDataType.FEATURE
IMAGE_TYPE = DALIDataType.IMAGE_TYPE
DATA_TYPE = DALIDataType.DATA_TYPE
INTERP_TYPE = DALIDataType.INTERP_TYPE
TENSOR_LAYOUT = DALIDataType.TENSOR_LAYOUT
PYTHON_OBJECT = DALIDataType.PYTHON_OBJECT

INTERP_NN = DALIInterpType.INTERP_NN
INTERP_LINEAR = DALIInterpType.INTERP_LINEAR
INTERP_CUBIC = DALIInterpType.INTERP_CUBIC
INTERP_LANCZOS3 = DALIInterpType.INTERP_LANCZOS3
INTERP_TRIANGULAR = DALIInterpType.INTERP_TRIANGULAR
INTERP_GAUSSIAN = DALIInterpType.INTERP_GAUSSIAN

RGB = DALIImageType.RGB
BGR = DALIImageType.BGR
GRAY = DALIImageType.GRAY
YCbCr = DALIImageType.YCbCr
ANY_DATA = DALIImageType.ANY_DATA

# A layout describes one sample, so the N of these old names is not part of it.
NCHW, NHWC, NFCHW, NFHWC, SAME = "CHW", "HWC", "FCHW", "FHWC", ""
TensorLayout = str


class CUDAStream:
    """A raw handle, in a form that every ``cuda_stream`` argument takes."""

    def __init__(self, ptr: int = 0) -> None:
        self.ptr = ptr


def ConstantNode(
    device: str | None,
    value: Any,
    dtype: DALIDataType | None,
    shape: int | Sequence[int] | None,
    layout: str | None,
    **arguments: Any,
) -> Any:
    """``Constant`` that gives a node for a plain number too."""
    return _constant_node(
        value, dtype=dtype, shape=shape, layout=layout, device=device, **arguments
    )


def Constant(
    value: Any,
    dtype: DALIDataType | None = None,
    shape: int | Sequence[int] | None = None,
    layout: str | None = None,
    device: str | None = None,
    **arguments: Any,
) -> Any:
    """A ``ScalarConstant`` for a plain number; else a node that has ``value`` for every sample."""
    is_plain = shape is None and layout is None and device is None and not arguments
    if is_plain and isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if is_plain and isinstance(value, int | float | np.generic):
        return ScalarConstant(value, dtype)
    return ConstantNode(device, value, dtype, shape, layout, **arguments)
