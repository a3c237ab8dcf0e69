"""Libraries that only some formats need."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """The module, or an error that names the extra of pyproject.toml which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs `{module}`, which the extra torchdali[{extra}] brings; in torchdali's "
            f'folder, run pip install ".[{extra}]" ({error})'
        ) from error
