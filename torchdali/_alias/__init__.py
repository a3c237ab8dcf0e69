"""Makes ``nvidia.dali`` another name for torchdali.

Child processes load this file by its path as they start, so it imports only light standard modules.
This folder is on their PYTHONPATH, for ``sitecustomize.py``, so it must hold no other module.
"""

import importlib
import importlib.util
import opcode
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

DALI_VERSION = "2.4.0"
_THEIRS, _OURS = "nvidia.dali", "torchdali"
# `from nvidia.dali import *` must not replace what a program has imported from torch.
_NOT_DALIS = (
    "Compose",
    "DataLoader",
    "EncodedImage",
    "loader",
    "register_batched",
    "swap_dataloader",
    "transforms",
)
# If it is set, torch's loader is swapped. It lists the true arguments of `swap_dataloader`.
LOADER_VARIABLE = "TORCHDALI_SWAP_DATALOADER"
_FOLDER = os.path.dirname(os.path.abspath(__file__))


def _lacks(name: str) -> str:
    return f"torchdali lacks {name} ({_THEIRS} is an alias of torchdali in this program)"


class _MissingNames:
    """A module's ``__getattr__``, which falls back on the one that it had."""

    def __init__(self, module: ModuleType) -> None:
        self._name, self._former = module.__name__, vars(module).get("__getattr__")

    def __call__(self, name: str) -> Any:
        message = _lacks(f"{_THEIRS}{self._name.removeprefix(_OURS)}.{name}")
        try:
            if self._former is not None:
                return self._former(name)
        except AttributeError as error:
            _, lead, nearest = str(error).partition("Did you mean")
            message += f". {lead}{nearest}" if lead else ""
        # `from module import name` would drop the message of an AttributeError.
        caller = sys._getframe(1)
        is_import = caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
        if is_import and f"{self._name}.{name}" not in sys.modules:
            raise ImportError(message)
        raise AttributeError(message)


def import_ours(name: str) -> ModuleType:
    if _OURS not in sys.modules and importlib.util.find_spec(_OURS) is None:
        sys.path.append(os.path.dirname(os.path.dirname(_FOLDER)))  # It is run from a clone.
    return importlib.import_module(name)


class _AliasLoader:
    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> None:
        """A blank one. The import system would overwrite the ``__spec__`` of the real one."""

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever is in `sys.modules` once this returns.
        sys.modules[module.__name__] = import_ours(self._target)
        package = vars(sys.modules[_OURS])
        package["__version__"] = DALI_VERSION
        package["__all__"] = [name for name in package["__all__"] if name not in _NOT_DALIS]
        for name, loaded in [*sys.modules.items()]:
            if name.partition(".")[0] != _OURS or "._" in name:
                continue
            if not isinstance(vars(loaded).get("__getattr__"), _MissingNames):
                vars(loaded)["__getattr__"] = _MissingNames(loaded)


def _exists(target: str) -> bool:
    return target == _OURS or target in sys.modules or bool(importlib.util.find_spec(target))


class _AliasFinder:
    # A child process has two copies of this class, so `isinstance` cannot tell.
    aliases_dali = True

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "nvidia":
            others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
            is_installed = any(finder.find_spec(name, path) for finder in others)
            return None if is_installed else ModuleSpec(name, None, is_package=True)
        if name != _THEIRS and not name.startswith(f"{_THEIRS}."):
            return None
        if _exists(ours := _OURS + name.removeprefix(_THEIRS)):
            return ModuleSpec(name, _AliasLoader(ours))  # type: ignore[arg-type]
        # A program that only asks whether the module exists expects None.
        if sys._getframe(1).f_back and sys._getframe(2).f_code is importlib.util.find_spec.__code__:
            return None
        raise ModuleNotFoundError(_lacks(name), name=name)


def install_finder() -> None:
    if not any(hasattr(finder, "aliases_dali") for finder in sys.meta_path):
        sys.meta_path.insert(0, _AliasFinder())


def child_environment() -> dict[str, str]:
    """The variables that give a new Python process the alias."""
    entries = paths.split(os.pathsep) if (paths := os.environ.get("PYTHONPATH")) else []
    return {"PYTHONPATH": os.pathsep.join([_FOLDER, *(e for e in entries if e != _FOLDER)])}


def alias_nvidia_dali() -> None:
    """Make imports of ``nvidia.dali`` give torchdali, here and in processes started from now on.

    Other ``nvidia`` packages are left alone. ``__version__`` becomes that of the DALI whose API
    this is, so that a program's version checks take the right branch.

    Raises:
        RuntimeError: the real DALI has been imported already.
    """
    if (loaded := sys.modules.get(_THEIRS)) is not None and loaded.__name__ != _OURS:
        raise RuntimeError(
            f"the real {_THEIRS} is already imported; call torchdali.alias_nvidia_dali() before "
            "that, or start the program with `python -m torchdali run`"
        )
    install_finder()
    os.environ.update(child_environment())
    importlib.import_module(_THEIRS)
