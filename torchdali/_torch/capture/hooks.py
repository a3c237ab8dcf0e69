"""Lets library functions act on deferred images, for as long as a batch is being fetched.

A function is reached under many names: `from torchvision.io import decode_image` binds one, and
torchvision keeps its kernels in tables. So no name is replaced. The function itself is lent
another body, which tries the hook and then the original.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

from torch._dynamo.convert_frame import compile_lock
from torch.compiler import is_dynamo_compiling

from torchdali._runtime import process

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A body must have as many free variables as the one that it replaces. It runs with the library's
# globals, so it gets its functions as a default value; `torch.compile` refuses them as constants.
_BODY = """
def enclosing({free}):
    def hooked(*args, _torchdali, **kwargs):
        if False: ({free})
        hook, original, is_compiling = _torchdali
        result = NotImplemented if is_compiling() else hook(*args, **kwargs)
        return original(*args, **kwargs) if result is NotImplemented else result
"""


class _Hook(NamedTuple):
    original: Any
    body: CodeType
    defaults: dict[str, Any]


_hooks: dict[FunctionType, _Hook] = {}
_installed: list[FunctionType] = []
_users = 0
# `torch.compile` fails if a function changes while another thread compiles it.
_lock = compile_lock
process.reset_in_children(_lock)


def _parameters(function: FunctionType) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _copy_of(function: FunctionType) -> FunctionType:
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    copy = FunctionType(function.__code__, *parts)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _hook(own: FunctionType, original: FunctionType) -> _Hook:
    code = compile(_BODY.format(free=", ".join(original.__code__.co_freevars)), "<hook>", "exec")
    for _ in range(2):
        code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
    functions = own, original, is_dynamo_compiling
    return _Hook(original, code, {**(original.__kwdefaults__ or {}), "_torchdali": functions})


def intercepts(*functions: Any) -> Callable[[_Function], _Function]:
    """Offer each call of some Python functions to a hook, which may return ``NotImplemented``.

    The hook gets the function's default values. It is left out if its parameters are not the
    function's, or if the function is ``None``, for then the library is not the one that it knows.
    A hook that takes ``*args`` needs to name only the first parameters.
    """

    def register(hook: Any) -> Any:
        for function in functions:
            if not isinstance(function, FunctionType):
                continue
            original, own = original_of(function), _copy_of(hook)
            if not hook.__code__.co_flags & inspect.CO_VARARGS:
                if _parameters(hook) != _parameters(original):
                    continue
                own.__defaults__, own.__kwdefaults__ = (
                    original.__defaults__,
                    original.__kwdefaults__,
                )
            _hooks[function] = _hook(own, original)
        return hook

    return register


def original_of(function: Any) -> FunctionType:
    """The function without its hook. What it calls may still have hooks."""
    return _hooks[function].original if function in _hooks else _copy_of(function)


def intercepted() -> tuple[FunctionType, ...]:
    return tuple(_hooks)


@contextmanager
def installed() -> Iterator[None]:
    """Other threads see the hooks too, so a hook must leave ordinary images alone."""
    global _users
    with _lock:
        _users += 1
        if len(_installed) < len(_hooks):
            _install()
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _remove()


def _install() -> None:
    for function, hook in [*_hooks.items()][len(_installed) :]:
        _installed.append(function)
        function.__kwdefaults__, function.__code__ = hook.defaults, hook.body
        # `inspect`, TorchScript and the search for patches all look there.
        vars(function).setdefault("__wrapped__", hook.original)


def _remove() -> None:
    while _installed:
        original = _hooks[function := _installed.pop()].original
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        if vars(function).get("__wrapped__") is original:
            del vars(function)["__wrapped__"]
