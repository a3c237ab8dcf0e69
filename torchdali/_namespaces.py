"""Fills ``fn`` and ``ops`` from the registry. ``tools/write_stubs.py`` tells editors the same."""

import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torchdali._operators  # noqa: F401
from torchdali._graph.operator import Operator
from torchdali._graph.registry import function_path, public_operators


def function_signature(operator: type[Operator]) -> inspect.Signature:
    by_position = inspect.Parameter.POSITIONAL_ONLY
    inputs = [inspect.Parameter(name, by_position) for name in operator.inputs]
    inputs += [inspect.Parameter(n, by_position, default=None) for n in operator.optional_inputs]
    return inspect.Signature(inputs + operator.parameters_of_signature())


def _as_function(operator: type[Operator], module: str, name: str) -> Callable[..., Any]:
    def function(*values: Any, **arguments: Any) -> Any:
        if operator.positional:
            return operator.create(*values, **arguments)()
        return operator.create(**arguments)(*values)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, operator.__doc__
    function.__signature__ = function_signature(operator)  # type: ignore[attr-defined]
    return function


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, child = name.rpartition(".")
        sys.modules[name] = ModuleType(name, f"The operators of DALI's `{child}` group.")
        sys.modules[name].__path__ = []
        setattr(_module(parent), child, sys.modules[name])
    return sys.modules[name]


def export_classes(package: str) -> None:
    for path, operator in public_operators().items():
        module, _, name = f"{package}.{path}".rpartition(".")
        setattr(_module(module), name, operator)


def export_functions(package: str) -> None:
    for path, operator in public_operators().items():
        module, _, name = f"{package}.{function_path(path)}".rpartition(".")
        setattr(_module(module), name, _as_function(operator, module, name))
