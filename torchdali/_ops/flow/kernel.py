"""Lays out the memory of the optical flow kernels, and lists their launches."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import THREADS, Entry, Kernel
from torchdali._ops.flow.reference import CELL, Settings, sequence_flow
from torchdali._runtime.batch import Batch, volumes

_KERNEL = Kernel("optical_flow.cu", ())
# Two vectors and a constraint.
_CELL_BYTES = 36


def grid_size(size: np.ndarray, grid: int) -> np.ndarray:
    """How many squares of ``grid`` pixels cover the height and the width of each frame."""
    return -(-size // grid)


def add_flow(frames: Chain, hints: Batch | None, settings: Settings) -> Chain:
    """``hints`` has a field for each pair of frames, or one more at the start, which is unused."""
    pairs, size = frames.shapes[:, 0] - 1, frames.shapes[:, 1:3]
    top_levels = settings.top_levels(size)
    jobs = _KERNEL.jobs(len(frames))
    jobs["pairs"], jobs["top_level"] = pairs, top_levels
    jobs["height"], jobs["width"], jobs["channels"] = frames.shapes[:, 1:].T
    jobs["luma"][:, : len(settings.luma)] = settings.luma
    jobs["output_grid"], jobs["hint_grid"] = settings.output_grid, settings.hint_grid
    jobs["uses_previous"] = settings.uses_previous
    top_level = int(top_levels.max(initial=0))
    for level in range(top_level + 1):
        jobs["pyramid_size"] += volumes(grid_size(size, 1 << level)) * (level <= top_levels)
    jobs["cell_count"] = volumes(grid_size(size, CELL << settings.effort.finest_level))
    pyramids = (pairs + 1) * jobs["pyramid_size"] * 2
    jobs["scratch"] = pairs * jobs["cell_count"] * _CELL_BYTES + pyramids
    if hints is not None:
        unused = (hints.shapes[:, 0] - pairs) * volumes(hints.shapes[:, 1:])
        jobs["hints"] = hints.addresses + unused * hints.dtype.itemsize

    def reference(index: int, sequence: torch.Tensor) -> torch.Tensor:
        own = None if hints is None else hints.take(slice(index, index + 1)).samples()[0]
        return sequence_flow(sequence, own, settings)

    entries = _entries(settings, top_level, int(pairs.max(initial=1)))
    return frames.then(
        Kernel(_KERNEL.source, entries),
        jobs,
        reference,
        shapes=np.column_stack([pairs, grid_size(size, settings.output_grid), [2] * len(pairs)]),
        dtype=torch.float32,
        work=(pairs * volumes(size)).clip(max=2**30),  # A job's threads are numbered with ints.
        keep=hints,
    )


def _entries(settings: Settings, top_level: int, pairs: int) -> tuple[Entry, ...]:
    """The arguments of each are those of ``struct Step``."""
    finest_level, rounds, relaxations = settings.effort
    # A pair that needs the result of the one before it has launches of its own.
    together = 1 if settings.uses_previous else pairs
    entries = [
        Entry("flow_halve" if level else "flow_gray", THREADS * 4**level, 0, (level, 0, 0, 0, 0))
        for level in range(top_level + 1)
    ]
    for first in range(0, pairs, together):
        steps = [
            (name, level, CELL << level)
            for level in range(top_level, finest_level - 1, -1)
            for name in ["flow_match", *["flow_relax"] * relaxations] * rounds
        ]
        steps.append(("flow_output", finest_level, settings.output_grid))
        from_level = top_level + 1
        for index, (name, level, grid) in enumerate(steps):
            work = THREADS * grid**2 * pairs // together
            arguments = level, first, first + together, from_level, index % 2
            entries.append(Entry(name, work, arguments=arguments))
            from_level = level
    return tuple(entries)
