"""Loads the C helper, whose calls release the GIL.

It has each function of a ``.c`` file that is not static. They take pointers and ``int64_t``.
"""

import ctypes
import functools
import re
import sys
from pathlib import Path
from typing import Any

from torchdali._kernels import sources

_PATH = Path(__file__).with_name("_host.dll" if sys.platform == "win32" else "_host.so")
_TYPES: dict[str, Any] = {"void": None, "int64_t": ctypes.c_int64, "*": ctypes.c_void_p}


def load(path: str | Path) -> ctypes.CDLL:
    """A build of the helper, with each function's types taken from its source."""
    helper = ctypes.CDLL(str(path))
    text = "".join(sources.text(name) for name in sources.paths() if name.endswith(".c"))
    for result, name, parameters in re.findall(r"\n(void|int64_t) (\w+)\(([^)]*)\)", text):
        kinds = ["*" if "*" in given else given.split()[0] for given in parameters.split(",")]
        function = getattr(helper, name)
        function.restype = _TYPES[result]
        function.argtypes = [_TYPES[kind] for kind in kinds if kind != "void"]
    return helper


@functools.cache
def library() -> ctypes.CDLL:
    """The helper. Every installation has it; only a checkout can lack it or have an old one."""
    try:
        helper = load(_PATH)
        if helper.prefers_avx2_build():
            helper = load(_PATH.with_stem("_host_avx2"))
        if helper.sources_digest() not in (0, sources.helper_digest()):
            raise OSError("its C files have changed since it was built")
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"torchdali's C helper is missing or out of date ({error}).\nTo build it, run "
            "`pip install -e .` in the checkout, or install torchdali again."
        ) from error
    return helper
