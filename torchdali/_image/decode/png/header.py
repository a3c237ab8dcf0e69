"""Parses PNG headers, a batch at a time, with ``png_header.c``."""

import numpy as np

from torchdali._image.decode.encoded import parse_in_helper
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.batch import Batch

GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
HEADER = struct_type("png_header.h", "PngHeader")


def parse_headers(files: Batch) -> np.ndarray:
    """One ``HEADER`` record for each file of a host batch.

    A file that Python has to describe may still have the fields that the kernels need.
    """
    return parse_in_helper("parse_png_headers", files, HEADER)


def has_indices_in_bytes(headers: np.ndarray) -> np.ndarray:
    """Which files hold just palette indices or gray levels, of up to 8 bits."""
    return (headers["pixel_bits"] > 0) & (headers["pixel_bits"] <= 8)
