"""Plans the encoded images of several batches of external sources together, as a reader's are.

A reader can be asked for a whole group at once. The user's code cannot: it may follow the training
loop, so it must run when it would anyway. Groups are therefore made of batches that have already
been prefetched, and have up to half as many as the prefetch depth.
"""

from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from torchdali._engine import executor
from torchdali._engine.executor import Executor
from torchdali._engine.program import Program
from torchdali._engine.work import Outcome, Work
from torchdali._graph.call import Call
from torchdali._graph.source import Chunk
from torchdali._ops.image.decode import ImageDecoder
from torchdali._ops.sources.external import may_be_files
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import files

# With fewer batches in the making, the GPU would be idle while a group is planned.
LEAST_DEPTH = 4


@dataclass
class _JoinedWork(Work):
    """Its parts are the batches that it was made of, so each fails or skips as it would alone."""

    batches: list[Work] = field(default_factory=list)

    def part(self, index: int, count: int) -> Work:
        size = len(self.batches) // count
        return _joined(self.batches[index * size :][:size])


def _joined(works: list[Work]) -> Work:
    first = works[0]
    if len(works) == 1:
        return replace(first, skips=[])  # It may run more than once.
    size = first.size * len(works)
    chunks = {
        node: Chunk(size, partial(_load, [work.chunks[node] for work in works]))
        for node in first.chunks
    }
    return _JoinedWork(first.program, chunks, size, first.position, first.size, batches=works)


def _load(chunks: list[Chunk], call: Call) -> list[Batch]:
    outputs = zip(*(chunk.load(call) for chunk in chunks), strict=True)
    return [_concatenated([*batches], call.workspace) for batches in outputs]


def _concatenated(batches: list[Batch], workspace: Workspace) -> Batch:
    if may_be_files(batches[0]):
        shapes = np.concatenate([batch.shapes for batch in batches])
        addresses = np.concatenate([batch.addresses for batch in batches])
        data, offsets = files.gather(addresses, shapes[:, 0], workspace)
        whole = Batch(data, shapes, batches[0].layout, None, offsets)
    else:
        whole = Batch.concatenate(batches)
    whole.sources = StringTable.concatenate([(batch.sources, len(batch)) for batch in batches])
    return whole


class Held:
    """Like a future, for a batch that waits for others to join it. It can also go alone."""

    def __init__(self, work: Work, runner: Executor) -> None:
        self.work, self._runner = work, runner
        self.place: tuple[Future[list[Outcome]], int] | None = None

    def result(self, timeout: float | None = None) -> list[Outcome]:
        if self.place is None:
            self.place = self._runner.submit(_joined([self.work]), 1), 0
        wave, index = self.place
        return [wave.result(timeout)[index]]


class Joiner:
    def __init__(self, runner: Executor, workspace: Workspace) -> None:
        self._runner, self._workspace = runner, workspace
        self._waiting: list[Held] = []

    @staticmethod
    def suits(program: Program, workspace: Workspace, depth: int) -> bool:
        decodes = any(isinstance(step.node.operator, ImageDecoder) for step in program.steps)
        is_worth_it = decodes and depth >= LEAST_DEPTH and executor.gains_from_groups(workspace)
        return is_worth_it and program.can_combine

    def accepts(self, work: Work) -> bool:
        is_given = all(chunk.batches is not None for chunk in work.chunks.values())
        return is_given and work.size == work.batch_length

    def add(self, work: Work) -> Held:
        self._waiting.append(Held(work, self._runner))
        return self._waiting[-1]

    def flush(self, in_the_making: int) -> None:
        """Start the waiting batches once they are half of all, or once they fill a group."""
        self._waiting = [held for held in self._waiting if held.place is None]
        while self._waiting:
            batches, waves = self._runner.grouping(self._waiting[0].work.size)
            half = max(in_the_making // 2, 1)
            if len(self._waiting) < min(batches * waves, half):
                return
            run = self._consecutive(min(batches * waves, half))
            self._start(run, max(n for n in range(1, batches + 1) if len(run) % n == 0))
            del self._waiting[: len(run)]

    def _consecutive(self, most: int) -> list[Held]:
        """A failure, a short batch or the end of an epoch leaves a gap in the positions."""
        first, run = self._waiting[0].work, self._waiting[:most]
        for number, held in enumerate(run):
            if held.work.position != first.position + number * first.size:
                return run[:number]
        return run

    def _start(self, run: list[Held], batches: int) -> None:
        work, waves = _joined([held.work for held in run]), len(run) // batches
        if waves == 1:
            futures = [self._runner.submit(work, batches)]
        else:
            start = partial(self._runner.submit_planned, self._runner.plan(work, waves), work)
            futures = [start(wave, waves, batches) for wave in range(waves)]
        for number, held in enumerate(run):
            held.place = futures[number // batches], number % batches
        self._workspace.paths.add("wave.joined", work.size * (len(run) > 1))
