"""Random numbers. They are drawn on the host, so the CPU and the GPU get the same ones."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch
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

    def draw(self, call: Call, count: int, spread: Spread) -> np.ndarray:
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
        sizes = shapes.prod(axis=1)
        values = self.draw(call, int(sizes.sum()), lambda per_sample: per_sample.repeat(sizes))
        data = convert(torch.from_numpy(values), to_torch_type(self.dtype))
        return Batch(data, shapes, shape_like.layout if shape_like else "").to(call.device)


class Uniform(Distribution, path="random.Uniform", aliases=("Uniform",)):
    """Draws evenly from ``range`` or from ``values``: one number per sample, or ``shape`` of them.

    With an integer ``dtype`` the numbers are rounded, so both ends of ``range`` occur, each half
    as often as the other values.
    """

    range: Floats | DataNode = (-1.0, 1.0)
    values: Floats | DataNode | None = None

    def check(self) -> None:
        if self.has("range") and self.has("values"):
            raise ValueError("give either `range` or `values`, not both")

    def draw(self, call: Call, count: int, spread: Spread) -> np.ndarray:
        fractions = call.rng.random(count)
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
        values = spread(low) + fractions * spread(high - low.astype(np.float64))
        if self.dtype != DALIDataType.FLOAT:
            return values
        # Rounding to float32 must not reach the open end.
        return np.minimum(values.astype(np.float32), spread(np.nextafter(high, low)))


class Normal(Distribution, path="random.Normal", aliases=("NormalDistribution",)):
    """Draws from a normal distribution: one number per sample, or ``shape`` of them."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    def draw(self, call: Call, count: int, spread: Spread) -> np.ndarray:
        mean, stddev = spread(call.scalars("mean")), spread(call.scalars("stddev"))
        return call.rng.standard_normal(count) * stddev + mean


class CoinFlip(Distribution, path="random.CoinFlip", aliases=("CoinFlip",)):
    """Draws 1 with ``probability``, else 0: one number per sample, or ``shape`` of them."""

    probability: float | DataNode = 0.5
    dtype: DType = DALIDataType.INT32

    def draw(self, call: Call, count: int, spread: Spread) -> np.ndarray:
        return (call.rng.random(count) < spread(call.scalars("probability"))).astype(np.int32)
