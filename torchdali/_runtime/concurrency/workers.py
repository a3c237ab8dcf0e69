"""The threads of one pipeline."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextvars import copy_context
from typing import Any, TypeVar

import torch

from torchdali._runtime.concurrency import python_lock, threads
from torchdali._runtime.cuda import driver

_Result = TypeVar("_Result")


class Workers:
    """``count`` threads for operators' tasks, and any further pools, which all end together."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.count = count
        self._begin = driver.ignore_captures if device.type == "cuda" else None
        self._pools: list[threads.Threads] = []
        self._pool = self.pool(count, "worker")
        self._process, self._is_abandoned = os.getpid(), False

    def pool(self, count: int, name: str) -> threads.Threads:
        self._pools.append(threads.Threads(count, name, self._begin))
        return self._pools[-1]

    def abandon(self) -> None:
        """Nobody will ask for its batches. It takes no lock, so the collector may call it."""
        self._is_abandoned = True
        for pool in self._pools:
            pool.shutdown()

    def stop_if_abandoned(self) -> None:
        if self._is_abandoned or threads.exiting.is_set():
            raise CancelledError

    def require_own_process(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError(
                "this pipeline or iterator was started before the process forked, and its threads "
                "stayed with the parent. Make it in the process that uses it; if CUDA is already "
                'in use, start that process with the "spawn" method'
            )

    def start(self, task: Callable[[Any], _Result], items: Iterable[Any]) -> list[Future[_Result]]:
        """Begin ``task(item)`` for every item on the worker threads.

        A worker does them itself, at once, or all workers might come to wait for each other.
        """
        if torch.is_inference_mode_enabled():  # Only in that mode can its tensors be written.
            task = torch.inference_mode()(task)
        submit = threads.done_now if self._pool.has_this_thread() else self._pool.submit
        # The context tells a task's requests to storage which pipeline they are for.
        return [submit(copy_context().run, self._unless_abandoned, task, item) for item in items]

    def _unless_abandoned(self, task: Callable[[Any], _Result], item: Any) -> _Result:
        self.stop_if_abandoned()
        return task(item)

    def map(self, task: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        return self.finish(self.start(task, items))

    def run(self, task: Callable[[Any], None], items: Sequence[Any]) -> None:
        """Do ``task(item)`` for every item, on the worker threads if there are several."""
        if len(items) == 1:
            task(items[0])
        else:
            self.map(task, items)

    def run_shared(self, task: Callable[[Any], None], items: Sequence[Any], most: int) -> None:
        """The same with one hand-over for each of at most that many threads."""

        def run_share(first: int) -> None:
            for item in items[first::count]:
                self._unless_abandoned(task, item)

        count = max(min(most, self.count, len(items)), 1)
        self.run(run_share, range(count))

    @staticmethod
    def finish(tasks: list[Future[_Result]]) -> list[_Result]:
        """Wait for all of ``tasks``, which may share buffers, then raise the first failure."""
        with python_lock.released():
            wait(tasks)
        return [task.result() for task in tasks]
