"""Computes a large wave in equal parts, so that its decoded images are never all in memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import empty

if TYPE_CHECKING:
    from torchdali._runtime.deferred import Allocate, Deferred, Waves

# By type of device: the most that a wave may need undivided, and the most and least for a part.
# On the CPU each thread has a part of its own. On a GPU they take turns, and each must fill it.
_LIMITS = {"cpu": (128 << 20, 8 << 20, 0), "cuda": (384 << 20, 384 << 20, 12 << 20)}


def is_large(nbytes: int, device: torch.device) -> bool:
    """Whether a batch on the CPU is worth keeping uncomputed, in case a later step shrinks it."""
    return device.type == "cpu" and nbytes > _LIMITS["cpu"][0]


def choose(output: Deferred, nbytes: int, waves: int) -> tuple[int, int]:
    """How many parts each wave gets, and the bytes that the largest part needs."""
    whole, (undivided, most, least) = (1, nbytes // waves), _LIMITS[output.device.type]
    # Parts are copied together, which only pays if the result is the smaller share of memory.
    if nbytes <= undivided or nbytes <= 3 * int(output.sizes.sum()) * output.dtype.itemsize:
        return whole
    # Large samples may crowd into one wave or part, as those that pad a last batch do.
    needs, size = output.sample_bytes, len(output) // waves
    for count in range(1, size + 1):
        if size % count == 0:
            largest = int(needs.reshape(waves * count, -1).sum(axis=1).max())
            if largest <= most + needs.max():
                return (count, largest) if largest > least else whole
    return whole


def prepare(output: Deferred, waves: int, parts: int, allocate: Allocate) -> Waves:
    """The same as ``output.prepare``, with that many parts in each wave."""
    if parts == 1:
        return output.prepare(waves, allocate)
    size, shapes = len(output) // waves, output.shapes
    compute_part, workspace = output.prepare(waves * parts, empty), output.workspace
    on_threads = output.device.type == "cpu"

    def compute(wave: int) -> Batch:
        numbers = range(wave * parts, (wave + 1) * parts)
        pieces = (
            workspace.map(compute_part, numbers) if on_threads else [*map(compute_part, numbers)]
        )
        first = pieces[0]
        data = allocate(sum(len(piece.data) for piece in pieces), first.dtype, first.device)
        torch.cat([piece.data for piece in pieces], out=data)
        workspace.count("wave.in_parts", size)
        return Batch(data, shapes[wave * size : (wave + 1) * size], first.layout)

    return compute
