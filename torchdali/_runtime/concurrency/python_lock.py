"""A lock that lets only one of a pipeline's batches run Python at a time.

NumPy and torch release the GIL in nearly every call. Threads that make hundreds of tiny calls
would hand it back and forth each time, which costs more than the calls do. So a batch keeps the
lock until it really has to wait: for files, for host decoders, or for the GPU.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torchdali._runtime.stages import Stage


class _Held(threading.local):
    lock: Any = None


_held = _Held()


@contextmanager
def holding(lock: Any) -> Iterator[None]:
    """Hold ``lock``, unless it is ``None``."""
    with lock or nullcontext():
        _held.lock = lock
        try:
            yield
        finally:
            _held.lock = None


@contextmanager
def released() -> Iterator[None]:
    """Give the lock up, if this thread holds it. Take any other lock inside this, not around it."""
    lock, _held.lock = _held.lock, None
    if lock is not None:
        lock.release()
    try:
        yield
    finally:
        if lock is not None and not lock.acquire(blocking=False):
            with Stage(None):
                lock.acquire()
        _held.lock = lock
