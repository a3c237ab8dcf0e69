"""Turns the steps of a chain into launches: one for each kernel in each round of each wave."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._kernels import cuda
from torchdali._kernels.kernel import THREADS, Kernel
from torchdali._runtime.batch import Batch, starts_of, wave_offsets
from torchdali._runtime.deferred import Deferred, Waves, computed
from torchdali._runtime.workspace import Workspace, empty, scratch, upload

# A value's name is its step's serial number, and below that its place among the step's outputs.
_PLACE_BITS = 24
_serial_numbers = itertools.count()
# An address is absolute, or counts from memory that only exists later. As in jobs.cuh.
_ROOT, _ARENA, _OUTPUT, _TABLES = (base << 60 for base in range(1, 5))
_SOURCE, _TARGET, _TABLE, _SCRATCH = range(4)


class Step:
    """Gives one value for each of some samples."""

    def __init__(self, count: int, nbytes: int) -> None:
        self.serial = next(_serial_numbers)
        self.values = np.arange(self.serial << _PLACE_BITS, (self.serial << _PLACE_BITS) + count)
        self.bytes_per_sample = nbytes // max(count, 1)


class Root(Step):
    def __init__(self, value: Batch | Deferred) -> None:
        super().__init__(len(value), value.nbytes)
        self.value = value


class Pass(Step):
    """A kernel's jobs. ``owners`` has the sample of each, unless there is one for each sample."""

    def __init__(
        self,
        kernel: Kernel,
        jobs: np.ndarray,
        owners: np.ndarray | None,
        inputs: np.ndarray,
        sizes: np.ndarray,
        work: np.ndarray,
        table: np.ndarray | None,
        keep: Any,
    ) -> None:
        self.scratch_bytes = int(jobs["scratch"].sum())
        super().__init__(len(inputs), int(sizes.sum()) + self.scratch_bytes)
        self.kernel, self.owners, self.inputs, self.sizes = kernel, owners, inputs, sizes
        # NumPy copies records field by field, and plain rows much faster.
        self.jobs = jobs.view(np.int64).reshape(len(jobs), jobs.itemsize // 8)
        self.table, self.keep = table, keep
        # Kernels loop, so a few large samples need not give all the others idle blocks.
        self.work = int(min(work.max(), 2 * work.sum() // len(work) + 1)) if len(work) else 0


def is_root(values: np.ndarray, steps: dict[int, Step]) -> np.ndarray:
    serials = sorted(steps)
    roots = np.array([isinstance(steps[serial], Root) for serial in serials])
    return roots[np.searchsorted(serials, values >> _PLACE_BITS)]


class _Routes:
    """Where the values that lead to ``final`` are. Arrays have one entry for each value.

    Attributes:
        starts: by serial number, the entry of each step's first value.
        slots: the wave and the round that make a value, as one number; -1 if nothing needs it.
        arena_bytes: what each wave needs for the values between its rounds.
    """

    def __init__(
        self, final: np.ndarray, steps: dict[int, Step], offsets: np.ndarray, waves: int
    ) -> None:
        # Roots come first.
        order = sorted(steps.values(), key=lambda step: isinstance(step, Pass))
        self.passes = [step for step in order if isinstance(step, Pass)]
        *starts, total = itertools.accumulate((len(step.values) for step in order), initial=0)
        self.starts = {step.serial: start for step, start in zip(order, starts, strict=True)}
        self.inputs, self.addresses = np.empty(total, np.int64), np.empty(total, np.int64)
        self.arena_bytes = [0] * waves
        first, last = order[0], self.passes[-1]
        # One kernel for all samples is the usual case, and needs none of the searching below.
        self.is_plain = len(order) == 2 and final is last.values and last.inputs is first.values
        if self.is_plain:
            self.rounds, self.addresses[len(final) :] = 1, offsets + _OUTPUT
            return
        serials = sorted(steps)
        shifts = np.array([self.starts[serial] - (serial << _PLACE_BITS) for serial in serials])

        def entries(values: np.ndarray) -> np.ndarray:
            return values + shifts[np.searchsorted(serials, values >> _PLACE_BITS)]

        made = self.starts[self.passes[0].serial]
        self.inputs[made:] = entries(np.concatenate([step.inputs for step in self.passes]))
        # From the last round to the first: its values, and the samples that they belong to.
        rounds = [(entries(final), np.arange(len(final)))]
        while (going_on := (earlier := self.inputs[rounds[-1][0]]) >= made).any():
            rounds.append((earlier[going_on], rounds[-1][1][going_on]))
        self.rounds, self.slots = len(rounds), np.full(total, -1)
        for index, (values, samples) in enumerate(reversed(rounds)):
            self.slots[values] = samples // (len(final) // waves) * len(rounds) + index
        self.addresses[rounds[0][0]] = offsets + _OUTPUT
        if len(rounds) > 1:
            self._place_in_arena(rounds[1:], made, len(final), waves)

    def _place_in_arena(
        self, rounds: list[tuple[np.ndarray, np.ndarray]], made: int, count: int, waves: int
    ) -> None:
        """Each sample has two places, which its rounds write in turn."""
        sizes = np.concatenate([step.sizes for step in self.passes])
        room = np.zeros((count, 2), np.int64)
        for index, (values, samples) in enumerate(rounds):
            room[samples, index % 2] = np.maximum(room[samples, index % 2], sizes[values - made])
        room = _aligned(room).reshape(waves, -1)
        places = (room.cumsum(axis=1) - room).reshape(count, 2) + _ARENA
        for index, (values, samples) in enumerate(rounds):
            self.addresses[values] = places[samples, index % 2]
        self.arena_bytes = room.sum(axis=1).tolist()

    def place(self, rows: np.ndarray, passes: list[Pass]) -> tuple[np.ndarray, np.ndarray]:
        """Give the passes' jobs their addresses. Returns them in order of slot, and the slots."""
        if self.is_plain:
            count, owners = len(passes[0].values), passes[0].owners
            own = slice(None) if owners is None else owners
            rows[:, _SOURCE] += self.addresses[:count][own]
            rows[:, _TARGET] += self.addresses[count:][own]
            return rows, np.arange(count)[own] // (count // len(self.arena_bytes))
        places = [np.arange(len(s.jobs)) if s.owners is None else s.owners for s in passes]
        starts = [self.starts[step.serial] for step in passes]
        values = np.concatenate(places) + np.repeat(starts, [*map(len, places)])
        rows[:, _SOURCE] += self.addresses[self.inputs[values]]
        rows[:, _TARGET] += self.addresses[values]
        order = (slots := self.slots[values]).argsort(kind="stable")
        return rows[order], slots[order]

    def locate_roots(self, roots: list[Root], count: int, waves: int) -> tuple[Waves | None, Any]:
        """One deferred root is computed wave by wave, and returned. The others are needed now."""
        lazy, compute, batches = None, None, []
        for root in roots:
            value, start = root.value, self.starts[root.serial]
            if isinstance(value, Deferred) and value.result is None and len(value) == count:
                if lazy is None:
                    lazy, compute = value, value.prepare(waves, empty)
                    offsets = wave_offsets(value.shapes, waves) * value.dtype.itemsize + _ROOT
                if value is lazy:
                    self.addresses[start : start + count] = offsets
                    continue
            batches.append(computed(value))
            self.addresses[start : start + len(value)] = batches[-1].addresses
        return compute, batches


def _aligned(sizes: Any) -> Any:
    return (sizes + 15) & -16


@dataclass
class _Jobs:
    """All the jobs of one kernel, with those of slot ``i`` from ``bounds[i]`` on."""

    kernel: Kernel
    rows: np.ndarray
    bounds: list[int]
    work: int


def _collect(
    passes: list[Pass], routes: _Routes, table_starts: dict[int, int], room: list[int]
) -> _Jobs:
    """Also raises ``room``, the arena's size in each wave, to hold the jobs' scratch memory."""
    rows = np.concatenate([step.jobs for step in passes])
    if any(step.table is not None for step in passes):
        starts = [table_starts.get(step.serial, 0) + _TABLES for step in passes]
        rows[:, _TABLE] += np.repeat(starts, [len(step.jobs) for step in passes])
    rows, slots = routes.place(rows, passes)
    bounds = slots.searchsorted(np.arange(len(room) * routes.rounds + 1))
    if any(step.scratch_bytes for step in passes):
        places = starts_of(np.append(_aligned(rows[:, _SCRATCH]), 0))
        bases = np.repeat(routes.arena_bytes, routes.rounds)
        rows[:, _SCRATCH] = places[:-1] + (bases - places[bounds[:-1]] + _ARENA)[slots]
        needed = (bases + np.diff(places[bounds])).reshape(len(room), -1).max(axis=1)
        room[:] = np.maximum(room, needed).tolist()
    return _Jobs(passes[0].kernel, rows, bounds.tolist(), max(step.work for step in passes))


def prepare(
    final: np.ndarray,
    steps: dict[int, Step],
    offsets: np.ndarray,
    waves: int,
    device: torch.device,
    workspace: Workspace,
) -> Callable[[int, torch.Tensor], None]:
    """Returns a function that writes one wave's ``final`` values at byte ``offsets`` of a tensor.

    Each final value must come from a ``Pass``.
    """
    routes = _Routes(final, steps, offsets, waves)
    roots = [step for step in steps.values() if isinstance(step, Root)]
    compute_root, inputs = routes.locate_roots(roots, len(final), waves)
    tables = {step.serial: step.table for step in routes.passes if step.table is not None}
    starts = itertools.accumulate((_aligned(table.nbytes) for table in tables.values()), initial=0)
    table_starts, room = dict(zip(tables, starts, strict=False)), list(routes.arena_bytes)
    by_kernel = defaultdict(list)
    for step in routes.passes:
        by_kernel[step.kernel].append(step)
    groups = [_collect(passes, routes, table_starts, room) for passes in by_kernel.values()]
    modules = [cuda.load(group.kernel.source, group.kernel.defines, device) for group in groups]
    memory, addresses = upload([*tables.values(), *(group.rows for group in groups)], device)
    kept = memory, inputs, [step.keep for step in routes.passes]
    rounds = routes.rounds

    def run(wave: int, target: torch.Tensor, kept: Any = kept) -> None:
        root = compute_root(wave).data if compute_root else target
        arena = scratch(room[wave], device) if room[wave] else target
        bases = [0, root.data_ptr(), arena.data_ptr(), target.data_ptr(), addresses[0]]
        launches = []
        for slot in range(wave * rounds, (wave + 1) * rounds):
            for group, module, jobs_at in zip(
                groups, modules, addresses[len(tables) :], strict=True
            ):
                first, end = group.bounds[slot : slot + 2]
                if first == end:
                    continue
                for stage in group.kernel.stages:
                    share = stage.work_per_block
                    blocks = max(-(-group.work // share), 1) if share else 1
                    grid = stage.name, blocks * (end - first), THREADS, stage.shared_bytes
                    fields = [jobs_at + first * group.rows.strides[0], blocks, *bases]
                    launches.append((module, grid, fields))
                workspace.count(f"{group.kernel.name}.cuda", end - first)
        cuda.launch(launches, device)
        workspace.count("chain.launches", len(launches))

    return run
