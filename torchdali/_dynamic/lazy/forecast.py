"""Makes the next batches of a loop before the loop asks for them.

A training loop makes the same calls in every step, and only its counters move on: the reader's
position and the seeds. Once they have moved evenly for a few steps, the next values are easy to
guess. A batch is only used if the guess was exactly right, so this changes no result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import add, sub

import numpy as np
import torch

from torchdali._dynamic.lazy.expression import Data
from torchdali._dynamic.lazy.trace import Counters, Recipe, Trace
from torchdali._engine.executor import Executor
from torchdali._engine.scheduler import Group, Scheduler, WorkSource
from torchdali._engine.work import Outcome, Work
from torchdali._graph.source import Feed
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace

_DEPTH = 3
# How many even steps it waits for. Each wrong guess that comes early doubles that.
_LEAST_PATIENCE, _MOST_PATIENCE = 2, 256
_STEPS_THAT_PAY = 8
_MOST_COMPARED_BYTES = 64 << 10


@dataclass
class _Steps(WorkSource[None]):
    """The steps after ``last``, as a source of work."""

    executor: Executor
    recipe: Recipe
    data: Sequence[Data]
    feeds: Sequence[Feed | None]
    run: Callable[[Work], list[Batch]]
    last: Counters
    stride: Counters
    depth: int = _DEPTH

    def next(self, is_awaited: bool) -> list[Group[None]]:
        size = self.recipe.batch_size
        follows = all(by == size for by, feed in zip(self.stride, self.feeds, strict=True) if feed)
        may_group = follows and self.recipe.program.can_combine
        batches, waves = self.executor.grouping(size) if may_group else (1, 1)
        steps = []
        for _ in range(batches * waves):
            self.last = tuple(map(add, self.last, self.stride))
            steps.append(self.last)
        work = self.recipe.work(steps, self.data, self.feeds, self.run)
        return [Group(work, [None] * len(steps), waves)]

    def failed(self, error: Exception, is_awaited: bool) -> None:
        raise error

    def take_back(self, kept: list[None]) -> None:
        """A forecast starts over after any interruption."""

    def deliver(self, ticket: None) -> None:
        """The loop's own reader and generators keep the count."""


def _is_same(first: Data, second: Data) -> bool:
    one, other = first.batch, second.batch
    if first is second:
        return True
    if one.data.is_cuda or one.nbytes > _MOST_COMPARED_BYTES or one.sources or other.sources:
        return False
    return (
        (one.dtype, one.layout) == (other.dtype, other.layout)
        and np.array_equal(one.shapes, other.shapes)
        and torch.equal(one.packed().data.view(torch.uint8), other.packed().data.view(torch.uint8))
    )


class Forecast:
    """Follows one evaluation in the body of a loop, from step to step.

    Args:
        run: runs small work at once.

    Attributes:
        due: the position of the first reader at which it expects to be asked again.
    """

    def __init__(
        self, recipe: Recipe, workspace: Workspace, run: Callable[[Work], list[Batch]]
    ) -> None:
        self._recipe, self._workspace, self._run = recipe, workspace, run
        self._executor: Executor | None = None
        self._scheduler: Scheduler[None] | None = None
        self._data: Sequence[Data] = ()
        self._last: Counters = ()
        self._stride: Counters = ()
        self._even_steps, self._patience, self.due = 0, _LEAST_PATIENCE, 0

    def take(self, trace: Trace, feeds: Sequence[Feed | None]) -> Outcome | None:
        """The outcome of this step, if it was foreseen."""
        is_alike = bool(self._last) and all(map(_is_same, self._data, trace.data))
        stride = tuple(map(sub, trace.counters, self._last)) if is_alike else ()
        if not stride or stride != self._stride or min(stride) < 0:
            self.stop()
        self._data, self._last, self._stride = trace.data, trace.counters, stride
        self._even_steps += bool(stride)
        reader = next(at for at, feed in enumerate(feeds) if feed)
        self.due = self._last[reader] + (stride[reader] if stride else 0)
        try:
            if self._scheduler is not None:
                self._scheduler.wait()
                self._scheduler.refill()
                self._workspace.paths.add("step.foreseen", self._recipe.batch_size)
                return self._scheduler.pop()
            if self._even_steps >= self._patience:
                self._start(feeds)
        except BaseException as error:
            self.stop()
            if not isinstance(error, Exception):  # Any other is for the step that it belongs to.
                raise
        return None

    def _start(self, feeds: Sequence[Feed | None]) -> None:
        self._executor = self._executor or Executor(self._workspace, _DEPTH)
        known = self._recipe, self._data, feeds, self._run, self._last, self._stride
        self._scheduler = Scheduler(_Steps(self._executor, *known))
        self._scheduler.fill()

    def stop(self) -> None:
        if self._scheduler is not None:
            self._scheduler.cancel()
            has_paid = self._even_steps >= self._patience + _STEPS_THAT_PAY
            doubled = min(2 * self._patience, _MOST_PATIENCE)
            self._patience = _LEAST_PATIENCE if has_paid else doubled
        self._scheduler, self._even_steps = None, 0
