"""Locks against other processes, such as the ranks of a job."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchdali._storage.stores import scope as scopes

_PAUSE = 0.02


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The wait for it ends if the work is cancelled."""
    from filelock import FileLock, Timeout  # Importing it adds an exit handler to the process.

    lock = FileLock(path)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=_PAUSE, poll_interval=_PAUSE / 10)
        if not lock.is_locked:
            scopes.stop_if_unwanted()
    try:
        yield
    finally:
        lock.release()
