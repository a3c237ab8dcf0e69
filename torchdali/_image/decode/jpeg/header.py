"""Parses JPEG headers, a batch at a time, with ``jpeg_header.c``.

Anything short of a well-formed header is left for libjpeg to judge.
"""

import numpy as np

from torchdali._image.decode.encoded import parse_in_helper
from torchdali._runtime.batch import Batch

# JpegKind and JpegHeader in jpeg_header.h, which documents the fields.
UNKNOWN, HOST, CUDA, PROGRESSIVE = range(4)
HEADER = np.dtype(
    [
        *[("kind", "i4"), ("size", "i4", 2), ("components", "i4"), ("orientation", "i4")],
        *[("height_at", "i4"), ("luma_blocks", "i4", 2), ("chroma_blocks", "i4", 2)],
        *[("restart_interval", "i4"), ("scan_at", "i4")],
        *[(name, "i4", 3) for name in ("quant_at", "quant_is_wide", "pair", "dc_at", "ac_at")],
    ]
)


def parse_headers(files: Batch) -> np.ndarray:
    """One ``HEADER`` record for each file of a host batch."""
    return parse_in_helper("parse_jpeg_headers", files, HEADER)
