"""Stops a run before a step holds a large batch on the host, if it can run in parts instead."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class OverBudget(BaseException):
    """It is no error, so no handler of errors may catch it."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class _Thread(threading.local):
    """A task on a worker thread has no budget, for it may serve other batches too."""

    most_bytes: int | None = None


_thread = _Thread()


def current() -> int | None:
    """For a task of this batch that runs on another thread."""
    return _thread.most_bytes


@contextmanager
def limited(most_bytes: int | None) -> Iterator[None]:
    outer, _thread.most_bytes = _thread.most_bytes, most_bytes
    try:
        yield
    finally:
        _thread.most_bytes = outer


def lift() -> None:
    """The rest of this run has no budget."""
    _thread.most_bytes = None


def require(nbytes: int) -> None:
    """Call it before taking that much memory for all the samples of a batch."""
    if _thread.most_bytes is not None and nbytes > _thread.most_bytes:
        raise OverBudget(nbytes)
