"""Computes a large wave in equal parts, so that its decoded images are never all in memory."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch

from torchdali._runtime import profile
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace

# Gives memory for that many elements of a type on a device.
Allocate = Callable[[int, torch.dtype, torch.device], torch.Tensor]


class _Output(Protocol):
    device: torch.device
    dtype: torch.dtype

    @property
    def nbytes(self) -> int: ...

    @property
    def sizes(self) -> np.ndarray: ...

    @property
    def sample_bytes(self) -> np.ndarray: ...


def is_large(nbytes: int, device: torch.device) -> bool:
    """Whether a batch on the CPU is worth keeping uncomputed, in case a later step shrinks it."""
    return device.type == "cpu" and nbytes > profile.of(device).undivided_bytes


def _result_bytes(outputs: Sequence[_Output]) -> int:
    return sum(int(output.sizes.sum()) * output.dtype.itemsize for output in outputs)


def total_bytes(outputs: Sequence[_Output]) -> int:
    """What it takes to compute these one after the other from the same samples."""
    return max(output.nbytes for output in outputs) + _result_bytes(outputs[1:])


def choose(output: _Output, nbytes: int, waves: int, *others: _Output) -> tuple[int, int]:
    """How many parts each wave of some outputs gets, and the bytes that the largest part needs."""
    whole, sizes = (1, nbytes // waves), profile.of(output.device)
    # Parts are copied together, which only pays if the result is the smaller share of memory.
    if nbytes <= sizes.undivided_bytes or nbytes <= 3 * _result_bytes([output, *others]):
        return whole
    # Large samples may crowd into one wave or part, as those that pad a last batch do.
    needs = np.maximum.reduce([each.sample_bytes for each in (output, *others)])
    size = len(needs) // waves
    for count in range(1, size + 1):
        if size % count == 0:
            largest = int(needs.reshape(waves * count, -1).sum(axis=1).max())
            if largest <= sizes.most_part_bytes + needs.max():
                return (count, largest) if largest > sizes.least_part_bytes else whole
    return whole


def compute(
    compute_part: Callable[[int], list[Batch]],
    wave: int,
    parts: int,
    device: torch.device,
    allocate: Allocate,
    workspace: Workspace,
) -> list[Batch]:
    """One wave of each output, given a function that computes one part of each."""
    if parts == 1:
        return compute_part(wave)
    numbers = range(wave * parts, (wave + 1) * parts)
    run = workspace.workers.map if device.type == "cpu" else map
    batches = []
    for pieces in zip(*run(compute_part, numbers), strict=True):
        data = allocate(sum(len(piece.data) for piece in pieces), pieces[0].dtype, device)
        torch.cat([piece.data for piece in pieces], out=data)
        shapes = np.concatenate([piece.shapes for piece in pieces])
        batches.append(Batch(data, shapes, pieces[0].layout))
    workspace.paths.add("wave.in_parts", len(batches[0]))
    return batches
