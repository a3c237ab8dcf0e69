"""Advances a pipeline's sources in step, and keeps batches in the making."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from torchdali._core.batch import Batch
from torchdali._core.errors import OperatorError
from torchdali._core.workspace import Workspace
from torchdali._engine.direct import DirectRunner, Queued
from torchdali._engine.executor import GROUPS_AHEAD, Executor, Outcome, Work
from torchdali._engine.program import Program
from torchdali._graph.call import explain
from torchdali._graph.node import Node
from torchdali._graph.source import Feed, Portion, Setup, Source


class Scheduler:
    """All of a pipeline's state. Its methods run on the user's thread, and so do callbacks.

    Its threads and processes end when their pools are collected. A finalizer must not shut them
    down: the collector may run it on a thread that holds a lock which shutting down needs.

    Attributes:
        depth: how many batches are scheduled ahead.
        is_autonomous: no user code takes part, so nobody can tell how far ahead it works.
    """

    def __init__(
        self,
        program: Program,
        workspace: Workspace,
        batch_size: int,
        depth: int,
        py_workers: tuple[int, str],
        has_iter_setup: bool,
    ) -> None:
        self._program, self.workspace, self._batch_size = program, workspace, batch_size
        self.feeds: dict[Node, Feed] = {}
        self._leaders: dict[Node, Feed] = {}
        self._py_workers = py_workers
        try:
            for step in program.steps:
                if isinstance(step.node.operator, Source):
                    self.open(step.node, step.seed)
        except Exception:
            for feed in self.feeds.values():
                feed.close()
            raise
        self.is_autonomous = not self._leaders and not has_iter_setup
        self.depth = depth
        self._groups_batches = self.is_autonomous and program.is_samplewise
        self._executor = Executor(workspace, self.depth)
        self._direct = DirectRunner(program, self._executor, workspace)
        self._pending: deque[Future[list[Outcome]] | Queued] = deque()
        self._planned: deque[Callable[[], Future[list[Outcome]]]] = deque()
        self._position = 0
        self._epoch_ended = False

    def open(self, node: Node, seed: int) -> Feed:
        source = node.operator
        assert isinstance(source, Source)
        setup = Setup(self._batch_size, seed, self.workspace, *self._py_workers, node.location)
        try:
            self.feeds[node] = feed = source.open(setup)
        except Exception as error:
            raise explain(error, source, node.location) from error
        if feed.sets_batch_size:
            self._leaders[node] = feed
        return feed

    def require_data(self, node: Node) -> None:
        if not self.feeds[node].is_ready(True):
            cause = ValueError(f"no data was fed to {node.name!r}; call feed_input")
            raise explain(cause, node.operator, node.location)

    @property
    def is_empty(self) -> bool:
        return not self._pending

    def fill(self, iter_setup: Callable[[], None], urgent: bool = False) -> None:
        """Schedule batches up to the depth, as far as there is data for them."""
        # Direct work is planned for several batches at once, while the last earlier ones run.
        if len(self._pending) > max(self.depth * 3 // 8, 1) and isinstance(
            self._pending[-1], Queued
        ):
            return
        try:
            self._fill(iter_setup, urgent)
        finally:
            self._direct.flush()

    def _fill(self, iter_setup: Callable[[], None], urgent: bool) -> None:
        while len(self._pending) < self.depth and not self._epoch_ended:
            try:
                iter_setup()
                if urgent and not self._pending:
                    for node in self._leaders:
                        self.require_data(node)
                elif not all(feed.is_ready(False) for feed in self._leaders.values()):
                    return
                self._pending.append(self._start_wave())
            except StopIteration:
                self._epoch_ended = True
            except Exception as error:
                # It is raised in its turn, after the good batches before it.
                failed: Future[list[Outcome]] = Future()
                failed.set_result([error])
                self._pending.append(failed)
                return

    def _start_wave(self) -> Future[list[Outcome]] | Queued:
        batches, waves = 1, 1
        if self._groups_batches:
            batches, waves = self._executor.grouping(self._batch_size)
        while waves > 1 and len(self._planned) <= GROUPS_AHEAD * waves:
            work = self._advance(waves * batches * self._batch_size)
            plan, submit = self._executor.plan(work, waves), self._executor.submit_planned
            self._planned += [partial(submit, plan, work, i, waves, batches) for i in range(waves)]
        if self._planned:
            return self._planned.popleft()()
        work = self._advance(batches * self._batch_size)
        return (
            self._direct.add(work)
            if self._direct.accepts(work)
            else self._executor.submit(work, batches)
        )

    def _advance(self, samples: int) -> Work:
        position, self._position = self._position, self._position + samples
        portions: dict[Node, Portion] = {}
        failures: list[Exception] = []
        # Every source is asked even if one fails, or images and labels would fall out of step.
        for node, feed in self._leaders.items():
            try:
                portions[node] = feed.next(samples)
            except Exception as error:
                failures.append(error)
        sizes = {portion.size for portion in portions.values()}
        if len(sizes) > 1:
            found = ", ".join(f"{p.size} from {node.name!r}" for node, p in portions.items())
            failures.append(OperatorError(f"the external sources differ in batch size: {found}"))
        errors = [failure for failure in failures if not isinstance(failure, StopIteration)]
        if failures and not errors:
            raise StopIteration
        size = max(sizes, default=samples)
        for node, feed in self.feeds.items():
            if node not in self._leaders:
                portions[node] = feed.next(size)
        if errors:
            raise errors[0]
        return Work(self._program, portions, size, position, self._batch_size)

    def take(self) -> list[Batch]:
        """Wait for the oldest batch. Raises ``StopIteration`` if the epoch has none left."""
        if not self._pending:
            raise StopIteration
        # Wait first, so that Ctrl-C does not lose the batch.
        outcomes = self._pending[0].result()
        outcome = outcomes.pop(0)
        if not outcomes:
            self._pending.popleft()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def skip(self, count: float, iter_setup: Callable[[], None]) -> None:
        """Pass over that many batches, or to the end of the epoch, making as few as possible."""
        while count and (self._pending or self._planned):
            if not self._pending:
                self._pending.append(self._planned.popleft()())
            with suppress(Exception):  # Nobody wants this batch, nor its error.
                self.take()
            count -= 1
        while count and not self._epoch_ended:
            try:
                iter_setup()
                self._advance(self._batch_size)
            except StopIteration:
                self._epoch_ended = True
            count -= 1

    def start_epoch(self) -> None:
        if self._epoch_ended:
            self._epoch_ended = False
            for feed in self.feeds.values():
                feed.start_epoch()
