"""What conditionals are made of. The rows of a branch are described in ``Route``."""

import itertools
from typing import Any

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels import cuda
from torchdali._kernels.chain import Chain
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred, computed, picked
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import require, require_values
from torchdali._runtime.parts import is_large
from torchdali._runtime.strings import StringTable


def _places(rows: Batch) -> np.ndarray:
    return rows.data.numpy()[::2]


def _scalars(batch: Batch) -> np.ndarray:
    if batch.ndim:
        require(
            batch.sizes == 1,
            lambda i: f"a condition must be a scalar, but has the shape {batch.shapes[i].tolist()}",
        )
    return batch.elements()


def _choices(chosen: np.ndarray, count: int) -> np.ndarray:
    fit = (chosen >= 0) & (chosen < count)
    if chosen.dtype.kind == "f":
        fit &= chosen % 1 == 0
    require_values(fit, f"the choice must be a whole number below {count}", chosen)
    return chosen.astype(np.int64)


class _Routing(Operator):
    moves_inputs = False
    samplewise = True
    known_as = "the conditional"


class Truth(_Routing, path="_Truth"):
    """Whether a scalar is not zero, or with ``negate`` whether it is."""

    negate: bool = False

    devices = ("cpu",)

    def run(self, call: Call, batch: Batch) -> Batch:
        return Batch.from_numpy((_scalars(batch) != 0) ^ self.negate)


class Route(_Routing, path="_Route"):
    """For each way, its samples' places in this batch and in the pipeline's whole batch.

    Args:
        ways: how many numbers the selector may have. Without it, the ways are true and false.
    """

    ways: int | None = None

    devices = ("cpu",)

    def output_count(self) -> int:
        return self.ways or 2

    def returns_list(self) -> bool:
        return True

    def run(self, call: Call, selector: Batch) -> tuple[Batch, ...]:
        chosen, count = _scalars(selector), self.output_count()
        chosen = (chosen == 0 if self.ways is None else _choices(chosen, count)).astype(np.int16)
        order = chosen.argsort(kind="stable")
        rows = order.repeat(2)
        if call.rows is not None:
            rows[1::2] = call.rows[order]
        shapes, lengths = np.full((len(order), 1), 2), np.bincount(chosen, minlength=count).tolist()
        return tuple(
            Batch(torch.from_numpy(rows[2 * start : 2 * end]), shapes[start:end])
            for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0))
        )


class Take(_Routing, path="_Take"):
    """The samples that are in a branch. It copies only scalars on the host."""

    inputs = ("input", "rows")
    extends_deferred = True
    shares_input = True

    def run(self, call: Call, whole: Batch | Deferred, rows: Batch) -> Batch | Deferred:
        if isinstance(whole, Deferred) and cuda.is_available(whole.device):
            return Chain.of(whole, call.workspace).take(_places(rows))
        if isinstance(whole, Deferred) and is_large(whole.nbytes, whole.device):
            call.sources = whole.sources and whole.sources.take(_places(rows))
            return picked([whole], _places(rows))
        batch, places = computed(whole), _places(rows)
        if batch.ndim or not (batch.is_packed and batch.data.is_cpu):
            return batch.take(places)
        # Their reader would pack them, which from views takes ten times as many calls.
        values = torch.from_numpy(batch.data.numpy()[places])
        sources = batch.sources and batch.sources.take(places)
        return Batch(values, batch.shapes[: len(places)], "", sources)


class Merge(_Routing, path="_Merge"):
    """Takes each branch's value, or ``None`` if it has no samples, and then each one's rows."""

    variadic = True

    def extends(self, position: int) -> bool:
        return True

    def run(self, call: Call, *inputs: Batch | Deferred | None) -> Batch | Deferred:
        count = len(inputs) // 2
        pairs = zip(inputs[:count], inputs[count:], strict=True)
        used = [(p, r) for p, r in pairs if p is not None and isinstance(r, Batch)]
        parts = [p if p.device == call.device else computed(p).to(call.device) for p, _ in used]
        kinds = {(part.ndim, type_name(part.dtype), part.layout) for part in parts}
        if len(kinds) > 1:
            found = " and ".join("{}-D {} with the layout {!r}".format(*k) for k in sorted(kinds))
            raise TypeError(f"the branches must give the same kind of data, but give {found}")
        if len(parts) == 1:
            return parts[0]
        order = np.empty(call.batch_size, np.int64)
        order[np.concatenate([_places(rows) for _, rows in used])] = np.arange(call.batch_size)
        call.sources = StringTable.concatenate([(p.sources, len(p)) for p in parts])
        call.sources = call.sources and call.sources.take(order)
        if cuda.is_available(call.device):
            return Chain.concatenate([Chain.of(p, call.workspace) for p in parts]).take(order)
        if is_large(sum(p.nbytes for p in parts if isinstance(p, Deferred)), call.device):
            return picked([Chain.of(p, call.workspace) for p in parts], order)
        return Batch.concatenate([*map(computed, parts)]).take(order)


class Pick(_Routing, path="_Pick"):
    """``table[first, second, ...]`` for each sample, given one integer in each input."""

    table: Any

    inputs = ("index",)
    variadic = True
    known_as = "the choice of a magnitude"

    def run(self, call: Call, *inputs: Batch) -> Batch:
        indices = tuple(map(_choices, map(_scalars, inputs), self.table.shape))
        return Batch.from_numpy(self.table[indices]).to(call.device)
