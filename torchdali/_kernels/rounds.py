"""Follows each sample of a chain back through its steps, to give each job a round and addresses."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchdali._kernels.kernel import Kernel
from torchdali._kernels.schedule import (
    ARENA,
    INPUT,
    OUTPUT,
    SOURCE,
    TABLE,
    TARGET,
    Schedule,
    aligned,
    as_rows,
    shared_work,
)
from torchdali._runtime.batch import Batch, wave_offsets
from torchdali._runtime.deferred import Deferred, Waves, computed
from torchdali._runtime.memory import empty
from torchdali._runtime.workspace import Workspace

# A value's name is its step's serial number, and below that its place among the step's outputs.
_PLACE_BITS = 24
_serial_numbers = itertools.count()


class Producer:
    """Gives one value for each of some samples."""

    def __init__(self, count: int, nbytes: int) -> None:
        self.serial = next(_serial_numbers)
        self.values = np.arange(self.serial << _PLACE_BITS, (self.serial << _PLACE_BITS) + count)
        self.bytes_per_sample = nbytes // max(count, 1)


class Root(Producer):
    def __init__(self, value: Batch | Deferred) -> None:
        super().__init__(len(value), value.nbytes)
        self.value = value


class Pass(Producer):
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
        super().__init__(len(inputs), int(sizes.sum() + jobs["scratch"].sum()))
        self.kernel, self.owners, self.inputs, self.sizes = kernel, owners, inputs, sizes
        self.jobs, self.work, self.table, self.keep = as_rows(jobs), shared_work(work), table, keep


def is_root(values: np.ndarray, steps: dict[int, Producer]) -> np.ndarray:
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
        self, final: np.ndarray, steps: dict[int, Producer], offsets: np.ndarray, waves: int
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
            self.rounds, self.addresses[len(final) :] = 1, offsets + OUTPUT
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
        self.addresses[rounds[0][0]] = offsets + OUTPUT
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
        room = aligned(room).reshape(waves, -1)
        places = (room.cumsum(axis=1) - room).reshape(count, 2) + ARENA
        for index, (values, samples) in enumerate(rounds):
            self.addresses[values] = places[samples, index % 2]
        self.arena_bytes = room.sum(axis=1).tolist()

    def place(self, rows: np.ndarray, passes: list[Pass]) -> np.ndarray:
        """Give the passes' jobs their addresses. Returns their slots."""
        if self.is_plain:
            count, owners = len(passes[0].values), passes[0].owners
            own = slice(None) if owners is None else owners
            rows[:, SOURCE] += self.addresses[:count][own]
            rows[:, TARGET] += self.addresses[count:][own]
            return np.arange(count)[own] // (count // len(self.arena_bytes))
        places = [np.arange(len(s.jobs)) if s.owners is None else s.owners for s in passes]
        starts = [self.starts[step.serial] for step in passes]
        values = np.concatenate(places) + np.repeat(starts, [*map(len, places)])
        rows[:, SOURCE] += self.addresses[self.inputs[values]]
        rows[:, TARGET] += self.addresses[values]
        return self.slots[values]

    def locate_roots(self, roots: list[Root], count: int, waves: int) -> tuple[Waves | None, Any]:
        """One deferred root is computed wave by wave, and returned. The others are needed now."""
        lazy, compute, batches = None, None, []
        for root in roots:
            value, start = root.value, self.starts[root.serial]
            if isinstance(value, Deferred) and value.result is None and len(value) == count:
                if lazy is None:
                    lazy, compute = value, value.prepare(waves, empty)
                    offsets = wave_offsets(value.shapes, waves) * value.dtype.itemsize + INPUT
                if value is lazy:
                    self.addresses[start : start + count] = offsets
                    continue
            batches.append(computed(value))
            self.addresses[start : start + len(value)] = batches[-1].addresses
        return compute, batches


def prepare(
    final: np.ndarray,
    steps: dict[int, Producer],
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
    schedule, by_kernel = Schedule(routes.rounds, routes.arena_bytes), defaultdict(list)
    for step in routes.passes:
        by_kernel[step.kernel].append(step)
    for kernel, passes in by_kernel.items():
        rows = np.concatenate([step.jobs for step in passes])
        tables = [0 if step.table is None else schedule.add_table(step.table) for step in passes]
        if any(tables):
            rows[:, TABLE] += np.repeat(tables, [len(step.jobs) for step in passes])
        schedule.add(kernel, rows, routes.place(rows, passes), max(step.work for step in passes))
    run = schedule.upload(device, workspace, (inputs, [step.keep for step in routes.passes]))
    return lambda wave, target: run(
        wave, compute_root(wave).data if compute_root else target, target
    )
