"""A torch loader whose batches pass through a server's pipeline, ahead of their use."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch.utils.data
from typing_extensions import Self

from torchdali._engine.scheduler import Group, Scheduler, WorkSource
from torchdali._engine.work import Outcome
from torchdali._graph.source import Progress
from torchdali._runtime import stages
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import OperatorError
from torchdali._torch.proxy.nesting import requests_in
from torchdali._torch.proxy.references import Request
from torchdali._torch.proxy.server import DALIServer
from torchdali._torch.proxy.transport import PipingCollate

# Each epoch draws random numbers from a range of its own. So they do not depend on how far an
# earlier epoch had run ahead when the user left it.
_POSITIONS_IN_EPOCH = 1 << 40
# Large inputs wait in shared memory, of which containers have little.
_MOST_GROUP_BYTES = 32 << 20


class _Step(NamedTuple):
    """What torch's loader has given or raised."""

    data: Any
    requests: list[Request]
    error: Exception | None = None


class _Run(NamedTuple):
    inputs: list[Batch] | OperatorError
    size: int
    at: Progress


class _Requests(WorkSource[None]):
    """The requests in the batches of torch's loader, as a source of work.

    Attributes:
        steps: those that have come from the loader, and that the user has not had.
    """

    def __init__(self, server: DALIServer, batches: Iterator[Any]) -> None:
        self.pipeline = source = server._pipe._work_source
        self.executor, self.depth = source.executor, source.depth
        self.steps: deque[_Step] = deque()
        self._server, self._batches = server, batches
        self._at = server._reserve(_POSITIONS_IN_EPOCH, 0)
        self._runs: deque[_Run] = deque()
        self._scheduled, self._group_size = 0, 1

    def fetch(self) -> bool:
        """Take a batch from the loader, unless an error, the end or a plain batch is waiting."""
        if self.steps and not self.steps[-1].requests:
            return False
        try:
            with self.pipeline.meter.stage(stages.SOURCES):
                data = next(self._batches)
        except Exception as error:
            # A traceback would keep the epoch alive after the user has dropped it.
            is_end = isinstance(error, StopIteration)
            self.steps.append(_Step(None, [], StopIteration() if is_end else error))
            return False
        requests = requests_in(data, self._server.proxy.server)
        self._runs += [*map(self._run_of, requests)]
        self.steps += [_Step(data, requests)]
        return True

    def _run_of(self, request: Request) -> _Run:
        size, at = len(request.inputs[0]), self._at
        self._at = at._replace(position=at.position + size, samples=at.samples + size)
        try:
            return _Run(self._server._checked(request), size, at)
        except OperatorError as error:
            return _Run(error, size, at)

    def fetch_for_next_group(self) -> None:
        """One batch in each step keeps slow workers busy, where a group at a time would not."""
        if len(self._runs) - self._scheduled < self._group_size:
            self.fetch()

    def _has(self, count: int) -> bool:
        while len(self._runs) < self._scheduled + count:
            if not self.fetch():
                return False
        return True

    def next(self, is_awaited: bool) -> list[Group[None]]:
        if not self._has(1):
            return []
        first = self._runs[self._scheduled]
        if isinstance(first.inputs, OperatorError):
            self._scheduled += 1
            return [Group(Outcome(first.inputs), [None])]
        batches, waves = 1, 1
        if self.pipeline.program.can_combine:
            batches, waves = self.executor.grouping(first.size)
        most = _MOST_GROUP_BYTES // (sum(batch.nbytes for batch in first.inputs) + 1)
        self._group_size = min(batches * waves, max(most, 1))
        self._has(self._group_size)
        alike = []
        for run in itertools.islice(
            self._runs, self._scheduled, self._scheduled + self._group_size
        ):
            if run.size != first.size or isinstance(run.inputs, OperatorError):
                break
            alike.append(run.inputs)
        waves = max(len(alike) // batches, 1)
        work = self._server._work(alike := alike[: waves * batches], first.at)
        self._scheduled += len(alike)
        return [Group(work, [None] * len(alike), waves)]

    def failed(self, error: Exception, is_awaited: bool) -> None:
        raise error

    def take_back(self, kept: list[None]) -> None:
        self._scheduled = len(kept)

    def deliver(self, ticket: None) -> None:
        # The pipeline's own readers only move on by what the user has had.
        self._server._reserve(0, self._runs[0].size)
        self._scheduled -= 1
        del self._runs[0]


class _Epoch:
    def __init__(self, server: DALIServer, batches: Any) -> None:
        self._server, self._batches = server, batches
        self._source = _Requests(server, batches)
        self._scheduler = Scheduler(self._source)
        self._outcomes: list[Outcome] = []

    def __del__(self) -> None:
        # With Python functions in the pipeline, later batches wait for the turn of earlier ones.
        if not self._source.pipeline.program.ordered:
            self._scheduler.cancel()

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        source, scheduler = self._source, self._scheduler
        source.pipeline.workspace.workers.require_own_process()
        source.fetch_for_next_group()
        while len(self._outcomes) < len(source.steps[0].requests):
            with source.pipeline.meter.stage(stages.WAITING):
                scheduler.wait()
            scheduler.refill()
            self._outcomes += [scheduler.pop()]
        step, outcomes, self._outcomes = source.steps.popleft(), self._outcomes, []
        if step.error is not None:
            try:
                raise step.error
            finally:
                del step  # The error's traceback holds this frame, which must not hold the error.
        for request, outcome in zip(step.requests, outcomes, strict=True):
            self._server._finish(request, outcome)
        return self._server.produce_data(step.data)


class DataLoader(torch.utils.data.DataLoader):
    """torch's loader, with the outputs of the server's pipeline in place of its proxy's references.

    The arguments after ``dali_server`` are those of torch's loader.
    """

    def __init__(self, dali_server: DALIServer, *args: Any, **kwargs: Any) -> None:
        if not isinstance(dali_server, DALIServer):
            raise TypeError(f"the first argument must be a DALIServer, but is {dali_server!r:.80}")
        super().__init__(*args, **kwargs)
        self.dali_server = dali_server

    def __iter__(self) -> Any:
        collate = self.collate_fn
        self.collate_fn = PipingCollate(collate) if self.num_workers else collate
        try:
            return _Epoch(self.dali_server, super().__iter__())
        finally:
            self.collate_fn = collate  # Frameworks copy a loader by its attributes.
