"""Python runs this as it starts. It sets up `torchdali run`, and does not import torch."""

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _LoaderFinder:
    """Waits for torch's ``DataLoader`` to be defined, and swaps it when it is first used.

    torchdali cannot be imported sooner, because torch is then still being imported.
    """

    def __init__(self, alias: Any, options: list[str]) -> None:
        self._alias, self._options = alias, dict.fromkeys(filter(None, options), True)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch.utils.data.dataloader":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Any, module: ModuleType) -> None:
        execute(module)

        @functools.wraps(module.DataLoader.__init__)
        def first_use(cls: type, /, *args: Any, **settings: Any) -> Any:
            self._alias.import_ours("torchdali").swap_dataloader(**self._options)
            return module.DataLoader.__new__(cls, *args, **settings)

        module.DataLoader.__new__ = staticmethod(first_use)


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    path = os.path.join(folder, "__init__.py")
    if (spec := importlib.util.spec_from_file_location("_torchdali_alias", path)) and spec.loader:
        alias = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(alias)
        alias.install_finder()
        if (options := os.environ.get(alias.LOADER_VARIABLE)) is not None:
            sys.meta_path.insert(0, _LoaderFinder(alias, options.split(",")))
    # The environment may have a module of this name too, which this one has hidden.
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
