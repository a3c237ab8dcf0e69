"""Python's operators and the functions of ``torchdali.math`` on nodes and tensors."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchdali._graph import scope
from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode, as_node, record_arithmetic
from torchdali._graph.operator import Operator
from torchdali._kernels.broadcasting import broadcast_shapes
from torchdali._ops.tensor import expression
from torchdali._ops.tensor.elementwise import function_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_numpy_type
from torchdali._runtime.tensors import TensorList


class Arithmetic(Operator, path="_Arithmetic"):
    """One of Python's operators or of the functions in ``math``. Samples broadcast as in NumPy.

    Args:
        scalars: for each operand, a ``ScalarConstant``, or ``None`` where an input goes.
    """

    symbol: str = "+"
    scalars: Any

    optional_inputs = ("second", "third")
    moves_inputs = False
    samplewise = True

    def title(self) -> str:
        return f"the operator `{self.symbol}`"

    def extends(self, position: int) -> bool:
        return True

    def check(self) -> None:
        self._constants = [None if s is None else _as_tensor(s) for s in self.scalars]

    def run(self, call: Call, *inputs: Batch | Deferred) -> Batch | Deferred:
        shapes = broadcast_shapes([batch.shapes for batch in inputs])
        layout, remaining = _common_layout(inputs, shapes.shape[1]), iter(inputs)
        operands: list[expression.Operand] = [
            next(remaining) if constant is None else constant for constant in self._constants
        ]
        function = function_of(self.symbol, *(operand.dtype for operand in operands))
        return expression.apply(function, operands, shapes, layout, call.device, call.workspace)


def apply(symbol: str, *operands: Any) -> Any:
    """Add a function of ``math`` to the graph or, given tensors outside one, run it at once."""
    if any(isinstance(operand, DataNode) for operand in operands):
        return record_arithmetic(symbol, *operands)
    if scope.current() or not any(isinstance(x, torch.Tensor | TensorList) for x in operands):
        return record_arithmetic(symbol, as_node(operands[0]), *operands[1:])
    scalars = [ScalarConstant(x) if isinstance(x, numbers.Real) else x for x in operands]
    inputs = [x for x in scalars if not isinstance(x, ScalarConstant)]
    scalars = [x if isinstance(x, ScalarConstant) else None for x in scalars]
    return Arithmetic(symbol=symbol, scalars=scalars)(*inputs)


def _as_tensor(scalar: Any) -> torch.Tensor:
    return torch.from_numpy(np.array([scalar.value]).astype(to_numpy_type(scalar.dtype)))


def _common_layout(batches: Sequence[Batch | Deferred], rank: int) -> str:
    *shorter, longest = sorted((batch.layout for batch in batches), key=len)
    for layout in shorter:
        if not longest.endswith(layout):
            raise ValueError(f"the layouts {layout!r} and {longest!r} do not match")
    return longest if len(longest) == rank else ""
