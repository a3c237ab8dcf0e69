"""Calls the libwebp that Pillow has loaded, so the pixels are Pillow's.

Pillow's plugin copies the whole image several times, under the GIL.
"""

import ctypes
import functools
import importlib

import numpy as np

_ABI_VERSION, _MODE_RGBA = 0x0209, 1
# The fields that we set of WebPDecoderConfig in webp/decode.h, for 64-bit machines.
_CONFIG = np.dtype(
    {
        "names": ["mode", "is_external", "pixels", "stride", "bytes", "use_cropping", "crop"],
        "formats": ["i4", "i4", "u8", "i4", "u8", "i4", "4i4"],
        "offsets": [40, 52, 56, 64, 72, 168, 172],
        "itemsize": 240,
    }
)


@functools.cache
def library() -> ctypes.CDLL | None:
    """``None`` if Pillow was built without it, hides it, or has one with other structs."""
    try:
        # A symbol is also looked for in the libraries that this one depends on.
        webp = ctypes.CDLL(importlib.import_module("PIL._webp").__file__)
        webp.WebPDecode.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p
        config = ctypes.create_string_buffer(_CONFIG.itemsize)
        return webp if webp.WebPInitDecoderConfigInternal(config, _ABI_VERSION) else None
    except (ImportError, OSError, AttributeError):
        return None


def decode(file: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray | None:
    """The RGBA pixels of a box whose corner is even, or ``None``."""
    webp, pixels = library(), np.empty((height, width, 4), np.uint8)
    assert webp is not None
    config = np.zeros(1, _CONFIG)  # The defaults are zeros.
    target = pixels.ctypes.data, 4 * width, pixels.size
    config[0] = _MODE_RGBA, True, *target, True, (left, top, width, height)
    return None if webp.WebPDecode(file.ctypes.data, len(file), config.ctypes.data) else pixels
