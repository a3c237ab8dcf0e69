"""Random tensors on a GPU, with the values that the host would draw."""

from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._runtime.batch import Batch, starts_of, volumes
from torchdali._runtime.memory import empty

# A thread takes a while to find its place in the stream, so it should have many values to draw.
_KERNEL = Kernel("random.cu", (Entry("draw_tensors", 16384),))


class Formula(NamedTuple):
    """A function of random.cu, the fields that it reads in each sample's job, and its table."""

    name: str
    fields: dict[str, Any]
    table: np.ndarray | None = None


def draw_tensors(
    call: Call, formula: Formula, fractions: int, shapes: np.ndarray, dtype: torch.dtype
) -> Chain:
    """Needs a device with kernels. Each draw takes that many ``fractions`` of the stream."""
    jobs, sizes = _KERNEL.jobs(len(shapes)), volumes(shapes)
    jobs["count"] = sizes
    for name, values in formula.fields.items():
        jobs[name] = values
    for rows, batch in call.batches():
        own, stream = jobs[rows], batch.generator().bit_generator.state["state"]
        halves = np.array([divmod(stream[key], 1 << 64) for key in ("state", "inc")], np.uint64)
        own["state"], own["increment"] = halves[:, ::-1]
        own["first"] = starts_of(sizes[rows])
    nothing = Batch(empty(0, torch.uint8, call.device), np.zeros((len(shapes), 1), np.int64))
    types = {"SOURCE": "u8", "TARGET": C_TYPES[dtype]}
    kernel = _KERNEL.variant(**types, DRAW=formula.name, FRACTIONS=fractions)
    return Chain.of(nothing, call.workspace).then(
        kernel, jobs, _no_reference, shapes=shapes, dtype=dtype, work=sizes, table=formula.table
    )


def _no_reference(index: int, sample: torch.Tensor) -> torch.Tensor:
    raise NotImplementedError("without kernels, the host draws whole batches")
