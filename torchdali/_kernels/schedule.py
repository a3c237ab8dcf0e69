"""The one scheduler of kernels that take a job for each sample or frame; see jobs.cuh.

Each sample has a list of jobs of its own, and a round does the next job of every list. However the
lists differ, a round launches each kernel once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._kernels import cuda
from torchdali._kernels.kernel import THREADS, Kernel
from torchdali._runtime.batch import starts_of
from torchdali._runtime.memory.pinned import upload
from torchdali._runtime.memory.scratch import scratch
from torchdali._runtime.workspace import Workspace

# An address is absolute, or counts from memory that only exists later. As in jobs.cuh.
INPUT, ARENA, OUTPUT, _TABLES = (base << 60 for base in range(1, 5))
# The columns of `JobHeader`, in jobs that are rows.
SOURCE, TARGET, TABLE, SCRATCH = range(4)

# Queues one wave's kernels, given the tensors that `INPUT` and `OUTPUT` stand for.
Runner = Callable[[int, torch.Tensor, torch.Tensor], None]


def as_rows(jobs: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and plain rows much faster."""
    return jobs.view(np.int64).reshape(len(jobs), jobs.itemsize // 8)


def aligned(sizes: Any) -> Any:
    return (sizes + 15) & -16


def shared_work(work: np.ndarray) -> int:
    """Kernels loop, so a few large samples need not give all the others idle blocks."""
    return int(min(work.max(), 2 * work.sum() // len(work) + 1)) if len(work) else 0


@dataclass
class _Jobs:
    """All the jobs of one kernel, with those of slot ``i`` from ``bounds[i]`` on."""

    kernel: Kernel
    rows: np.ndarray
    bounds: list[int]
    work: int
    # For some entries, how many jobs need them in each slot.
    demand: dict[str, list[int]]


class Schedule:
    """Collects the jobs of several waves. A job's slot is ``wave * rounds + round``.

    Args:
        arena_bytes: for each wave, how much the jobs' addresses take of the ``ARENA``.
    """

    def __init__(self, rounds: int, arena_bytes: list[int]) -> None:
        self._rounds, self._arena_bytes = rounds, arena_bytes
        self._room = arena_bytes  # With the jobs' scratch memory, which comes after that.
        self._tables: list[np.ndarray] = []
        self._next_table = _TABLES
        self._jobs: list[_Jobs] = []

    def add_table(self, table: np.ndarray) -> int:
        """Returns the address that it will have."""
        address = self._next_table
        self._tables.append(table)
        self._next_table += aligned(table.nbytes)
        return address

    def add(
        self, kernel: Kernel, rows: np.ndarray, slots: np.ndarray, work: int, **needs: np.ndarray
    ) -> None:
        """Add all the jobs of one kernel. Their ``scratch`` is still a number of bytes.

        Args:
            work: what the thread blocks of one job are meant for; see ``shared_work``.
            needs: by name, the entries that only some jobs need, with a mask of those jobs.
        """
        count = len(self._room) * self._rounds
        demand = {
            entry: np.bincount(slots[mask], minlength=count).tolist()
            for entry, mask in needs.items()
        }
        if np.count_nonzero(slots[1:] < slots[:-1]):
            order = slots.argsort(kind="stable")
            rows, slots = rows[order], slots[order]
        bounds = slots.searchsorted(np.arange(count + 1))
        if np.count_nonzero(rows[:, SCRATCH]):
            places = starts_of(np.append(aligned(rows[:, SCRATCH]), 0))
            bases = np.repeat(self._arena_bytes, self._rounds)
            rows[:, SCRATCH] = places[:-1] + (bases - places[bounds[:-1]] + ARENA)[slots]
            needed = (bases + np.diff(places[bounds])).reshape(-1, self._rounds).max(axis=1)
            self._room = np.maximum(self._room, needed).tolist()
        self._jobs.append(_Jobs(kernel, rows, bounds.tolist(), work, demand))

    def upload(self, device: torch.device, workspace: Workspace, keep: Any = None) -> Runner:
        """Send everything in one copy. ``keep`` owns other memory that the jobs point into."""
        groups, rounds, room = self._jobs, self._rounds, self._room
        modules = [cuda.load(group.kernel.source, group.kernel.defines, device) for group in groups]
        memory, addresses = upload([*self._tables, *(group.rows for group in groups)], device)
        loaded = list(zip(groups, modules, addresses[len(self._tables) :], strict=True))

        def run(
            wave: int, source: torch.Tensor, target: torch.Tensor, kept: Any = (memory, keep)
        ) -> None:
            arena = scratch(room[wave], device) if room[wave] else target
            bases = [0, source.data_ptr(), arena.data_ptr(), target.data_ptr(), addresses[0]]
            launches = []
            for slot in range(wave * rounds, (wave + 1) * rounds):
                for group, module, jobs_at in loaded:
                    first, end = group.bounds[slot : slot + 2]
                    if first == end:
                        continue
                    for entry in group.kernel.entries:
                        if entry.name in group.demand and not group.demand[entry.name][slot]:
                            continue
                        share = entry.work_per_block
                        blocks = max(-(-group.work // share), 1) if share else 1
                        grid = entry.name, blocks * (end - first), THREADS, entry.shared_bytes
                        fields = [jobs_at + first * group.rows.strides[0], blocks, *bases]
                        launches.append((module, grid, [*fields, *entry.arguments]))
                    workspace.paths.add(f"{group.kernel.name}.cuda", end - first)
            cuda.launch(launches, device)
            workspace.paths.add("kernel.launches", len(launches))

        return run
