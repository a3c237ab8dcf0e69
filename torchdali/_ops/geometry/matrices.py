"""Stacks of matrices, one for each sample or frame, and arguments that hold them."""

from typing import Any

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require, require_values


class TakesMatrices(Operator):
    """Keeps a constant matrix whole. An eager call would read it as one row for each sample."""

    def is_matrix(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether a 2-D constant of that shape is one value of the argument."""
        return name == "matrix" and shape[1] <= 4

    def _assign(self, arguments: dict[str, Any]) -> None:
        others = dict(arguments)
        for name, value in arguments.items():
            if (table := _as_table(value)) is not None and self.is_matrix(name, table.shape):
                vars(self)[name] = table
                del others[name]
        super()._assign(others)


def _as_table(value: Any) -> np.ndarray | None:
    is_array = isinstance(value, np.ndarray | torch.Tensor) and value.ndim == 2
    rows = value.tolist() if is_array else value
    if not isinstance(rows, list | tuple):
        return None
    try:
        table = np.array(rows, np.float32)
    except (TypeError, ValueError):  # The usual check of the argument says what is wrong.
        return None
    return table if table.ndim == 2 else None


def require_shape(batch: Batch, shape: tuple[int, int], name: str) -> None:
    """Flat samples of the right size also pass."""
    wanted = (shape[0] * shape[1],) if batch.ndim == 1 else shape
    require(
        batch.shapes == wanted if batch.ndim == len(wanted) else np.zeros(len(batch), bool),
        lambda i: f"{name} must have the shape {list(shape)}, but has {batch.shapes[i].tolist()}",
    )


def on_host(batch: Batch, shape: tuple[int, int], name: str) -> np.ndarray:
    require_shape(batch, shape, name)
    values = batch.elements()
    return values.astype(np.float32, copy=False).reshape(len(batch), *shape)


def of_argument(call: Call, name: str, shape: tuple[int, int]) -> np.ndarray:
    """A matrix for each sample. It may be given flat."""
    if (batch := call.per_sample(name)) is not None:
        return on_host(batch, shape, f"`{name}`")
    values, count = np.array(getattr(call.operator, name), np.float32), shape[0] * shape[1]
    if values.shape not in (shape, (count,)):
        raise ValueError(
            f"`{name}` needs {count} values or the shape {list(shape)}, "
            f"but has the shape {list(values.shape)}"
        )
    return values.reshape(1, *shape).repeat(call.batch_size, axis=0)


def product(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The affine maps that apply ``first`` and then ``second``."""
    # Not a matrix product: BLAS rounds differently for different numbers of rows.
    result = second[:, :, :1] * first[:, None, 0]
    for k in range(1, first.shape[1]):
        result += second[:, :, k, None] * first[:, None, k]
    result[:, :, -1] += second[:, :, -1]
    return result


def affine(linear: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The affine maps with that linear part that take the point ``source`` to ``target``."""
    moved = linear[:, :, 0] * source[:, :1]
    for k in range(1, source.shape[1]):
        moved += linear[:, :, k] * source[:, k, None]
    return np.concatenate([linear, (target - moved)[:, :, None]], axis=2, dtype=np.float32)


def rotations(degrees: np.ndarray, axes: np.ndarray | None) -> np.ndarray:
    """Float64 matrices that turn x towards y, or in 3-D turn right-handedly about ``axes``."""
    require_values(np.isfinite(degrees), "`angle` must be finite", degrees)
    # DALI's angle is a float32, whose rounding decides the canvas of a rotation by 45 degrees.
    radians = (degrees * np.float32(np.pi / 180)).astype(np.float64)
    cos, sin = np.cos(radians), np.sin(radians)
    if axes is None:
        return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)
    lengths = np.linalg.norm(axes.astype(np.float64), axis=1, keepdims=True)
    require_values((lengths > 0) & (lengths < np.inf), "`axis` must be finite and not zero", axes)
    units, cos, sin = axes / lengths, cos[:, None, None], sin[:, None, None]
    along = units[:, :, None] * units[:, None]
    return along + (np.eye(3) - along) * cos + np.cross(np.eye(3), units[:, None]) * sin


def inverses(matrices: Any) -> Any:
    """Of float64 affine or square matrices in 2-D or 3-D, as an array or as a tensor.

    Those of singular matrices are not finite. Cofactors round alike on every device.
    """
    _, size, columns = matrices.shape
    m = [[matrices[:, i, j] for j in range(size)] for i in range(size)]

    def cofactor(i: int, j: int) -> Any:
        if size == 2:
            return m[1 - i][1 - j] if i == j else -m[1 - i][1 - j]
        return m[i - 2][j - 2] * m[i - 1][j - 1] - m[i - 2][j - 1] * m[i - 1][j - 2]

    rows = [[cofactor(j, i) for j in range(size)] for i in range(size)]
    determinants: Any = sum(m[0][j] * rows[j][0] for j in range(size))
    if columns > size:
        rows = [[*row, -sum(row[j] * matrices[:, j, -1] for j in range(size))] for row in rows]
    stack: Any = np.stack if isinstance(matrices, np.ndarray) else torch.stack
    entries = stack([entry for row in rows for entry in row], 1)
    return (entries / determinants[:, None]).reshape(matrices.shape)
