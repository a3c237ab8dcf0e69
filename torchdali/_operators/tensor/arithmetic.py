"""Arithmetic, comparison and bitwise operators on graph nodes."""

from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch, volumes
from torchdali._core.dtypes import to_numpy_type
from torchdali._core.errors import require
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._operators.tensor.elementwise import evaluate


class Arithmetic(Operator, path="_Arithmetic"):
    """One of Python's operators. Samples broadcast as in NumPy.

    Args:
        scalars: for each operand, a ``ScalarConstant``, or ``None`` where an input goes.
    """

    symbol: str = "+"
    scalars: Any

    optional_inputs: ClassVar[tuple[str, ...]] = ("second", "third")
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return f"the operator `{self.symbol}`"

    def run(self, call: Call, *inputs: Batch) -> Batch:
        batches = [batch.packed() for batch in inputs]
        shapes, layout = _broadcast_shapes(batches), _common_layout(batches)
        sizes = volumes(shapes)
        if len(batches) == 1 or all((batch.sizes == sizes).all() for batch in batches):
            data = self._evaluate(call, [batch.data for batch in batches])
        elif all(batch.is_uniform for batch in batches):
            missing = [(None,) * (shapes.shape[1] - batch.ndim) for batch in batches]
            stacks = [
                b.dense()[slice(None), *axes] for b, axes in zip(batches, missing, strict=True)
            ]
            data = self._evaluate(call, stacks).reshape(-1)
        else:
            data = self._evaluate(call, [_spread(batch, shapes) for batch in batches])
        return Batch(data, shapes, layout)

    def _evaluate(self, call: Call, tensors: list[torch.Tensor]) -> torch.Tensor:
        remaining = iter(tensors)
        operands = []
        for scalar in self.scalars:
            if scalar is None:
                operands.append(next(remaining))
            else:
                value = np.array([scalar.value]).astype(to_numpy_type(scalar.dtype))
                operands.append(Batch.from_dense(torch.from_numpy(value)).to(call.device).data)
        return evaluate(self.symbol, *operands)


def _broadcast_shapes(batches: list[Batch]) -> np.ndarray:
    if len(batches) == 1:
        return batches[0].shapes
    rank = max(batch.ndim for batch in batches)
    shapes = np.ones((len(batches[0]), rank), np.int64)
    for batch in batches:
        a, b = shapes[:, rank - batch.ndim :], batch.shapes
        require(
            (a == b) | (a == 1) | (b == 1),
            lambda i: "the shapes {} do not broadcast".format(
                " and ".join(str(batch.shapes[i].tolist()) for batch in batches)
            ),
        )
        a[:] = np.where(a == 1, b, a)
    return shapes


def _common_layout(batches: list[Batch]) -> str:
    layouts = sorted((batch.layout for batch in batches), key=len)
    if not layouts[-1].endswith(layouts[0]):
        raise ValueError(f"the layouts {layouts[0]!r} and {layouts[-1]!r} do not match")
    return layouts[-1] if len(layouts[-1]) == max(batch.ndim for batch in batches) else ""


def _spread(batch: Batch, shapes: np.ndarray) -> torch.Tensor:
    """The elements of ``batch`` with each sample broadcast to its row of ``shapes``."""
    if (batch.sizes == volumes(shapes)).all():
        return batch.data
    pairs = zip(batch.samples(), shapes.tolist(), strict=True)
    return torch.cat([sample.expand(shape).reshape(-1) for sample, shape in pairs])
