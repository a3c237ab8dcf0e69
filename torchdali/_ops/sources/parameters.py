"""Picking rows of a constant table."""

from typing import Any

import numpy as np

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require, require_values


class Pick(Operator, path="_Pick"):
    """``table[first, second, ...]`` for each sample, given one integer in each input."""

    table: Any

    inputs = ("index",)
    variadic = True
    moves_inputs = False
    samplewise = True
    known_as = "the choice of a magnitude"

    def run(self, call: Call, *inputs: Batch) -> Batch:
        indices = tuple(map(_checked, inputs, self.table.shape))
        return Batch.from_numpy(self.table[indices]).to(call.device)


def _checked(batch: Batch, count: int) -> np.ndarray:
    require(batch.sizes == 1, lambda i: f"expected one index, but got {batch.sizes[i]}")
    values = batch.elements()
    indices = values.astype(np.int64)
    fit = (indices == values) & (indices >= 0) & (indices < count)
    require_values(fit, f"the index must be a whole number below {count}", values)
    return indices
