"""Keeps batches in the making, and hands them over in order. Pipelines and loaders all use it."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from torchdali._engine.executor import GROUPS_AHEAD, Executor
from torchdali._engine.shortcuts.direct import DirectRunner, Queued
from torchdali._engine.shortcuts.joining import Held, Joiner
from torchdali._engine.work import Outcome, Work, finished

# What a source needs to know of one batch once the user comes for it.
Ticket = TypeVar("Ticket")


@dataclass
class Group(Generic[Ticket]):
    """Batches of one size that are planned together.

    Attributes:
        work: for the executor, or else the outcome of one batch that needs none.
        tickets: one for each batch.
        waves: how many equal runs of batches it is computed in.
    """

    work: Work | Outcome
    tickets: list[Ticket]
    waves: int = 1


class WorkSource(ABC, Generic[Ticket]):
    """Chooses the samples of each batch. It is only called on the user's thread.

    Attributes:
        depth: how many waves run ahead of the user.
        collector: takes single batches that are better started together.
    """

    executor: Executor
    depth: int
    collector: DirectRunner | Joiner | None = None

    @abstractmethod
    def next(self, is_awaited: bool) -> list[Group[Ticket]]:
        """The next batches, or none if there is no data yet. An epoch ends in ``StopIteration``.

        Args:
            is_awaited: the user is waiting, and no earlier batch is left.
        """

    @abstractmethod
    def failed(self, error: Exception, is_awaited: bool) -> Ticket:
        """The ticket of the batch that ``next`` failed on. It raises if no batch was used up."""

    @abstractmethod
    def take_back(self, kept: list[Ticket]) -> None:
        """``next`` was interrupted. Whatever it chose after these batches must come again."""

    @abstractmethod
    def deliver(self, ticket: Ticket) -> None:
        """Count a batch as the user's, even if it has failed. A saved state starts after it."""


@dataclass
class _Wave(Generic[Ticket]):
    """Batches that run together.

    Attributes:
        tickets: of those that the user has not had yet.
        start: it also keeps their group's buffers until the user comes for them, however early
            they are done. Otherwise memory would grow on the day that a slow user runs ahead.
    """

    tickets: list[Ticket]
    start: Callable[[], Any] | None
    plan: Future[Any] | None = None
    future: Any = None

    def started(self) -> Future[list[Outcome]] | Queued | Held:
        if self.future is None and self.start is not None:
            self.future = self.start()
        return self.future


def _submit(executor: Executor, work: Work, batches: int) -> Future[list[Outcome]]:
    # After a Ctrl-C a wave may be started twice, and the two runs must share nothing.
    return executor.submit(replace(work, skips=[]), batches)


class Scheduler(Generic[Ticket]):
    """Call ``wait``, ``refill`` and ``pop`` for each batch. Only the last uses the batch up.

    So a Ctrl-C in anything that takes time loses no batch.

    Attributes:
        has_ended: the source has no more batches in this epoch. Some may still be in the making.
    """

    def __init__(self, source: WorkSource[Ticket]) -> None:
        # This comes first, so that the batches are freed before the source gives memory back.
        self._waves: deque[_Wave[Ticket]] = deque()
        self.source, self.has_ended = source, False
        self._planned_ahead = 0

    @property
    def is_empty(self) -> bool:
        return not self._waves

    def tickets(self) -> Iterator[Ticket]:
        """Of all the batches in the making."""
        return itertools.chain.from_iterable(wave.tickets for wave in self._waves)

    def fill(self, urgent: bool = False) -> None:
        """Start waves up to the source's depth. ``urgent`` means that the user wants a batch."""
        if not self._has_enough(0):
            self._fill(max(self.source.depth, urgent), 0, urgent)

    def refill(self) -> None:
        """The same for a user who is about to take the oldest batch."""
        if self.source.depth and not self._has_enough(leaving := len(self._waves[0].tickets) == 1):
            self._fill(self.source.depth, leaving, False)

    def _has_enough(self, leaving: int) -> bool:
        """Direct work is planned for several batches at once, while the last earlier ones run."""
        waves, few = self._waves, max(self.source.depth * 3 // 8, 1)
        if (left := len(waves) - leaving) <= 1 or not isinstance(last := waves[-1].future, Queued):
            return False
        return left > few or last.done()  # If the GPU is idle, it is the planning that takes time.

    def _fill(self, depth: int, leaving: int, urgent: bool) -> None:
        waves, collector = self._waves, self.source.collector
        try:
            is_flowing = True
            while True:
                # Of a group, one more wave waits for a thread. That thread can then go on at once,
                # and the GPU need not wait for the user's thread to wake up.
                for wave in itertools.islice(waves, depth + leaving + bool(self._planned_ahead)):
                    wave.started()
                is_full = len(waves) >= depth + leaving + self._planned_ahead
                if is_full or self.has_ended or not is_flowing:
                    return
                is_flowing = self._extend(urgent and not waves)
        finally:
            if collector is not None:
                collector.flush(len(waves) - leaving)

    def _extend(self, is_awaited: bool) -> bool:
        """Returns whether the source may have more."""
        try:
            groups = self.source.next(is_awaited)
            # Unlike a call, `+=` gives a signal no chance to come in between.
            self._waves += [wave for group in groups for wave in self._split(group)]
        except StopIteration:
            self.has_ended = True
            return False
        except Exception as error:  # It is raised in its turn, after the good batches before it.
            ticket = self.source.failed(error, is_awaited)
            self._waves += self._split(Group(Outcome(error), [ticket]))
            return False
        except BaseException:
            self.source.take_back([*self.tickets()])
            raise
        if groups:
            self._planned_ahead = GROUPS_AHEAD * groups[-1].waves if groups[-1].waves > 1 else 0
        return bool(groups)

    def _split(self, group: Group[Ticket]) -> list[_Wave[Ticket]]:
        executor, collector = self.source.executor, self.source.collector
        work, tickets, count = group.work, [*group.tickets], group.waves
        if isinstance(work, Outcome):
            return [_Wave(tickets, partial(finished, work))]
        if collector is not None and collector.accepts(work):
            return [_Wave(tickets, partial(collector.add, work))]
        if count == 1:
            return [_Wave(tickets, partial(_submit, executor, work, len(tickets)))]
        plan, batches = executor.plan(work, count), len(tickets) // count
        start = partial(executor.submit_planned, plan, work)
        return [
            _Wave(tickets[at * batches :][:batches], partial(start, at, count, batches), plan)
            for at in range(count)
        ]

    def wait(self, timeout: float | None = None) -> tuple[Outcome, Ticket]:
        """The oldest batch, once it is done. Raises ``StopIteration`` if the epoch has none."""
        if not self._waves:
            self.fill(urgent=True)
        if not self._waves:
            raise StopIteration
        wave, outcome = self._waves[0], self._result(timeout)
        # torch reuses pinned memory only after all that its streams held when it was freed, so
        # this comes before the next wave starts.
        wave.start = wave.plan = None
        return outcome, wave.tickets[0]

    def _result(self, timeout: float | None) -> Outcome:
        return self._waves[0].started().result(timeout)[0]

    def pop(self) -> Outcome:
        """Use up the batch that ``wait`` has given."""
        wave = self._waves[0]
        outcomes = wave.future.result()
        outcome = outcomes[0]
        self.source.deliver(wave.tickets[0])
        del outcomes[0], wave.tickets[0]
        if not wave.tickets:
            del self._waves[0]
        return outcome

    def run_now(self, group: Group[Ticket], timeout: float | None = None) -> Outcome:
        """Make one batch out of turn."""
        return self._split(group)[0].started().result(timeout)[0]

    def cancel(self) -> None:
        """Drop all batches. Waves that have not begun never will."""
        while self._waves:
            wave = self._waves.pop()
            for future in (wave.future, wave.plan):
                if isinstance(future, Future):
                    future.cancel()
