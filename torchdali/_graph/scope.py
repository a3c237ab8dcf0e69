"""Which pipeline the current thread is defining."""

import threading
from typing import Any


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


_scopes = _Scopes()


def current() -> Any:
    return _scopes.stack[-1] if _scopes.stack else None


def push(pipeline: Any) -> None:
    _scopes.stack.append(pipeline)


def pop() -> None:
    _scopes.stack.pop()
