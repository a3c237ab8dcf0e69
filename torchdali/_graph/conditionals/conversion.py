"""Decides which callables are rewritten, and makes their rewritten clones."""

import functools
import itertools
import linecache
import sys
import sysconfig
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from torchdali._graph.conditionals import tracing as tracing
from torchdali._graph.conditionals.rewriting import RUNTIME, rewrite
from torchdali._graph.node import holds_node
from torchdali._graph.operator import Operator

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MARK = "_torchdali_do_not_convert"
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# These are written in C, and call their first argument.
_HIGHER_ORDER = (map, filter, functools.reduce, itertools.starmap)


def do_not_convert(func: _Function) -> _Function:
    """Keep a function, and all that it calls, from being rewritten for conditionals."""
    setattr(getattr(func, "__func__", func), _MARK, True)
    return func


def _is_ours(value: Any) -> bool:
    is_module = isinstance(value, ModuleType)
    owner = value if isinstance(value, type | FunctionType) else type(value)
    name = value.__name__ if is_module else owner.__module__
    return str(name).partition(".")[0] == "torchdali"


def _rewritten(function: FunctionType) -> Callable[..., Any]:
    original = function.__code__
    linecache.lazycache(original.co_filename, function.__globals__)
    if (code := rewrite(original, original.co_filename)) is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    clone = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    clone.__kwdefaults__ = (function.__kwdefaults__ or {}) | {RUNTIME: sys.modules[__name__]}
    return clone


def _convert_function(function: FunctionType) -> Callable[..., Any]:
    module = function.__globals__.get("__name__", "")
    if hasattr(function, _MARK) or module.partition(".")[0] == "torchdali":
        return function
    is_library = function.__code__.co_filename.startswith(_INSTALLED)
    if not is_library or any(map(_is_ours, [*function.__globals__.values()])):
        return _rewritten(function)
    if module.partition(".")[0] in sys.stdlib_module_names - {"contextlib", "functools"}:
        return function

    # A library that does not know us can still pass nodes on, as `nn.Sequential` does.
    def call(*args: Any, **kwargs: Any) -> Any:
        chosen = _rewritten(function) if holds_node((args, kwargs)) else function
        return chosen(*args, **kwargs)

    return call


def convert(callee: Any) -> Any:
    """Something that does what ``callee`` does, with conditions on nodes traced."""
    if isinstance(callee, FunctionType):
        return _convert_function(callee)
    if isinstance(callee, MethodType):
        return MethodType(convert(callee.__func__), callee.__self__)
    if type(callee) is functools.partial:
        return functools.partial(convert(callee.func), *callee.args, **callee.keywords)
    if any(callee is function for function in _HIGHER_ORDER):
        return lambda function, *args, **kwargs: callee(convert(function), *args, **kwargs)
    if isinstance(callee, type | Operator) or hasattr(type(callee), _MARK):
        return callee
    method = next(
        (vars(c)["__call__"] for c in type(callee).__mro__ if "__call__" in vars(c)), None
    )
    return MethodType(convert(method), callee) if isinstance(method, FunctionType) else callee
