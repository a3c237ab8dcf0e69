"""Finds the libwebp that Pillow has loaded, so the pixels are Pillow's.

Pillow's plugin copies the whole image several times, under the GIL.
"""

import ctypes
import functools
import importlib

_ABI_VERSION, _CONFIG_BYTES = 0x0209, 240  # As in webp_windows.c.


@functools.cache
def library() -> ctypes.CDLL | None:
    """``None`` if Pillow was built without it, hides it, or has one with other structs."""
    try:
        # A symbol is also looked for in the libraries that this one depends on.
        webp = ctypes.CDLL(importlib.import_module("PIL._webp").__file__)
        config = ctypes.create_string_buffer(_CONFIG_BYTES)
        return webp if webp.WebPInitDecoderConfigInternal(config, _ABI_VERSION) else None
    except (ImportError, OSError, AttributeError):
        return None
