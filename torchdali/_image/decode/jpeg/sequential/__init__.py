"""Decodes a window of a usual JPEG on the host, with ``jpeg_sequential.c``."""

import numpy as np

from torchdali._image.decode.jpeg.header import CUDA
from torchdali._image.decode.levels import Request
from torchdali._kernels import native


def decode_window(
    file: np.ndarray, header: np.void, request: Request, pixel_bytes: int
) -> np.ndarray | None:
    """Pixels of four bytes, or of one for the luma. ``None`` leaves the file to libjpeg."""
    if header["kind"] != CUDA:
        return None
    height, width = header["size"].tolist()
    rows, columns = range(height)[request.rows], range(width)[request.columns]
    window = np.array([rows.start, columns.start, rows.stop, columns.stop], np.int32)
    pixels = np.empty((len(rows), len(columns), pixel_bytes), np.uint8)
    inputs = file.ctypes.data, len(file), header.tobytes(), window.ctypes.data
    is_done = native.library().decode_sequential(*inputs, pixel_bytes, pixels.ctypes.data)
    return pixels if is_done else None
