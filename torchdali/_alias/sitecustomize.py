"""Python runs this as it starts. It sets up the alias, without the cost of importing torchdali."""

import importlib.util
import os
import sys


def _start() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    path = os.path.join(folder, "__init__.py")
    if (spec := importlib.util.spec_from_file_location("_torchdali_alias", path)) and spec.loader:
        alias = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(alias)
        alias.install_finder()
    # The environment may have a module of this name too, which this one has hidden.
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
