"""Shares a check among processes, which can be ended at once and may crash without harm."""

import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from torchdali._cli.check.sources import Finding, Listing, Report, Samples, Verdict
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU, Workspace

_Job = tuple[Listing | Samples, range]
# Each new interpreter would take seconds to import torch.
_PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else None)


def _serve(connection: Connection, limits: Limits) -> None:
    """The settings that it changes are those of a process of its own."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # What a fork inherits is the parent's to free.
    torch.set_num_threads(1)
    workspace, parent = Workspace(CPU, 1, limits), multiprocessing.parent_process()
    assert parent is not None
    source: Any = None
    while parent.sentinel not in wait([connection, parent.sentinel]):
        other, indices = connection.recv()
        source = source if other is None else other
        source.examine(workspace, indices, report := Report())
        connection.send(report)


class _Worker:
    def __init__(self, limits: Limits) -> None:
        self.connection, far_end = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(far_end, limits), daemon=True)
        self._process.start()
        far_end.close()
        self.source: Listing | Samples | None = None
        self.indices = range(0)

    def start(self, source: Listing | Samples, indices: range) -> None:
        # A container's index is large, so it is sent only once.
        self.connection.send((None if source is self.source else source, indices))
        self.source, self.indices = source, indices

    def stop(self) -> int:
        self._process.kill()
        self._process.join()
        self.connection.close()
        return self._process.exitcode


class _Queue:
    """Listings go first, so that the total is soon known."""

    def __init__(self, workers: int) -> None:
        self.jobs: deque[_Job] = deque()
        self._workers = workers

    def extend(self, sources: Iterable[Listing | Samples]) -> None:
        sources = [*sources]
        self.jobs += [(s, range(len(s))) for s in sources if isinstance(s, Samples)]
        self.jobs.extendleft((s, range(1)) for s in sources[::-1] if isinstance(s, Listing))

    def take(self) -> _Job:
        source, indices = self.jobs.popleft()
        if isinstance(source, Samples):
            size = min(source.most_at_once, -(-len(source) // self._workers))
            if len(indices) > size:
                self.jobs.appendleft((source, indices[size:]))
            indices = indices[:size]
        return source, indices


def _after_crash(worker: _Worker, queue: _Queue) -> Report:
    status, source, indices = worker.stop(), worker.source, worker.indices
    assert source is not None
    if len(indices) > 1:
        queue.jobs.extendleft((source, range(index, index + 1)) for index in indices)
        return Report()
    name = source.name(indices[0]) if isinstance(source, Samples) else source.path
    reason = f"the process that read it crashed or ran out of memory (exit status {status})"
    discovered = int(isinstance(source, Listing))
    return Report([Finding(Verdict.BAD, name, reason)], checked=1, discovered=discovered)


def examine(
    sources: Iterable[Listing | Samples], limits: Limits, workers: int
) -> Generator[Report, None, None]:
    """Reports as they come. Closing the generator ends the processes."""
    queue = _Queue(workers)
    queue.extend(sources)
    idle: list[_Worker] = []
    busy: dict[Any, _Worker] = {}
    try:
        while queue.jobs or busy:
            while queue.jobs and len(busy) < workers:
                worker = idle.pop() if idle else _Worker(limits)
                busy[worker.connection] = worker
                worker.start(*queue.take())
            connection: Any = wait([*busy])[0]
            try:
                report = connection.recv()
                idle.append(busy.pop(connection))
            except (EOFError, ConnectionError):
                report = _after_crash(busy.pop(connection), queue)
            queue.extend(report.sources)
            yield report
    finally:
        for worker in [*idle, *busy.values()]:
            worker.stop()
