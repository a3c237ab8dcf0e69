"""Operators that make affine matrices, for ``warp_affine`` and ``coord_transform``."""

import functools
from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import Count, Floats
from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.geometry.matrices import TakesMatrices, affine, on_host, product, rotations
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require, require_values


class _Transform(Operator):
    """Gives float32 matrices of n rows and n + 1 columns, which act on points (x, y, ...).

    If any input or argument is marked by ``per_frame``, a sample is a sequence of matrices.
    """

    reverse_order: bool = False

    inputs: ClassVar[tuple[str, ...]] = ()
    optional_inputs: ClassVar[tuple[str, ...]] = ("matrices",)
    moves_inputs = False
    samplewise = True
    sample_rank = 2

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray | None:
        """``dimensions`` are those of the input, if there is one."""
        return None

    def run(self, call: Call, *inputs: Batch) -> Batch:
        sequences = [b for b in (*inputs, *call.arguments.values()) if b.layout.startswith("F")]
        if not sequences:
            return Batch.from_numpy(self._combined(call, *inputs), "**").to(call.device)
        lengths = functools.reduce(
            lambda known, other: np.where(known == 1, other, known),
            [batch.shapes[:, :1] for batch in sequences],
        )
        no_values = sequences[0].data[:0]
        with frames_of(call, Batch(no_values, lengths, "F")) as frames:
            matrices = self._combined(frames, *(frames.spread(b, "matrices") for b in inputs))
        shapes = np.hstack([lengths, np.tile(matrices.shape[1:], (len(lengths), 1))])
        return Batch(torch.from_numpy(matrices.ravel()), shapes, "F**").to(call.device)

    def _combined(self, call: Call, *inputs: Batch) -> np.ndarray:
        steps, size = [], None
        if inputs:
            if inputs[0].ndim != 2:
                raise ValueError(
                    f"expected matrices, but the samples are {inputs[0].ndim}-D; "
                    "mark sequences of matrices with `per_frame`"
                )
            size = int(inputs[0].shapes[0, 0]) if len(inputs[0]) else 2
            steps = [on_host(batch, (size, size + 1), "an input") for batch in inputs]
        if (own := self.own_matrices(call, size)) is not None:
            if size not in (None, own.shape[1]):
                raise ValueError(f"the input is {size}-D, but the arguments are {own.shape[1]}-D")
            steps.append(own)
        order = steps if self.reverse_order else steps[::-1]
        return functools.reduce(product, order)


def _values(call: Call, name: str, length: int | None = None) -> np.ndarray:
    rows = call.vectors(name, length)
    if not rows.shape[1]:
        raise ValueError(f"`{name}` is empty")
    return rows


def _diagonal(factors: np.ndarray) -> np.ndarray:
    return factors[:, :, None] * np.eye(factors.shape[1], dtype=np.float32)


class _Centred(_Transform):
    center: Floats | DataNode | None = None

    def about_centre(self, call: Call, linear: np.ndarray) -> np.ndarray:
        if self.has("center"):
            centres = call.vectors("center", linear.shape[1])
            return affine(linear.astype(np.float32, copy=False), centres, centres)
        matrices = np.zeros((len(linear), linear.shape[1], linear.shape[1] + 1), np.float32)
        matrices[:, :, :-1] = linear
        return matrices


class Translation(_Transform, path="transforms.Translation", aliases=("TransformTranslation",)):
    """The matrix that adds ``offset``, which has a value for each dimension.

    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

    offset: Floats | DataNode

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray:
        offsets = _values(call, "offset")
        count, size = offsets.shape
        matrices = np.empty((count, size, size + 1), np.float32)
        matrices[:, :, :-1], matrices[:, :, -1] = np.eye(size), offsets
        return matrices


class Scale(_Centred, path="transforms.Scale"):
    """The matrix that multiplies distances from ``center`` by ``scale``.

    A single factor serves all dimensions: as many as the input has, or else ``ndim``.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

    scale: Floats | DataNode
    ndim: Count | None = None

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray:
        factors = _values(call, "scale")
        if factors.shape[1] == 1:
            factors = factors.repeat(dimensions or self.ndim or 1, axis=1)
        return self.about_centre(call, _diagonal(factors))


class Rotation(_Centred, path="transforms.Rotation"):
    """The matrix that turns x towards y by ``angle`` degrees about ``center``.

    With an ``axis`` of any length it is 3-D, and turns right-handedly about that.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

    angle: float | DataNode
    axis: Floats | DataNode | None = None

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray:
        axes = call.vectors("axis", 3) if self.has("axis") else None
        return self.about_centre(call, rotations(call.scalars("angle"), axes))


class Shear(_Centred, TakesMatrices, path="transforms.Shear"):
    """The matrix that shears about ``center``.

    The matrix of the input, if any, is applied first, or last with ``reverse_order``.

    Args:
        shear: the entries beside the diagonal, row by row: xy, yx, or xy, xz, yx, yz, zx, zy.
        angles: in place of ``shear``, degrees from -90 to 90 whose tangents are the entries.
    """

    shear: Floats | DataNode | None = None
    angles: Floats | DataNode | None = None

    exactly_one_of = (("shear", "angles"),)

    def is_matrix(self, name: str, shape: tuple[int, ...]) -> bool:
        return name in ("shear", "angles") and shape in ((2, 1), (3, 2))

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray:
        name = "shear" if self.has("shear") else "angles"
        given = entries = call.vectors(name, None if call.batch_size else 2)
        if (size := {2: 2, 6: 3}.get(given.shape[1])) is None:
            raise ValueError(f"`{name}` needs 2 or 6 values, but has {given.shape[1]}")
        if name == "angles":
            require_values(abs(given) <= 90, "`angles` must be from -90 to 90", given)
            entries = np.tan(given * np.float32(np.pi / 180), dtype=np.float64)
        linear = np.ones((len(entries), size, size), np.float32)
        linear[:, ~np.eye(size, dtype=bool)] = entries
        return self.about_centre(call, linear)


class Crop(_Transform, path="transforms.Crop"):
    """The matrix that takes ``from_start`` to ``to_start`` and ``from_end`` to ``to_end``.

    A single value serves all dimensions. With ``absolute``, a start and an end that are in the
    wrong order are swapped, so that the matrix does not mirror.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

    from_start: Floats | DataNode = 0.0
    from_end: Floats | DataNode = 1.0
    to_start: Floats | DataNode = 0.0
    to_end: Floats | DataNode = 1.0
    absolute: bool = False

    def own_matrices(self, call: Call, dimensions: int | None) -> np.ndarray:
        names = "from_start", "from_end", "to_start", "to_end"
        bounds = [_values(call, name) for name in names]
        sizes = {rows.shape[1] for rows in bounds} - {1} or {dimensions or 1}
        if len(sizes) > 1:
            raise ValueError(f"the starts and ends differ in their dimensions: {sorted(sizes)}")
        start, end, to_start, to_end, _ = np.broadcast_arrays(*bounds, np.empty(sizes.pop()))
        if self.absolute:
            start, end = np.minimum(start, end), np.maximum(start, end)
            to_start, to_end = np.minimum(to_start, to_end), np.maximum(to_start, to_end)
        require(
            start != end,
            lambda i: f"the window from {start[i].tolist()} to {end[i].tolist()} is empty",
        )
        return affine(_diagonal((to_end - to_start) / (end - start)), start, to_start)


class Combine(_Transform, path="transforms.Combine"):
    """The matrix that applies its inputs in their order, or backwards with ``reverse_order``."""

    inputs = ("first", "second")
    optional_inputs = ()
    variadic = True
