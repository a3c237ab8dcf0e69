"""Computes a large wave in equal parts, which take turns at using the scratch memory."""

import torch

from torchdali._core.batch import Batch
from torchdali._core.deferred import Allocate, Deferred, Waves
from torchdali._core.workspace import empty

_PART_BYTES = 384 << 20


def choose(output: Deferred, nbytes: int, waves: int) -> tuple[int, int]:
    """How many parts each wave gets, and the bytes that the largest part needs."""
    whole = 1, nbytes // waves
    # Parts are copied together, which only pays if the result is the smaller share of memory.
    if nbytes <= _PART_BYTES or nbytes <= 3 * int(output.sizes.sum()) * output.dtype.itemsize:
        return whole
    # Large samples may crowd into one wave or part, as those that pad a last batch do.
    needs, size = output.sample_bytes, len(output) // waves
    for count in range(1, size + 1):
        if size % count == 0:
            largest = int(needs.reshape(waves * count, -1).sum(axis=1).max())
            if largest <= _PART_BYTES + needs.max():
                # A size without a fitting divisor would leave parts too small to fill the GPU.
                return (count, largest) if largest > _PART_BYTES // 32 else whole
    return whole


def prepare(output: Deferred, waves: int, parts: int, allocate: Allocate) -> Waves:
    """The same as ``output.prepare``, with that many parts in each wave."""
    if parts == 1:
        return output.prepare(waves, allocate)
    size, shapes = len(output) // waves, output.shapes
    compute_part, workspace = output.prepare(waves * parts, empty), output.workspace
    # Decoding takes up to eight bytes for a pixel of three.
    workspace.expect_arenas(_PART_BYTES * 8 // 3)

    def compute(wave: int) -> Batch:
        pieces = [compute_part(wave * parts + part) for part in range(parts)]
        first = pieces[0]
        data = allocate(sum(len(piece.data) for piece in pieces), first.dtype, first.device)
        torch.cat([piece.data for piece in pieces], out=data)
        workspace.count("wave.in_parts", size)
        return Batch(data, shapes[wave * size : (wave + 1) * size], first.layout)

    return compute
