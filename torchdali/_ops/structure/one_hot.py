"""One-hot encoding."""

import numpy as np

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.axes import axis_index
from torchdali._ops.structure.base import Structural, check_axis_name, with_new_axes
from torchdali._ops.structure.copying.fills import bits_of
from torchdali._ops.structure.copying.values import one_hot
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType


class OneHot(Structural, path="OneHot"):
    """Turns each label into ``num_classes`` values: ``on_value`` at its index, else ``off_value``.

    A label that is no class gives ``off_value`` throughout.

    Args:
        axis: where the new axis goes. By default it is the last, or the only one if every sample
            of the batch has a single label.
        axis_name: its letter. Without one the output has no layout.
    """

    num_classes: int = 0
    axis: int = -1
    axis_name: str | None = None
    dtype: DType = DALIDataType.FLOAT
    on_value: float = 1.0
    off_value: float = 0.0

    def check(self) -> None:
        if not 0 <= self.num_classes < 2**31:
            raise ValueError(f"`num_classes` must be from 0 to 2**31 - 1, not {self.num_classes}")
        check_axis_name(self.axis_name)

    def run(self, call: Call, labels: Batch | Deferred) -> Chain:
        chain, dtype = Chain.of(labels, call.workspace), to_torch_type(self.dtype)
        several = call.batch_maxima(chain.sizes != 1) | self.has("axis")
        if several.any() and not several.all():
            raise ValueError("the batches get different ranks, so each must run alone")
        if not several.any():
            chain = chain.reshape(chain.shapes[:, :0], "")
        axis = axis_index(self.axis, chain.ndim + 1)
        layout = with_new_axes(chain.layout, chain.ndim, [axis], self.axis_name or "")
        on_off = bits_of(np.array([self.on_value, self.off_value], np.float32), dtype)
        chain = one_hot(chain, self.num_classes, axis, on_off, dtype)
        return chain.reshape(chain.shapes, layout)
