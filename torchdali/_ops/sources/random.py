"""Random numbers. The CPU and the GPU get the same ones."""

from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._kernels import cuda
from torchdali._ops.sources import random_kernel
from torchdali._ops.sources.filled import requested_shapes
from torchdali._ops.sources.random_kernel import Formula
from torchdali._ops.structure.copying.common import bits
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert, to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require, require_values

# Over 95% of the attempts succeed, so all of these fail less than once in a million draws.
_GAMMA_ATTEMPTS = 5


def shapes_to_draw(call: Call, shape_like: Batch | Deferred | None) -> np.ndarray:
    if shape_like is None:
        return requested_shapes(call)
    if call.operator.has("shape"):
        raise ValueError("give either `shape` or an input to take the shape from, not both")
    return shape_like.shapes


class Distribution(Operator):
    """Draws one number per sample, or a tensor of ``shape`` or of the input's shape."""

    shape: Ints | DataNode | None = None
    dtype: DType = DALIDataType.FLOAT

    inputs = ()
    optional_inputs = ("shape_like",)
    generates = True
    moves_inputs = False
    reads_structure_only = True
    is_random = True
    keeps_batches_apart = True

    # How many uniform numbers one draw takes.
    fractions_per_draw: ClassVar[int] = 1

    def is_samplewise(self, input_count: int) -> bool:
        return not input_count and not self.has("shape")

    def draw(self, call: Call, fractions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Turn rows of numbers in [0, 1) into one row of draws, ``sizes`` for each sample."""
        raise NotImplementedError

    def draw_tensors(self, call: Call, sizes: np.ndarray) -> np.ndarray:
        fractions = call.generator().random((sizes.sum(), self.fractions_per_draw))
        return self.draw(call, fractions.T, sizes)

    def formula(self, call: Call) -> Formula | None:
        """How a kernel does what ``draw_tensors`` does, if one can."""
        return None

    def run(self, call: Call, shape_like: Batch | Deferred | None = None) -> Batch | Deferred:
        shapes, dtype = shapes_to_draw(call, shape_like), to_torch_type(self.dtype)
        if self.is_samplewise(input_count=int(shape_like is not None)):
            values = self.draw(call, call.uniform(self.fractions_per_draw).T, volumes(shapes))
            return Batch(convert(torch.from_numpy(values), dtype), shapes).to(call.device)
        if cuda.is_available(call.device) and (formula := self.formula(call)) is not None:
            return random_kernel.draw_tensors(call, formula, self.fractions_per_draw, shapes, dtype)
        parts = [
            convert(torch.from_numpy(self.draw_tensors(batch, volumes(shapes[rows]))), dtype)
            for rows, batch in call.batches()
        ]
        return Batch(torch.cat(parts) if parts[1:] else parts[0], shapes).to(call.device)


class Uniform(Distribution, path="random.Uniform", aliases=("Uniform",)):
    """Draws evenly from ``range`` or from ``values``: one number per sample, or ``shape`` of them.

    With an integer ``dtype`` the ends of ``range`` are truncated and the numbers are rounded, so
    both ends occur, each half as often as the other values.
    """

    range: Floats | DataNode = (-1.0, 1.0)
    values: Floats | DataNode | None = None

    at_most_one_of = (("range", "values"),)

    def _choices(self, call: Call) -> Batch:
        choices = call.argument("values", np.float32)
        require(choices.sizes > 0, lambda i: "`values` is empty")
        return choices

    def _ends(self, call: Call) -> np.ndarray:
        bounds = call.vectors("range", 2)
        require_values(bounds[:, 0] < bounds[:, 1], "`range` must be (low, high)", bounds)
        return bounds.T if to_torch_type(self.dtype).is_floating_point else np.trunc(bounds.T)

    def formula(self, call: Call) -> Formula:
        if self.has("values"):
            choices = self._choices(call)
            table = bits(convert(choices.data, to_torch_type(self.dtype))).numpy()
            fields = {"scale": choices.sizes, "table": choices.offsets * table.itemsize}
            return Formula("choice", fields, table)
        low, high = self._ends(call)
        width, most = high - low.astype(np.float64), np.nextafter(high, low)
        return Formula("uniform", {"shift": low, "scale": width, "most": most})

    def draw(self, call: Call, fractions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        fractions = fractions[0]
        if self.has("values"):
            choices = self._choices(call)
            chosen = (fractions * choices.sizes.repeat(sizes)).astype(np.int64)
            return choices.data.numpy()[choices.offsets.repeat(sizes) + chosen]
        low, high = self._ends(call)
        values = low.repeat(sizes) + fractions * (high - low.astype(np.float64)).repeat(sizes)
        if self.dtype != DALIDataType.FLOAT:
            return values
        # Rounding to float32 must not reach the open end.
        return np.minimum(values.astype(np.float32), np.nextafter(high, low).repeat(sizes))


def _standard_normal(radius: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """The Box-Muller transform of two sets of fractions."""
    return np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)


class Normal(Distribution, path="random.Normal", aliases=("NormalDistribution",)):
    """Draws from a normal distribution: one number per sample, or ``shape`` of them."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    fractions_per_draw = 2

    def formula(self, call: Call) -> Formula | None:
        # A GPU's logarithm and cosine may differ from the host's in the last bit of a double.
        if self.dtype == DALIDataType.FLOAT64:
            return None
        return Formula("normal", {"shift": call.scalars("mean"), "scale": call.scalars("stddev")})

    def draw(self, call: Call, fractions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        mean, stddev = call.scalars("mean").repeat(sizes), call.scalars("stddev").repeat(sizes)
        return _standard_normal(fractions[0], fractions[1]) * stddev + mean


class CoinFlip(Distribution, path="random.CoinFlip", aliases=("CoinFlip",)):
    """Draws 1 with ``probability``, else 0: one number per sample, or ``shape`` of them."""

    probability: float | DataNode = 0.5
    dtype: DType = DALIDataType.INT32

    def formula(self, call: Call) -> Formula:
        return Formula("coin_flip", {"scale": call.scalars("probability")})

    def draw(self, call: Call, fractions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (fractions[0] < call.scalars("probability").repeat(sizes)).astype(np.int32)


class Beta(Distribution, path="random.Beta"):
    """Draws from a beta distribution on [0, 1]: one number per sample, or ``shape`` of them."""

    alpha: float | DataNode = 1.0
    beta: float | DataNode = 1.0

    fractions_per_draw = 2 * (1 + 3 * _GAMMA_ATTEMPTS)

    def check(self) -> None:
        if not to_torch_type(self.dtype).is_floating_point:
            raise ValueError(f"`dtype` must be a floating-point type, but is {self.dtype}")

    def _parameters_of(self, call: Call) -> np.ndarray:
        both = np.stack([call.scalars("alpha"), call.scalars("beta")]).astype(np.float64)
        require(
            ((both > 0) & np.isfinite(both)).T,
            lambda i: f"`alpha` and `beta` must be positive, but are {both[:, i].tolist()}",
        )
        return both

    def draw(self, call: Call, fractions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        # The share of the first in a sum of two gamma variates.
        a, b = map(_log_gamma_variates, self._parameters_of(call), np.split(fractions, 2))
        return np.exp(-np.logaddexp(0, b - a))

    def draw_tensors(self, call: Call, sizes: np.ndarray) -> np.ndarray:
        # Whole tensors need no fixed number of fractions, and so many would fill the memory.
        alpha, beta = self._parameters_of(call).repeat(sizes, axis=1)
        return call.generator().beta(alpha, beta, len(alpha))


def _log_gamma_variates(shape: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Marsaglia and Tsang's method for ``shape + 1``, scaled down to ``shape``.

    These are logarithms, because for a small ``shape`` the variates themselves would all be 0.
    """
    radius, angle, threshold = np.split(fractions[1:], 3)
    normal, base = _standard_normal(radius, angle), shape + 2 / 3
    cube = np.maximum(1 + normal / np.sqrt(9 * base), 1e-30) ** 3
    accepted = np.log1p(-threshold) < normal**2 / 2 + base * (1 - cube + np.log(cube))
    chosen = cube[accepted.argmax(axis=0), np.arange(len(shape))]
    return np.log(base * chosen) + np.log1p(-fractions[0]) / shape
