"""Changing the element type or the device."""

from typing import ClassVar

import torch

from torchdali._core.batch import Batch
from torchdali._core.deferred import Deferred, computed
from torchdali._core.dtypes import convert, to_torch_type
from torchdali._core.enums import DALIDataType
from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._operators.image.view import ImageView

# As data, such as a filter for each sample, their members are plain int32 numbers.
_ENUMERATIONS = DALIDataType.IMAGE_TYPE, DALIDataType.DATA_TYPE, DALIDataType.INTERP_TYPE


class Cast(Operator, path="Cast"):
    """Converts to another type. Unlike torch, it rounds half away from zero, and saturates."""

    dtype: DType

    extends_deferred: ClassVar[bool] = True
    samplewise: ClassVar[bool] = True

    def run(self, call: Call, batch: Batch | Deferred) -> Batch | Deferred:
        dtype = torch.int32 if self.dtype in _ENUMERATIONS else to_torch_type(self.dtype)
        if isinstance(batch, ImageView) and dtype in (torch.float16, torch.float32):
            view = batch.copy()
            view.cast_to_float(dtype)
            return view
        batch = computed(batch)
        return batch.with_data(convert(batch.data, dtype))


class Transfer(Operator, path="_Transfer"):
    """``DataNode.gpu`` and ``DataNode.cpu``."""

    moves_inputs: ClassVar[bool] = False
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return f".{self.device}()"

    def run(self, call: Call, batch: Batch) -> Batch:
        return batch.to(call.device)
