"""Parses PNG headers, a batch at a time, with ``png_header.c``."""

import functools

import numpy as np

from torchdali._image.decode.encoded import parse_in_helper
from torchdali._image.decode.png import texts
from torchdali._kernels import native
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.batch import Batch

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
HEADER = struct_type("png_header.h", "PngHeader")


def parse_headers(files: Batch) -> np.ndarray:
    """One ``HEADER`` record for each file of a host batch.

    A file that Python has to describe may still have the fields that the kernels need.
    """
    headers = parse_in_helper("parse_png_headers", files, HEADER)
    if len(own := np.flatnonzero(headers["packed_at"])):
        data, starts = files.data.numpy().data, files.offsets[own] + headers["packed_at"][own]
        sizes = np.minimum(headers["packed_bytes"][own], texts.PILLOWS_LIMIT)
        places = zip(starts.tolist(), sizes.tolist(), strict=True)
        doubted = own[[_is_too_long(bytes(data[at : at + size])) for at, size in places]]
        for field in "size", "components", "orientation":
            headers[field][doubted] = 0
    return headers


@functools.lru_cache(16)  # A few colour profiles serve most files.
def _is_too_long(packed: bytes) -> bool:
    """For the body of an iCCP or a zTXt chunk, which have one layout."""
    return len(packed) == texts.PILLOWS_LIMIT or not texts.suit_pillow([(b"iCCP", packed)])


def is_well_formed(file: np.ndarray) -> bool:
    """Whether a file is whole, and has the usual chunks in the usual order."""
    header, place = np.zeros(1, HEADER), np.array([0, len(file)])
    at = place.ctypes.data
    native.library().parse_png_headers(file.ctypes.data, at, at + 8, 1, header.ctypes.data)
    return bool(header["pixel_bits"][0])


def has_indices_in_bytes(headers: np.ndarray) -> np.ndarray:
    """Which files hold just palette indices or gray levels, of up to 8 bits."""
    return (headers["pixel_bits"] > 0) & (headers["pixel_bits"] <= 8)
