"""Dynamic mode for torchdata."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name == "nodes":  # It needs an extra.
        return importlib.import_module(f"{__name__}.nodes")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
