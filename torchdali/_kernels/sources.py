"""Finds the CUDA and C sources, which lie beside the Python code that uses them.

No two have the same name, so a launcher or an ``#include`` gives only the name.
"""

import functools
import hashlib
import re
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_SUFFIXES = ".cu", ".cuh", ".c", ".h"


@functools.cache
def paths() -> dict[str, Path]:
    return {path.name: path for path in sorted(_PACKAGE.rglob("*")) if path.suffix in _SUFFIXES}


def include_options() -> list[str]:
    """For a compiler."""
    return [f"-I{folder}" for folder in sorted({path.parent for path in paths().values()})]


def text(name: str) -> str:
    return paths()[name].read_text("utf-8")


def text_with_headers(name: str) -> str:
    """All that a file is compiled from, in no useful order."""
    own = text(name)
    return own + "".join(map(text_with_headers, re.findall(r'#include "(.*)"', own)))


def helper_digest() -> int:
    """Stands for all that the C helper is built from. setup.py builds it into the helper."""
    files = [
        path.read_bytes() for name, path in sorted(paths().items()) if name.endswith((".c", ".h"))
    ]
    return int(hashlib.sha256(b"".join(files)).hexdigest()[:15], 16)
