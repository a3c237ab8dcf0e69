"""Finds the library code that a program has replaced, and that a fused route would pass over.

A patch may be older than torchdali's import, so there is no earlier state to compare with. Each
function that a class or function can reach by name is compared with its module's compiled source.
"""

import functools
import operator
import sys
from collections.abc import Iterator, Mapping
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import PIL.Image
from torch.nn.modules import module as modules
from torchvision.transforms.v2.functional._utils import _KERNEL_REGISTRY

from torchdali._torch.definitions import codes_in, definitions

_WATCHED = (
    *("torchvision.transforms.", "torchvision.datasets.", "torchvision.utils.", "PIL."),
    *("torch.utils.data.", "torchdali.transforms."),
)
_LIBRARIES = {"torch", "torchvision", "PIL", "numpy", "torchdali", *sys.stdlib_module_names}
_LIBRARIES.remove("unittest")  # Its mocks are patches.
# These have no part in a result.
_UNUSED = {"__init__", "__repr__", "extra_repr", "_log_api_usage_once", "_decompression_bomb_check"}


def _module_of(value: Any) -> str:
    if isinstance(value, FunctionType):  # `functools.wraps` forges `__module__`, but not this.
        return value.__globals__.get("__name__", "")
    return value.__name__ if isinstance(value, ModuleType) else str(value.__module__)


def _is_watched(value: Any) -> bool:
    return f"{_module_of(value)}.".startswith(_WATCHED)


def _layers(value: Any) -> list[Any]:
    """A function, and those that it decorates."""
    value = value.fget if isinstance(value, property) else value
    layers = [value.__func__ if isinstance(value, staticmethod | classmethod) else value]
    while isinstance(layers[-1], FunctionType) and hasattr(layers[-1], "__wrapped__"):
        layers.append(layers[-1].__wrapped__)
    return layers


def _is_from_a_library(value: Any) -> bool:
    named = isinstance(value, FunctionType | type)
    package = _module_of(value if named else type(value)).partition(".")[0]
    return package in _LIBRARIES and not isinstance(value, functools.partial)


def _is_original(owner: Any, name: str, value: Any) -> bool:
    """Whether that is what the source of a module or class gives the name."""
    *decorators, inner = _layers(value)
    if not callable(inner):
        return not isinstance(inner, functools.partialmethod)
    if not all(map(_is_from_a_library, [*decorators, inner])):
        return False
    is_class = isinstance(owner, type)
    path = f"{owner.__qualname__}.{name}" if is_class else name
    if defined := definitions(_module_of(owner)).get(path):
        if isinstance(inner, FunctionType):
            return inner.__code__ in defined
        return getattr(inner, "__qualname__", None) == path
    # What is left is an import or an alias, unless it has been borrowed from elsewhere.
    if not (isinstance(inner, FunctionType) and _is_watched(inner)):
        return True
    if is_class:
        return inner.__qualname__.partition(".")[0] in (owner.__name__, inner.__name__)
    if inner.__name__ == name or not hasattr(owner, "__path__"):
        return True
    home = sys.modules[_module_of(inner)]
    return vars(home).get(name) is value and (home is owner or _is_original(home, name, value))


def _functions_in(value: Any) -> Iterator[FunctionType]:
    if isinstance(value, FunctionType):
        yield value
    elif isinstance(value, dict | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _functions_in(item)


class _Audit:
    """All that some code can reach in the watched libraries.

    Attributes:
        patch: the name of the first thing that is not the library's own.
    """

    def __init__(self, roots: tuple[Any, ...], ignored: tuple[str, ...]) -> None:
        self.patch: str | None = None
        self._unused = {*_UNUSED, *ignored}
        self._seen: set[int] = set()
        self._spaces: dict[int, Mapping[Any, Any]] = {}
        self._bindings: dict[tuple[int, Any], Any] = {}
        for root in roots:
            self._visit(root)
        self._sizes = [*map(len, self._spaces.values())]
        self._holders = [self._spaces[holder] for holder, _ in self._bindings]
        self._keys = [key for _, key in self._bindings]

    @property
    def is_current(self) -> bool:
        """It takes microseconds, so it can be asked before every use."""
        if [*map(len, self._spaces.values())] != self._sizes:
            return False
        try:
            values = map(operator.getitem, self._holders, self._keys)
            return all(map(operator.is_, values, self._bindings.values()))
        except KeyError:
            return False

    def _note(self, holder: Any, space: Mapping[Any, Any], key: Any) -> Any:
        self._spaces[id(holder)] = space
        self._bindings[id(holder), key] = space[key]
        return space[key]

    def _check(self, owner: Any, name: str) -> None:
        if name in self._unused or name not in vars(owner) or (id(owner), name) in self._bindings:
            return
        value = self._note(owner, vars(owner), name)
        if name == "get_params" and ".v2." in _module_of(owner):
            return  # v2 copies it from v1, and never calls it.
        if _is_original(owner, name, value):
            self._visit(_layers(value)[-1])
        else:
            self._report(owner, name)

    def _report(self, owner: Any, name: str) -> None:
        self.patch = self.patch or f"{owner.__name__}.{name}"

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen or not isinstance(value, type | FunctionType):
            return
        self._seen.add(id(value))
        if isinstance(value, type):
            self._visit_class(value)
        elif _is_watched(value):
            self._visit_function(value)

    def _visit_class(self, cls: type) -> None:
        # Of Pillow's image class, only the methods that are named somewhere count.
        if not _is_watched(cls) or cls is PIL.Image.Image or issubclass(cls, Enum | tuple):
            return
        self._spaces[id(cls)], own = vars(cls), []
        for name, value in [*vars(cls).items()]:
            self._check(cls, name)
            if isinstance(value, dict | tuple) and not name.startswith("__"):
                own += [function.__code__ for function in _functions_in(value)]
            if isinstance(value, dict) and not name.startswith("__"):
                for key in value:
                    self._note(value, value, key)
        # RandAugment and its kin keep their operations in a table of lambdas. AugMix has two tables
        # that share some.
        own = [*dict.fromkeys(own)]
        lambdas = definitions(cls.__module__).get(f"{cls.__qualname__}.<lambda>", [])
        if [code for code in own if code.co_name == "<lambda>" or lambdas] != lambdas:
            self._report(cls, "_AUGMENTATION_SPACE")
        for base in cls.__bases__:
            self._visit(base)

    def _visit_function(self, function: FunctionType) -> None:
        module = sys.modules[_module_of(function)]
        names = [*{name: 0 for code in codes_in(function.__code__) for name in code.co_names}]
        owners: list[Any] = [module, PIL.Image.Image]
        for owner in owners:
            for name in names:
                self._check(owner, name)
                inner = vars(owner).get(name)
                if isinstance(inner, ModuleType) and _is_watched(inner) and inner not in owners:
                    owners.append(inner)
        kernels = _KERNEL_REGISTRY.get(function, {})
        for kind in kernels:
            if kind.__module__.partition(".")[0] in _LIBRARIES:
                layers = _layers(self._note(kernels, kernels, kind))
                if not all(map(_is_from_a_library, layers)):
                    self._report(function, kind.__name__)
                self._visit(layers[-1])


_audits: dict[tuple[Any, ...], _Audit] = {}


def patch_of(*roots: Any, ignored: tuple[str, ...] = ()) -> str | None:
    """The name of something that has been replaced in some classes or functions of a library."""
    if (key := (roots, ignored)) not in _audits or not _audits[key].is_current:
        _audits[key] = _Audit(roots, ignored)
    return _audits[key].patch


def has_global_hooks() -> bool:
    """Whether torch calls a hook around every module, and so around most transforms."""
    return bool(modules._global_forward_hooks or modules._global_forward_pre_hooks)


def is_original(function: Any, owner: Any, name: str) -> bool:
    """Whether it is the function that a module or class defines under that name."""
    path = f"{owner.__qualname__}.{name}" if isinstance(owner, type) else name
    defined = definitions(_module_of(owner)).get(path, ())
    return isinstance(function, FunctionType) and function.__code__ in defined
