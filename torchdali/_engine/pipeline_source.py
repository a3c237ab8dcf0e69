"""A pipeline's readers and external sources, which advance in step, as a source of work."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torchdali._data.reader import ReaderFeed
from torchdali._engine.executor import Executor
from torchdali._engine.program import Program
from torchdali._engine.scheduler import Group, Scheduler, WorkSource
from torchdali._engine.shortcuts.direct import DirectRunner
from torchdali._engine.shortcuts.joining import Joiner
from torchdali._engine.skipping import SkipPolicy
from torchdali._engine.statistics import Meter, OutputSizes
from torchdali._engine.work import Outcome, Work
from torchdali._graph.call import explain
from torchdali._graph.node import Node
from torchdali._graph.source import NO_HANDOVER, Chunk, Feed, Handover, Progress, Setup, Source
from torchdali._runtime import stages
from torchdali._runtime.errors import OperatorError
from torchdali._runtime.workspace import Workspace


@dataclass
class Place:
    """Where a pipeline stands after some batch. That changes if a new epoch starts there."""

    progress: Progress


def _name_in_epoch(first: int, position: int) -> str:
    return f"sample {position - first} of its epoch"


class PipelineSource(WorkSource[Place]):
    """All of a pipeline's state. It calls the user's callbacks, on the user's thread.

    Args:
        start: where a restored pipeline stands.
        saved, handovers: for its readers, as in ``Setup``.

    Attributes:
        external: the feeds that get their data from the user, and so set the size of each batch.
    """

    def __init__(
        self,
        pipeline: Any,
        program: Program,
        workspace: Workspace,
        start: Progress,
        saved: Mapping[Node, dict[str, Any]] | None = None,
        handovers: Mapping[Node, Handover] | None = None,
    ) -> None:
        self.program, self.workspace = program, workspace
        self.pipeline = weakref.proxy(pipeline)  # In a cycle it would not free its memory at once.
        self.policy: SkipPolicy = pipeline._new_policy()
        self.batch_size, self.depth = int(pipeline.batch_size), pipeline._depth
        self.meter, self._start, self._saved = Meter(workspace), start, saved or {}
        self.handovers = handovers or {}
        self.feeds: dict[Node, Feed] = {}
        self.readers: dict[Node, ReaderFeed] = {}
        self.external: dict[Node, Feed] = {}
        try:
            for step in program.steps:
                if isinstance(step.node.operator, Source):
                    self.open(step.node, step.seed)
        except Exception:
            self.close()
            raise
        self.runs_users_code = bool(self.external) or pipeline._has_iter_setup
        self._groups_batches = program.can_combine and not self.runs_users_code
        self.executor = Executor(workspace, self.depth)
        self.executor.output_sizes = OutputSizes() if pipeline.enable_memory_stats else None
        is_external = bool(self.feeds) and len(self.external) == len(self.feeds)
        if is_external and Joiner.suits(program, workspace, self.depth):
            self.collector = Joiner(self.executor, workspace)
        else:
            self.collector = DirectRunner(program, self.executor, workspace)
        self._scheduled = self._asked_at = start
        self._delivered = self._last = Place(start)
        self._answers: dict[Node, Chunk | Exception] = {}

    def close(self) -> None:
        self.workspace.workers.abandon()
        for feed in self.feeds.values():
            feed.close()

    def __del__(self) -> None:
        self.workspace.workers.abandon()

    def open(self, node: Node, seed: int) -> Feed:
        source, pipeline = node.operator, self.pipeline
        assert isinstance(source, Source)
        workers = pipeline.py_num_workers, pipeline.py_start_method
        running = *workers, node.location, self._start, self.policy.skips
        resuming = self._saved.get(node), self.handovers.get(node, NO_HANDOVER)
        setup = Setup(self.batch_size, seed, self.workspace, *running, *resuming)
        try:
            self.feeds[node] = feed = source.open(setup)
        except Exception as error:
            raise explain(error, source, node.location) from error
        if feed.sets_batch_size:
            self.external[node] = feed
        if isinstance(feed, ReaderFeed):
            self.readers[node] = feed
            self.policy.data_set_size = max(self.policy.data_set_size or 0, feed.size or 0) or None
        return feed

    @property
    def delivered(self) -> Progress:
        """As of the last batch that the user has had."""
        return self._delivered.progress

    def _gathered(self) -> dict[Node, Chunk | Exception]:
        """What the external sources have given for the next batch. It outlasts a Ctrl-C."""
        if self._asked_at != self._scheduled:
            self._asked_at, self._answers = self._scheduled, {}
        return self._answers

    def require_data(self, node: Node) -> None:
        if node not in self._gathered() and not self.feeds[node].is_ready(True):
            cause = ValueError(f"no data was fed to {node.name!r}; call feed_input")
            raise explain(cause, node.operator, node.location)

    def next(self, is_awaited: bool) -> list[Group[Place]]:
        self.pipeline.iter_setup()
        if is_awaited:
            for node in self.external:
                self.require_data(node)
        elif not all(feed.is_ready(False) for feed in self.external.values()):
            return []
        return [self._next_group()]

    def _next_group(self) -> Group[Place]:
        batches, waves = self.executor.grouping(self.batch_size) if self._groups_batches else (1, 1)
        work = self._advance(batches * waves)
        return Group(work, self._places(batches * waves), waves)

    def _places(self, count: int) -> list[Place]:
        """Of the batches that were scheduled last."""
        places = [Place(self._scheduled.after(at, self.batch_size)) for at in range(1 - count, 1)]
        self._last = places[-1]
        return places

    def failed(self, error: Exception, is_awaited: bool) -> Place:
        return self._places(1)[0]

    def take_back(self, kept: list[Place]) -> None:
        self._last = kept[-1] if kept else self._delivered
        self._scheduled = self._last.progress

    def deliver(self, ticket: Place) -> None:
        self._gathered()  # The user's data is not kept for longer than its batch.
        self._delivered = ticket

    def _ask_external(self) -> tuple[dict[Node, Chunk], list[Exception]]:
        given = self._gathered()
        # Every source is asked even if one fails, or images and labels would fall out of step.
        for node, feed in self.external.items():
            if node not in given:
                try:
                    with stages.Stage(stages.SOURCES):
                        given[node] = feed.next(self._scheduled, self.batch_size)
                except Exception as error:
                    given[node] = error
        chunks = {node: got for node, got in given.items() if isinstance(got, Chunk)}
        failures = [got for got in given.values() if isinstance(got, Exception)]
        if len({chunk.size for chunk in chunks.values()}) > 1:
            found = ", ".join(f"{p.size} from {node.name!r}" for node, p in chunks.items())
            failures.append(OperatorError(f"the external sources differ in batch size: {found}"))
        if failures:  # Their tracebacks hold this object.
            given.clear()
        return chunks, failures

    def _advance(self, batches: int) -> Work:
        at, (chunks, failures) = self._scheduled, self._ask_external()
        errors = [failure for failure in failures if not isinstance(failure, StopIteration)]
        if failures and not errors:
            self._scheduled = at.after(1, self.batch_size, 0)
            raise StopIteration
        size = max((p.size for p in chunks.values()), default=batches * self.batch_size)
        for node, feed in self.feeds.items():
            if node not in self.external:
                chunks[node] = feed.next(at, size)
        self._scheduled = at.after(batches, self.batch_size, size)
        if errors:
            raise errors[0]
        name = partial(_name_in_epoch, at.position - at.iteration * self.batch_size)
        policy = self.policy if self.policy.skips else None
        return Work(self.program, chunks, size, at.position, self.batch_size, policy, name)

    def skip(self, count: float) -> None:
        """Pass over that many batches, when none is in the making. It may meet the epoch's end."""
        try:
            if not self.runs_users_code:
                self._scheduled = self._scheduled.after(int(count), self.batch_size)
            while count and self.runs_users_code:
                self.pipeline.iter_setup()
                self._advance(1)
                count -= 1
        finally:
            self.deliver(self._places(1)[0])

    def reserve(self, positions: int, samples: int) -> Progress:
        """Set these aside for work that is made elsewhere. Returns where they start."""
        at = self._scheduled
        self._scheduled = at._replace(
            position=at.position + positions, samples=at.samples + samples
        )
        self.deliver(self._places(1)[0])
        return at

    def start_epoch(self) -> None:
        self._scheduled = self._scheduled._replace(epoch=self._scheduled.epoch + 1, iteration=0)
        self._last.progress = self._scheduled


class PipelineScheduler(Scheduler[Place]):
    """It times the user's thread, for ``stats``."""

    source: PipelineSource

    def _fill(self, depth: int, leaving: int, urgent: bool) -> None:
        self.source.workspace.workers.require_own_process()
        with self.source.meter.stage(stages.SCHEDULING):
            super()._fill(depth, leaving, urgent)

    def _result(self, timeout: float | None) -> Outcome:
        self.source.workspace.workers.require_own_process()
        with self.source.meter.stage(stages.WAITING):
            return super()._result(timeout)

    def skip(self, count: float) -> None:
        """Pass over that many batches, or to the end of the epoch, making as few as possible."""
        while count and not self.is_empty:
            self.wait()
            self.pop()
            count -= 1
        try:
            if count:
                self.source.skip(0 if self.has_ended else count)
        except StopIteration:
            self.has_ended = True
