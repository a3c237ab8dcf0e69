"""Operators on points, whose coordinates lie along the last axis."""

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._ops.chained import ChainOperator
from torchdali._ops.geometry.matrices import TakesMatrices, of_argument
from torchdali._ops.geometry.points_kernel import MOST_COORDINATES, transform_points
from torchdali._runtime.batch import volumes
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require


def _dimensions(points: Chain, most: int) -> int:
    """How many coordinates a point has. Empty samples may have any shape."""
    if points.ndim <= points.layout.startswith("F"):
        raise ValueError("the samples need an axis for the coordinates")
    counts, are_empty = points.shapes[:, -1], volumes(points.shapes) == 0
    count = int(counts.max() if are_empty.all() else counts[are_empty.argmin()])
    require(
        are_empty | (counts == count),
        lambda i: f"the points have {counts[i]} coordinates here, but {count} in earlier samples",
    )
    if count > most:
        raise ValueError(f"points can have up to {most} coordinates, but these have {count}")
    return count


class CoordTransform(ChainOperator, TakesMatrices, path="CoordTransform"):
    """Computes ``M @ point + T``. The points may as well be the pixels of images.

    Args:
        M: a row for each coordinate of the output. A scalar stands for the identity times it.
        T: a value for each coordinate of the output, or one for all.
        MT: in place of both, ``M`` with ``T`` as a further column, as ``transforms`` makes it.
        dtype: of the output. Integers are rounded and saturate.
    """

    M: Floats | DataNode | None = None
    T: Floats | DataNode | None = None
    MT: Floats | DataNode | None = None
    dtype: DType = DALIDataType.FLOAT

    inputs = ("points",)
    sample_rank = None
    at_most_one_of = (("MT", "M"), ("MT", "T"))

    def is_matrix(self, name: str, shape: tuple[int, ...]) -> bool:
        return name in ("M", "MT")

    def transform(self, call: Call, points: Chain) -> Chain:
        for name, batch in call.arguments.items():
            if batch.layout.startswith("F") and not points.layout.startswith("F"):
                raise ValueError(f"`{name}` is per frame, but the input's layout has no leading F")
        size = _dimensions(points, MOST_COORDINATES)
        with frames_of(call, points) as frames:
            if not size:  # There is neither a point nor a hint of its size.
                matrices = np.empty((frames.batch_size, 0, 1), np.float32)
            else:
                matrices = self._matrices(frames, size)
            return transform_points(points, frames.shapes, matrices, to_torch_type(self.dtype))

    def _matrices(self, frames: Frames, size: int) -> np.ndarray:
        name = "MT" if self.has("MT") else "M"
        columns = size + (name == "MT")
        values = frames.vectors(name) if self.has(name) else np.ones((1, 1), np.float32)
        if values.shape[1] == 1:
            given = values[:, :, None] * np.eye(size, columns, dtype=np.float32)
        else:
            rows, rest = divmod(values.shape[1], columns)
            if rest or not 0 < rows <= MOST_COORDINATES:
                raise ValueError(
                    f"`{name}` needs 1 to {MOST_COORDINATES} rows of {columns} values, "
                    f"but has {values.shape[1]} values"
                )
            given = of_argument(frames, name, (rows, columns))
        matrices = np.zeros((frames.batch_size, given.shape[1], size + 1), np.float32)
        matrices[:, :, :columns] = given
        if self.has("T"):
            matrices[:, :, -1] = frames.vectors("T", given.shape[1])
        return matrices


class CoordFlip(ChainOperator, path="CoordFlip"):
    """Mirrors coordinates: x becomes ``2 * center_x - x`` if ``flip_x``, and so for y and z.

    The output is float32. ``layout`` names the coordinates, by default "x", "xy" or "xyz".
    """

    flip_x: int | DataNode = 1
    flip_y: int | DataNode = 0
    flip_z: int | DataNode = 0
    center_x: float | DataNode = 0.5
    center_y: float | DataNode = 0.5
    center_z: float | DataNode = 0.5
    layout: str = ""

    inputs = ("points",)
    sample_rank = 2

    def check(self) -> None:
        if len(set(self.layout) & set("xyz")) != len(self.layout):
            raise ValueError(f"`layout` takes x, y and z at most once each, but is {self.layout!r}")

    def transform(self, call: Call, points: Chain) -> Chain:
        size = _dimensions(points, 3)
        names = (self.layout or "xyz")[:size]
        if len(names) < size:
            raise ValueError(f"the layout {self.layout!r} does not name all {size} coordinates")
        matrices = np.zeros((len(points), size, size + 1), np.float32)
        for axis, name in enumerate(names):
            flips = call.scalars(f"flip_{name}") != 0
            matrices[:, axis, axis] = np.where(flips, -1, 1)
            matrices[:, axis, -1] = np.where(flips, 2 * call.scalars(f"center_{name}"), 0)
        return transform_points(points, points.shapes, matrices, torch.float32, is_diagonal=True)
