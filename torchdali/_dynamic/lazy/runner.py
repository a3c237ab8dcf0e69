"""Runs traces on the executor."""

import functools
import os
import threading
from collections.abc import Callable

import torch

from torchdali._dynamic.lazy.forecast import Forecast
from torchdali._dynamic.lazy.trace import Recipe, Signature, Trace
from torchdali._engine.executor import Executor
from torchdali._engine.work import Work
from torchdali._graph.source import Feed
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.workers import Workers
from torchdali._runtime.workspace import CPU, Workspace

_MOST_RECIPES, _MOST_FORECASTS = 128, 32


class Runner:
    """Threads, memory and programs for one device."""

    def __init__(self, device: torch.device, num_threads: int) -> None:
        self.workspace = Workspace(device, num_threads)
        self._executor = Executor(self.workspace, 1)
        self._recipe: Callable[[Signature], Recipe] = functools.lru_cache(_MOST_RECIPES)(Recipe)

    def run(self, trace: Trace) -> list[Batch]:
        recipe = self._recipe(trace.signature)
        work = recipe.work([trace.counters], trace.data, _feeds(trace), _run_on_host)
        return self._executor.run_here(work).deliver()


def _feeds(trace: Trace) -> list[Feed | None]:
    return [i.reader and i.reader.feed for i in trace.invocations if i.counter is not None]


@functools.cache
def _shared(device: torch.device, num_threads: int, process: int) -> Runner:
    return Runner(device, num_threads)


def shared_runner(device: torch.device, num_threads: int) -> Runner:
    # A forked process has none of its parent's threads, so it needs a runner of its own.
    return _shared(device, num_threads, os.getpid())


def _run_on_host(work: Work) -> list[Batch]:
    return shared_runner(CPU, 1)._executor.run_here(work).deliver()


class ReaderRunner(Runner):
    """Runs what is made from one reader, ahead of time if it can. It ends with the reader."""

    feed: Feed

    def __init__(self, device: torch.device, num_threads: int) -> None:
        super().__init__(device, num_threads)
        self._forecasts: dict[tuple[Signature, int], Forecast] = {}
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self.workspace.workers.abandon()

    def serves(self, device: torch.device) -> bool:
        """It moves to the first GPU that is asked for, and then reads into pinned memory."""
        workspace = self.workspace
        workspace.workers.require_own_process()
        with self._lock:
            if workspace.device == CPU and device != CPU:
                for forecast in self._forecasts.values():
                    forecast.stop()
                workspace.move_to(device)
                workspace.workers = Workers(workspace.workers.count, device)
                self._forecasts, self._executor = {}, Executor(workspace, 1)
        return device in (CPU, workspace.device)

    def run(self, trace: Trace) -> list[Batch]:
        reading = next(invocation for invocation in trace.invocations if invocation.reader)
        # One step may evaluate the same calls twice, as for two crops of each image.
        key = trace.signature, reading.runs
        with self._lock:
            forecast = self._forecasts.pop(key, None)
            for other in self._forecasts.values():
                if other.due < (reading.counter or 0):  # The loop has gone on without it.
                    other.stop()
            if len(self._forecasts) == _MOST_FORECASTS:
                self._forecasts.pop(next(iter(self._forecasts))).stop()
            forecast = forecast or Forecast(self._recipe(key[0]), self.workspace, _run_on_host)
            self._forecasts[key] = forecast
            outcome = forecast.take(trace, _feeds(trace))
        # A file that failed ahead of time may have been written since.
        if outcome is None or isinstance(outcome.outputs, Exception):
            return super().run(trace)
        return outcome.outputs
