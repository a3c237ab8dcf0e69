"""How the callbacks of parallel external sources reach spawned workers."""

from collections.abc import Callable
from typing import Any, TypeVar

__all__ = ["pickle_by_value"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def pickle_by_value(fun: _Function) -> _Function:
    """Send the function's code and the globals that it uses, in place of its name."""
    # cloudpickle does so for every function that it cannot find again by name.
    fun.__qualname__ = f"<by value>.{fun.__qualname__}"
    return fun
