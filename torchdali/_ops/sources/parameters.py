"""Picking rows of a constant table."""

from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import CPU


class Pick(Operator, path="_Pick"):
    """``table[first, second, ...]`` for each sample, given one integer in each input."""

    table: Any

    inputs: ClassVar[tuple[str, ...]] = ("index",)
    variadic: ClassVar[bool] = True
    moves_inputs: ClassVar[bool] = False
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return "the choice of a magnitude"

    def run(self, call: Call, *inputs: Batch) -> Batch:
        indices = tuple(map(_checked, inputs, self.table.shape))
        return Batch.from_dense(torch.from_numpy(self.table[indices])).to(call.device)


def _checked(batch: Batch, count: int) -> np.ndarray:
    require(batch.sizes == 1, lambda i: f"expected one index, but got {batch.sizes[i]}")
    values = batch.to(CPU).packed().data.numpy()
    indices = values.astype(np.int64)
    require(
        (indices == values) & (indices >= 0) & (indices < count),
        lambda i: f"the index must be a whole number below {count}, but is {values[i]}",
    )
    return indices
