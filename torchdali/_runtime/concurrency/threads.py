"""A pool of threads that needs no shutting down, and cannot keep the interpreter from ending."""

import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from torchdali._runtime import process

_IDLE_SECONDS = 0.5
# At the exit, a task that only waits gets the shorter time to stop, and any other the longer one.
_GRACE_SECONDS, _LONGEST_GRACE_SECONDS = 0.5, 30
# A process that uses less of a core than this is waiting.
_IDLE_SHARE = 0.02

exiting = threading.Event()
_pools: weakref.WeakSet["Threads"] = weakref.WeakSet()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def done_now(function: Callable[..., Any], /, *args: Any) -> Future[Any]:
    """Like ``submit``, but on this thread, where an error is raised at once."""
    future: Future[Any] = Future()
    future.set_result(function(*args))
    return future


def fulfil(future: Future[Any], work: Callable[[], Any]) -> None:
    """Give it the outcome of the work, unless it has been cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
    del future, work  # An error's traceback holds this frame.


class Threads(Executor):
    """Up to ``count`` threads, which end when they have had no work for a moment.

    The standard pool's threads last as long as it does, and an exit waits for all of its tasks.

    Args:
        initializer: is called by each thread before its first task.
    """

    def __init__(
        self, count: int, name: str, initializer: Callable[[], None] | None = None
    ) -> None:
        self._count, self._name, self._initializer = count, f"torchdali-{name}", initializer
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]
        self._tasks = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._unfinished = 0
        self._lock = threading.Lock()
        _pools.add(self)
        process.at_exit(_wind_down)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._unfinished += 1
            self._tasks.put((future, lambda: function(*args, **kwargs)))
            if len(self._threads) < min(self._count, self._unfinished):
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)
        return future

    def has_this_thread(self) -> bool:
        with self._lock:
            return threading.current_thread() in self._threads

    def _work(self) -> None:
        own = threading.current_thread()
        if self._initializer is not None:
            self._initializer()
        while True:
            was_idle = not self._run_next()
            with self._lock:
                if not was_idle:
                    self._unfinished -= 1
                elif self._unfinished < len(self._threads | {own}):
                    self._threads.discard(own)
                    if self._threads and not self._unfinished:
                        # A timed `get` waits for ever if it wakes past its deadline and finds that
                        # another thread took the task. So each that leaves wakes the next.
                        self._tasks.put(None)
                    return

    def _run_next(self) -> bool:
        try:
            task = self._tasks.get(timeout=0 if exiting.is_set() else _IDLE_SECONDS)
        except queue.Empty:
            return False
        if task is None:
            return False
        future, run = task
        del task
        fulfil(future, run)
        del future  # An error's traceback holds this frame.
        return True

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Let the threads end as soon as they are idle. It never waits."""
        for _ in range(len(self._threads)):
            self._tasks.put(None)


def _is_inside_torch(thread: threading.Thread) -> bool:
    """As it is while it waits for a GPU."""
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("torch.")


def _wind_down() -> None:
    """A thread that returns from torch's C++ while Python shuts down aborts the process.

    So only threads that may be stuck, such as on a silent server, are left behind.
    """
    exiting.set()
    for pool in [*_pools]:
        pool.shutdown()
    for _ in range(round(_LONGEST_GRACE_SECONDS / _GRACE_SECONDS)):
        deadline, cpu_time = time.monotonic() + _GRACE_SECONDS, time.process_time()
        # One that has only just come back from torch has used no CPU yet, but may call it again.
        was_in_torch = any(map(_is_inside_torch, _living_threads()))
        for thread in _living_threads():
            thread.join(max(deadline - time.monotonic(), 0))
        is_busy = was_in_torch or time.process_time() - cpu_time > _IDLE_SHARE * _GRACE_SECONDS
        if not any(is_busy or _is_inside_torch(thread) for thread in _living_threads()):
            return


def _living_threads() -> list[threading.Thread]:
    return [thread for pool in [*_pools] for thread in pool._threads.copy() if thread.is_alive()]
