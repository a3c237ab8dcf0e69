"""Runs batches that are already on the GPU from the user's thread, on the user's stream.

Such work only plans and launches kernels. Handing it to another thread would cost more than doing
it, and the batches that are prefetched together can share one round of planning.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from torchdali._engine import executor
from torchdali._engine.executor import Executor
from torchdali._engine.program import Program
from torchdali._engine.work import Outcome, Work, without_buffers
from torchdali._graph.call import Call
from torchdali._graph.source import Chunk, Source
from torchdali._ops.structure.reorder import PermuteBatch
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda import streams
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.memory import empty
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace

_MOST_HOST_BYTES = 256 << 10


class _Consecutive(Deferred):
    """Batches of one size, which are its waves."""

    def __init__(self, batches: list[Batch], workspace: Workspace) -> None:
        self._batches, self.device, self.workspace = batches, batches[0].device, workspace
        self.layout, self.dtype = batches[0].layout, batches[0].dtype
        self.shapes = np.concatenate([batch.shapes for batch in batches])
        self.sources = StringTable.concatenate([(batch.sources, len(batch)) for batch in batches])

    @property
    def nbytes(self) -> int:
        return sum(batch.nbytes for batch in self._batches)

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        if waves == len(self._batches):
            return lambda wave: self._batches[wave].packed()
        return Batch.concatenate(self._batches).split(waves).__getitem__


class Queued:
    """Like a future, for a batch whose kernels are on a stream. It keeps their inputs alive."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self._outcomes = [Outcome(RuntimeError("the batch was interrupted"))]
        self._done: torch.cuda.Event | None = None

    def launch(self, plan: list[Waves], wave: int, stream: torch.cuda.Stream | None) -> None:
        self._plan = plan
        self._outcomes = self.work.outcomes([output(wave) for output in self.work.owning(plan)], 1)
        if stream is not None:
            self._done = torch.cuda.Event(blocking=True)
            self._done.record(stream)

    def fail(self, error: Exception) -> None:
        self._outcomes = [self.work.failure(error)]

    def done(self) -> bool:
        return self._done is None or self._done.query()

    def result(self, timeout: float | None = None) -> list[Outcome]:
        if self._done is not None and not self.done():
            self._done.synchronize()
        self._done = None
        return self._outcomes


class DirectRunner:
    def __init__(self, program: Program, planner: Executor, workspace: Workspace) -> None:
        self._planner, self._workspace = planner, workspace
        self._waiting: list[Queued] = []
        self._is_possible = executor.gains_from_groups(workspace) and not program.may_block
        # Joining the batches of a source would take a copy, unless its consumer can wait for them.
        # `permute_batch` cannot, but planning it for each batch takes longer than that copy.
        permuted = {
            step.node.inputs[0]._source
            for step in program.steps
            if isinstance(step.node.operator, PermuteBatch)
        }
        self._may_join = program.can_combine and all(
            step.defers or step.node.device == "cpu" or step.node in permuted
            for step in program.steps
            if isinstance(step.node.operator, Source)
        )

    def accepts(self, work: Work) -> bool:
        if not self._is_possible or any(p.batches is None for p in work.chunks.values()):
            return False
        batches = [batch for chunk in work.chunks.values() for batch in chunk.batches or ()]
        others = [batch.nbytes for batch in batches if batch.device != self._workspace.device]
        return len(others) < len(batches) and sum(others) <= _MOST_HOST_BYTES

    def add(self, work: Work) -> Queued:
        self._waiting.append(Queued(work))
        return self._waiting[-1]

    def flush(self, in_the_making: int) -> None:
        """Launch all the work that has been added."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        device = self._workspace.device
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            if len(waiting) > 1 and self._may_join and self._launch_together(waiting):
                return
            for queued in waiting:
                try:
                    queued.work.run_skipping(partial(self._launch_alone, queued))
                except Exception as error:
                    queued.fail(error)
                self._workspace.paths.add("wave.direct", queued.work.size)

    def _stream(self) -> torch.cuda.Stream | None:
        device = self._workspace.device
        return streams.current(device) if device.type == "cuda" else None

    def _launch_alone(self, queued: Queued, work: Work) -> None:
        queued.launch(self._planner.plan_now(work, 1, empty), 0, self._stream())

    def _launch_together(self, waiting: list[Queued]) -> bool:
        first, works = waiting[0].work, [queued.work for queued in waiting]
        size = first.size * len(works)
        if works[-1].position + first.size != first.position + size:
            return False
        if any(work.size != first.size for work in works):
            return False
        chunks = {
            node: Chunk(size, partial(_load, [work.chunks[node].load for work in works]))
            for node in first.chunks
        }
        try:
            joined = Work(first.program, chunks, size, first.position, first.size)
            plan, stream = self._planner.plan_now(joined, len(works), empty), self._stream()
            for wave, queued in enumerate(waiting):
                queued.launch(plan, wave, stream)
        except Exception as error:  # Only the batch with the bad sample may fail.
            without_buffers(error)
            self._workspace.paths.add("wave.retried", size)
            return False
        self._workspace.paths.add("wave.joined", size)
        return True


def _load(loads: list[Callable[[Call], list[Batch]]], call: Call) -> list[Deferred]:
    outputs = zip(*(load(call) for load in loads), strict=True)
    return [_Consecutive([*batches], call.workspace) for batches in outputs]
