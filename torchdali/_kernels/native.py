"""Loads the host helper, a small C library whose calls release the GIL."""

import ctypes
import functools
from pathlib import Path

from torchdali._kernels import sources

_PATH = Path(__file__).with_name("_host.abi3.so")
_POINTER, _NUMBER = ctypes.c_void_p, ctypes.c_int64
_SIGNATURES = {
    "sources_digest": (_NUMBER, []),
    "visit_files": (None, [_POINTER] * 6 + [_NUMBER] * 2),
    "stat_files": (None, [_POINTER] * 6 + [_NUMBER] * 2),
    "read_ranges": (None, [_POINTER] * 6 + [_NUMBER] * 2),
    "read_heads": (None, [_POINTER] * 4 + [_NUMBER] * 2),
    "read_windows": (None, [_POINTER] * 3 + [_NUMBER] * 4),
    "make_lock": (None, [_POINTER]),
    "split_fields": (_NUMBER, [_POINTER] * 3 + [_NUMBER, _POINTER, _NUMBER]),
    "join_ranges": (None, [_POINTER] * 3 + [_NUMBER, _POINTER]),
    "skim_records": (_NUMBER, [_NUMBER] * 4 + [_POINTER, _NUMBER]),
    "crc32c_ranges": (_NUMBER, [_POINTER] * 4 + [_NUMBER] * 3),
    "launch_kernels": (_NUMBER, [_POINTER] * 4 + [_NUMBER]),
    "copy_ranges": (None, [_POINTER, _POINTER, _NUMBER, _NUMBER]),
    "parse_jpeg_headers": (None, [_POINTER] * 3 + [_NUMBER, _POINTER]),
    "decode_progressive": (None, [_POINTER, _NUMBER]),
    "holds_all_blocks": (_NUMBER, [_POINTER] * 3 + [_NUMBER] * 6),
    "sample_images": (_NUMBER, [_POINTER, _NUMBER, _POINTER]),
    "retouch_images": (_NUMBER, [_POINTER, _NUMBER, _POINTER, _NUMBER]),
}


@functools.cache
def library() -> ctypes.CDLL:
    """The helper. Every installation has it; only a checkout can lack it or have an old one."""
    try:
        helper = ctypes.CDLL(str(_PATH))
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(helper, name)
            function.restype, function.argtypes = result, arguments
        if helper.sources_digest() not in (0, sources.helper_digest()):
            raise OSError("its C files have changed since it was built")
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"torchdali's C helper is missing or out of date ({error}).\nTo build it, run "
            "`pip install -e .` in the checkout, or install torchdali again."
        ) from error
    return helper
