"""Random choices among given elements, and among the samples of a batch."""

import numpy as np
import torch

from torchdali._graph.arguments import Floats, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.sources.random import shapes_to_draw
from torchdali._runtime.batch import Batch, owners_of, starts_of, volumes
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import CPU


class Choice(Operator, path="random.Choice"):
    """Draws from the first input along its outer axis, or from ``range(a)`` if it is an integer.

    There is one draw per sample, or ``shape`` of them, or as many as the second input has elements.

    Args:
        p: the probability of each choice. They must add up to 1; by default they are equal.
    """

    p: Floats | DataNode | None = None
    shape: Ints | DataNode | None = None

    inputs = ("a",)
    optional_inputs = ("shape_like",)
    generates = True
    data_inputs = 1
    moves_inputs = False
    is_random = True

    def is_samplewise(self, input_count: int) -> bool:
        return input_count == 1 and not self.has("shape")

    def run(self, call: Call, a: Batch, shape_like: Batch | None = None) -> Batch:
        a = a.to(CPU).packed()
        values, shapes = a.data.numpy(), shapes_to_draw(call, shape_like)
        if not a.ndim and values.dtype.kind not in "iu":
            raise TypeError(f"a scalar input must be an integer, but is {values.dtype}")
        counts = a.shapes[:, 0] if a.ndim else values
        require(counts > 0, lambda i: f"there are {counts[i]} elements to choose from")
        owners = owners_of(volumes(shapes))
        if self.is_samplewise(1 + (shape_like is not None)):
            fractions = call.uniform(1)[:, 0]
        else:
            fractions = call.generator().random(len(owners))
        if self.has("p"):
            chosen = self._weighted(call, counts, owners, fractions)
        else:
            chosen = (fractions * counts[owners]).astype(np.int64 if a.ndim else values.dtype)
        if not a.ndim:
            return Batch(torch.from_numpy(chosen.astype(values.dtype)), shapes).to(call.device)
        data = a.frames(1).take(starts_of(counts)[owners] + chosen).packed().data
        # As in DALI, one axis of draws takes the name of the axis that they come from.
        layout = a.layout[1 - shapes.shape[1] :] if shapes.shape[1] <= 1 else ""
        return Batch(data, np.hstack([shapes, a.shapes[:, 1:]]), layout).to(call.device)

    def _weighted(
        self, call: Call, counts: np.ndarray, owners: np.ndarray, fractions: np.ndarray
    ) -> np.ndarray:
        batch = call.argument("p", np.float64)
        weights, sizes, starts = batch.data.numpy().astype(np.float64), batch.sizes, batch.offsets
        require(sizes == counts, lambda i: f"`p` has {sizes[i]} values for {counts[i]} choices")
        is_invalid = ~((weights >= 0) & (weights <= 1))
        invalid = np.append(0, is_invalid.cumsum())
        require(invalid[starts] == invalid[starts + sizes], lambda i: "`p` must be in [0, 1]")
        edges = np.append(0, weights.cumsum())
        low, high = edges[starts], edges[starts + sizes]
        total = high - low
        require(abs(total - 1) < 1e-4, lambda i: f"`p` must add up to 1, not to {total[i]:.6g}")
        # Rounding must not carry a draw into the next sample's choices.
        points = np.minimum(low[owners] + fractions * total[owners], np.nextafter(high, 0)[owners])
        return edges.searchsorted(points, "right") - 1 - starts[owners]


class BatchPermutation(Operator, path="BatchPermutation"):
    """For each sample the index of a random sample of the batch, as ``permute_batch`` takes it.

    Args:
        allow_repetitions: draw each index on its own, so that some repeat and some are missing.
        no_fixed_points: give no sample its own index, unless it is the only one.
    """

    allow_repetitions: bool = False
    no_fixed_points: bool = False

    inputs = ()
    is_random = True
    counts_samples = True
    keeps_batches_apart = True

    def run(self, call: Call) -> Batch:
        indices = np.concatenate([self._draw(batch) for _, batch in call.batches()])
        return Batch.from_numpy(indices.astype(np.int32)).to(call.device)

    def _draw(self, call: Call) -> np.ndarray:
        count, generator = call.batch_size, call.generator()
        own, must_move = np.arange(count), self.no_fixed_points and count > 1
        if self.allow_repetitions:
            indices = (own + generator.integers(int(must_move), count, count)) % count
        else:
            indices = generator.permutation(count)
            while must_move and (indices == own).any():  # A third or more have no fixed point.
                indices = generator.permutation(count)
        return indices
