"""Fills ``fn`` and ``ops`` from the registry. ``tools/write_stubs.py`` tells editors the same."""

import functools
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from torchdali import _data, _ops
from torchdali._graph.arguments import suggestion
from torchdali._graph.operator import Operator
from torchdali._graph.registry import function_path, public_operators

# An operator registers itself when its module is imported.
for _package in _ops, _data:
    for _found in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_found.name)


def function_signature(operator: type[Operator]) -> inspect.Signature:
    by_position = inspect.Parameter.POSITIONAL_ONLY
    inputs = [inspect.Parameter(name, by_position) for name in operator.inputs]
    inputs += [inspect.Parameter(n, by_position, default=None) for n in operator.optional_inputs]
    if operator.variadic:
        inputs.append(inspect.Parameter("more", inspect.Parameter.VAR_POSITIONAL))
    arguments = [
        parameter.replace(default=operator.function_defaults.get(parameter.name, parameter.default))
        for parameter in operator.parameters_of_signature()
    ]
    return inspect.Signature(inputs + arguments)


def _as_function(operator: type[Operator], module: str, name: str) -> Callable[..., Any]:
    def function(*values: Any, **arguments: Any) -> Any:
        arguments = operator.function_defaults | arguments
        if operator.positional:
            return operator.create(*values, **arguments)()
        return operator.create(**arguments)(*values)

    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, operator.__doc__
    function.__signature__ = function_signature(operator)  # type: ignore[attr-defined]
    return function


def _report_missing(module: ModuleType, name: str) -> NoReturn:
    known = [member for member in vars(module) if not member.startswith("_")]
    raise AttributeError(f"{module.__name__} has no operator {name!r}. {suggestion(name, known)}")


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, child = name.rpartition(".")
        sys.modules[name] = ModuleType(name, f"The operators of DALI's `{child}` group.")
        sys.modules[name].__path__ = []
        sys.modules[name].__spec__ = ModuleSpec(name, None, is_package=True)
        setattr(_module(parent), child, sys.modules[name])
    module = sys.modules[name]
    vars(module).setdefault("__getattr__", functools.partial(_report_missing, module))
    return module


def export(path: str, make: Callable[[str, str], Any]) -> None:
    """Add a member to a module. ``make`` is given the names of both."""
    module, _, name = path.rpartition(".")
    setattr(_module(module), name, make(module, name))


def export_classes(package: str) -> None:
    for path, operator in public_operators().items():
        module, _, name = f"{package}.{path}".rpartition(".")
        setattr(_module(module), name, operator)


def export_functions(package: str) -> None:
    for path, operator in public_operators().items():
        export(f"{package}.{function_path(path)}", functools.partial(_as_function, operator))
