"""Which pipeline the current thread is defining, and in which branch of a conditional."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torchdali._runtime.errors import ArgumentError


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = [None]
        self.branches: list[Any] = [None]


_scopes = _Scopes()


def current() -> Any:
    return _scopes.stack[-1]


def is_debugging() -> bool:
    return current() is not None and current()._is_debug


def push(pipeline: Any) -> None:
    _scopes.branches.append(branch() if pipeline is current() else None)
    _scopes.stack.append(pipeline)


def pop() -> None:
    if len(_scopes.stack) == 1:
        raise IndexError("no pipeline is being defined")
    del _scopes.stack[-1], _scopes.branches[-1]


@contextmanager
def suspended() -> Iterator[None]:
    """Within it operators run at once on tensors, even while a pipeline is being defined."""
    push(None)
    try:
        yield
    finally:
        pop()


def branch() -> Any:
    return _scopes.branches[-1]


def enter_branch(new: Any) -> Any:
    """Returns the branch that is left."""
    old, _scopes.branches[-1] = _scopes.branches[-1], new
    return old


def require_branch(expected: Any) -> None:
    if (found := branch()) is not expected:
        where = found.rows._source.location() if found else ""
        raise ArgumentError(
            "an `if` on a node was left early. Its branches cannot use `break`, `return` from "
            f"inside a loop, or raise an exception that is caught outside\n  {where}"
        )
