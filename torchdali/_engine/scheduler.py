"""Advances a pipeline's sources in step, and keeps batches in the making."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torchdali._data.reader import ReaderFeed
from torchdali._engine.direct import DirectRunner, Queued
from torchdali._engine.executor import GROUPS_AHEAD, Executor
from torchdali._engine.program import Program
from torchdali._engine.skipping import SkipPolicy
from torchdali._engine.statistics import Meter
from torchdali._engine.work import Outcome, Work, finished
from torchdali._graph.call import explain
from torchdali._graph.node import Node
from torchdali._graph.source import Feed, Portion, Progress, Setup, Source
from torchdali._runtime import stages
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import OperatorError
from torchdali._runtime.workspace import Workspace


class Wave(NamedTuple):
    """Batches in the making, and the progress after the last of them.

    Attributes:
        group: keeps their group's buffers until the user comes for them, however early they are
            done. Otherwise memory would grow on the day that a slow user first runs ahead.
    """

    future: Future[list[Outcome]] | Queued
    end: Progress
    group: object = None


@dataclass
class Settings:
    """Those of a pipeline that its scheduler needs.

    Attributes:
        depth: how many batches are scheduled ahead.
        py_workers: how many processes a parallel source has, and their start method.
    """

    batch_size: int
    depth: int
    py_workers: tuple[int, str]
    has_iter_setup: bool
    policy: SkipPolicy
    start: Progress


class Scheduler:
    """All of a pipeline's state. Its methods run on the user's thread, and so do callbacks.

    Attributes:
        is_autonomous: no user code takes part, so nobody can tell how far ahead it works.
        delivered: the progress as of the last batch that the user has had.
    """

    def __init__(self, program: Program, workspace: Workspace, settings: Settings) -> None:
        self.program, self.workspace, self._settings = program, workspace, settings
        self.batch_size, self.depth = settings.batch_size, settings.depth
        self.policy, self.meter = settings.policy, Meter(workspace)
        self.feeds: dict[Node, Feed] = {}
        self.readers: dict[Node, ReaderFeed] = {}
        self._leaders: dict[Node, Feed] = {}
        self._pending: deque[Wave] = deque()
        try:
            for step in program.steps:
                if isinstance(step.node.operator, Source):
                    self.open(step.node, step.seed)
        except Exception:
            self.close()
            raise
        self.is_autonomous = not self._leaders and not settings.has_iter_setup
        self._groups_batches = self.is_autonomous and program.is_samplewise
        self._executor = Executor(workspace, self.depth)
        self._direct = DirectRunner(program, self._executor, workspace)
        self._planned: deque[tuple[Callable[[], Future[list[Outcome]]], Progress]] = deque()
        self.delivered = self._scheduled = settings.start
        # What leaders have given for the next batch. It outlasts a Ctrl-C.
        self._gathered: dict[Node, Portion | Exception] = {}
        self._epoch_ended = False

    def close(self) -> None:
        self.workspace.abandon()
        for feed in self.feeds.values():
            feed.close()

    def __del__(self) -> None:
        self.workspace.abandon()
        self._pending.clear()  # Before the workspace goes, which gives unused memory back.

    def open(self, node: Node, seed: int) -> Feed:
        source, settings = node.operator, self._settings
        assert isinstance(source, Source)
        running = *settings.py_workers, node.location, settings.start, self.policy.skips
        setup = Setup(self.batch_size, seed, self.workspace, *running)
        try:
            self.feeds[node] = feed = source.open(setup)
        except Exception as error:
            raise explain(error, source, node.location) from error
        if feed.sets_batch_size:
            self._leaders[node] = feed
        if isinstance(feed, ReaderFeed):
            self.readers[node] = feed
            self.policy.data_set_size = max(self.policy.data_set_size or 0, feed.order.size)
        return feed

    def require_data(self, node: Node) -> None:
        if node not in self._gathered and not self.feeds[node].is_ready(True):
            cause = ValueError(f"no data was fed to {node.name!r}; call feed_input")
            raise explain(cause, node.operator, node.location)

    @property
    def is_empty(self) -> bool:
        return not self._pending

    def fill(self, iter_setup: Callable[[], None], urgent: bool = False) -> None:
        """Schedule batches up to the depth, as far as there is data for them."""
        self._top_up(iter_setup, urgent, 0)

    def refill(self, iter_setup: Callable[[], None]) -> None:
        """The same between ``wait`` and ``take``, where a Ctrl-C cannot lose the batch."""
        self._top_up(iter_setup, False, len(self._pending[0].future.result()) == 1)

    def _top_up(self, iter_setup: Callable[[], None], urgent: bool, leaving: int) -> None:
        self.workspace.require_own_process()
        # Direct work is planned for several batches at once, while the last earlier ones run.
        is_well_filled = len(self._pending) - leaving > max(self.depth * 3 // 8, 1)
        if is_well_filled and isinstance(self._pending[-1].future, Queued):
            return
        with self.meter.stage(stages.SCHEDULING):
            try:
                self._fill(iter_setup, urgent, self.depth + leaving)
            except KeyboardInterrupt:
                # What is not pending yet is scheduled again, so that no batch goes missing.
                self._planned.clear()
                self._scheduled = self._pending[-1].end if self._pending else self.delivered
                raise
            finally:
                self._direct.flush()

    def _fill(self, iter_setup: Callable[[], None], urgent: bool, count: int) -> None:
        while len(self._pending) < count and not self._epoch_ended:
            try:
                iter_setup()
                if urgent and not self._pending:
                    for node in self._leaders:
                        self.require_data(node)
                elif not all(feed.is_ready(False) for feed in self._leaders.values()):
                    return
                self._append(self._start_wave())
            except StopIteration:
                self._epoch_ended, self._gathered = True, {}
            except Exception as error:
                # It is raised in its turn, after the good batches before it.
                self._append(Wave(finished(Outcome(error)), self._scheduled))
                return

    def _append(self, wave: Wave) -> None:
        self._pending += [wave]  # Unlike a call, it gives a signal no chance to come between.
        self._gathered = {}

    def _start_wave(self) -> Wave:
        batches, waves = 1, 1
        if self._groups_batches:
            batches, waves = self._executor.grouping(self.batch_size)
        while waves > 1 and len(self._planned) <= GROUPS_AHEAD * waves:
            work = self._advance(waves * batches)
            plan, submit = self._executor.plan(work, waves), self._executor.submit_planned
            for index in range(waves):
                end = self._scheduled.after((index + 1 - waves) * batches, self.batch_size)
                self._planned.append((partial(submit, plan, work, index, waves, batches), end))
        if self._planned:
            return self._start_planned()
        work = self._advance(batches)
        if self._direct.accepts(work):
            return Wave(self._direct.add(work), self._scheduled)
        return Wave(self._executor.submit(work, batches), self._scheduled)

    def _start_planned(self) -> Wave:
        start, end = self._planned.popleft()
        return Wave(start(), end, start)

    def _ask_leaders(self) -> tuple[dict[Node, Portion], list[Exception]]:
        # Every source is asked even if one fails, or images and labels would fall out of step.
        for node, feed in self._leaders.items():
            if node not in self._gathered:
                try:
                    with stages.Stage(stages.SOURCES):
                        self._gathered[node] = feed.next(self._scheduled, self.batch_size)
                except Exception as error:
                    self._gathered[node] = error
        given = self._gathered
        portions = {node: got for node, got in given.items() if isinstance(got, Portion)}
        failures = [got for got in given.values() if isinstance(got, Exception)]
        if len({portion.size for portion in portions.values()}) > 1:
            found = ", ".join(f"{p.size} from {node.name!r}" for node, p in portions.items())
            failures.append(OperatorError(f"the external sources differ in batch size: {found}"))
        return portions, failures

    def _advance(self, batches: int) -> Work:
        at, (portions, failures) = self._scheduled, self._ask_leaders()
        errors = [failure for failure in failures if not isinstance(failure, StopIteration)]
        if failures and not errors:
            self._scheduled = at.after(1, self.batch_size, 0)
            raise StopIteration
        size = max((p.size for p in portions.values()), default=batches * self.batch_size)
        for node, feed in self.feeds.items():
            if node not in self._leaders:
                portions[node] = feed.next(at, size)
        self._scheduled = at.after(batches, self.batch_size, size)
        if errors:
            raise errors[0]
        start = at.position - at.iteration * self.batch_size
        policy = self.policy if self.policy.skips else None
        return Work(self.program, portions, size, at.position, self.batch_size, policy, start)

    def wait(self) -> Outcome:
        """The oldest batch, once it is done. Raises ``StopIteration`` if the epoch has none."""
        self.workspace.require_own_process()
        if not self._pending:
            raise StopIteration
        with self.meter.stage(stages.WAITING):
            outcome = self._pending[0].future.result()[0]
        if self._pending[0].group is not None:
            # torch reuses pinned memory only after all that its streams held when it was freed,
            # so this comes before the next wave starts.
            self._pending[0] = self._pending[0]._replace(group=None)
        return outcome

    def _pop(self) -> Outcome:
        future, end, _ = self._pending[0]
        outcomes = future.result()
        outcome, is_last = outcomes[0], len(outcomes) == 1
        self.delivered = end.after(1 - len(outcomes), self.batch_size)
        del (self._pending if is_last else outcomes)[0]
        return outcome

    def take(self) -> list[Batch]:
        """Hand the oldest batch over, or raise its error."""
        if not self._pending:
            raise StopIteration
        self.meter.count_batch()
        return self._pop().deliver(self.policy)

    def skip(self, count: float, iter_setup: Callable[[], None]) -> None:
        """Pass over that many batches, or to the end of the epoch, making as few as possible."""
        while count and (self._pending or self._planned):
            if not self._pending:
                self._pending.append(self._start_planned())
            self._pop()
            count -= 1
        if not count:
            return
        if self.is_autonomous:
            self._scheduled = self._scheduled.after(int(count), self.batch_size)
        while count and not self._epoch_ended and not self.is_autonomous:
            try:
                iter_setup()
                self._advance(1)
            except StopIteration:
                self._epoch_ended = True
            finally:
                self._gathered = {}
            count -= 1
        self.delivered = self._scheduled

    def start_epoch(self) -> None:
        if not self._epoch_ended:
            return
        self._epoch_ended = False
        self._scheduled = self._scheduled._replace(epoch=self._scheduled.epoch + 1, iteration=0)
        if self._pending:
            self._pending[-1] = self._pending[-1]._replace(end=self._scheduled)
        else:
            self.delivered = self._scheduled
