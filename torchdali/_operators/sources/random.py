"""Random numbers. They are drawn on the host, so the CPU and the GPU get the same ones."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch, volumes
from torchdali._core.dtypes import convert, to_torch_type
from torchdali._core.enums import DALIDataType
from torchdali._core.errors import require
from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator

# Turns one value per sample into one per element.
Spread = Callable[[np.ndarray], np.ndarray]


class Distribution(Operator):
    """Draws one number per sample, or a tensor of ``shape`` or of the input's shape."""

    shape: Ints | DataNode | None = None
    dtype: DType = DALIDataType.FLOAT

    inputs: ClassVar[tuple[str, ...]] = ()
    optional_inputs: ClassVar[tuple[str, ...]] = ("shape_like",)
    moves_inputs: ClassVar[bool] = False
    is_random: ClassVar[bool] = True

    # How many uniform numbers one draw takes.
    fractions_per_draw: ClassVar[int] = 1

    def is_samplewise(self, input_count: int) -> bool:
        return not input_count and not self.has("shape")

    def draw(self, call: Call, fractions: np.ndarray, spread: Spread) -> np.ndarray:
        """Turn rows of numbers in [0, 1) into one row of this distribution."""
        raise NotImplementedError

    def run(self, call: Call, shape_like: Batch | None = None) -> Batch:
        if shape_like is not None and self.has("shape"):
            raise ValueError("give either `shape` or an input to take the shape from, not both")
        if shape_like is not None:
            shapes = shape_like.shapes
        elif self.has("shape"):
            shapes = call.vectors("shape", dtype=np.int64)
            require(shapes >= 0, lambda i: f"`shape` is negative: {shapes[i].tolist()}")
        else:
            shapes = np.empty((call.batch_size, 0), np.int64)
        sizes = volumes(shapes)
        if self.is_samplewise(input_count=int(shape_like is not None)):
            fractions = call.uniform(self.fractions_per_draw).T
        else:
            fractions = call.generator().random((sizes.sum(), self.fractions_per_draw)).T
        values = self.draw(call, fractions, lambda per_sample: per_sample.repeat(sizes))
        data = convert(torch.from_numpy(values), to_torch_type(self.dtype))
        return Batch(data, shapes).to(call.device)


class Uniform(Distribution, path="random.Uniform", aliases=("Uniform",)):
    """Draws evenly from ``range`` or from ``values``: one number per sample, or ``shape`` of them.

    With an integer ``dtype`` the ends of ``range`` are truncated and the numbers are rounded, so
    both ends occur, each half as often as the other values.
    """

    range: Floats | DataNode = (-1.0, 1.0)
    values: Floats | DataNode | None = None

    def check(self) -> None:
        if self.has("range") and self.has("values"):
            raise ValueError("give either `range` or `values`, not both")

    def draw(self, call: Call, fractions: np.ndarray, spread: Spread) -> np.ndarray:
        fractions = fractions[0]
        if self.has("values"):
            batch = call.per_sample("values")
            if batch is None:
                choices = np.array(as_tuple(self.values), np.float32)
                sizes = np.full(call.batch_size, len(choices))
                offsets = np.zeros_like(sizes)
            else:
                choices, sizes, offsets = batch.data.numpy(), batch.sizes, batch.offsets
            require(sizes > 0, lambda i: "`values` is empty")
            return choices[spread(offsets) + (fractions * spread(sizes)).astype(np.int64)]
        bounds = call.vectors("range", 2)
        low, high = bounds.T
        require(low < high, lambda i: f"`range` must be (low, high), but is {bounds[i].tolist()}")
        if not to_torch_type(self.dtype).is_floating_point:
            low, high = np.trunc(low), np.trunc(high)
        values = spread(low) + fractions * spread(high - low.astype(np.float64))
        if self.dtype != DALIDataType.FLOAT:
            return values
        # Rounding to float32 must not reach the open end.
        return np.minimum(values.astype(np.float32), spread(np.nextafter(high, low)))


class Normal(Distribution, path="random.Normal", aliases=("NormalDistribution",)):
    """Draws from a normal distribution: one number per sample, or ``shape`` of them."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    fractions_per_draw: ClassVar[int] = 2

    def draw(self, call: Call, fractions: np.ndarray, spread: Spread) -> np.ndarray:
        mean, stddev = spread(call.scalars("mean")), spread(call.scalars("stddev"))
        # The Box-Muller transform.
        radius, angle = np.sqrt(-2 * np.log1p(-fractions[0])), 2 * np.pi * fractions[1]
        return radius * np.cos(angle) * stddev + mean


class CoinFlip(Distribution, path="random.CoinFlip", aliases=("CoinFlip",)):
    """Draws 1 with ``probability``, else 0: one number per sample, or ``shape`` of them."""

    probability: float | DataNode = 0.5
    dtype: DType = DALIDataType.INT32

    def draw(self, call: Call, fractions: np.ndarray, spread: Spread) -> np.ndarray:
        return (fractions[0] < spread(call.scalars("probability"))).astype(np.int32)
