"""Reads JPEGs on the host."""

import numpy as np

from torchdali._image.decode.pillow import plugins

# Rows below a window that can still change it, through upsampling and progressive smoothing.
_JPEG_CONTEXT_ROWS = 48


def decode_jpeg(file: np.ndarray, header: np.void, luma_only: bool, box: list[int]) -> np.ndarray:
    """Like ``decode`` for a JPEG whose header we know, but all in one call without the GIL."""
    left, top, right, bottom = box
    height, width = header["size"].tolist()
    data = file.data
    if bottom + _JPEG_CONTEXT_ROWS < height and data[-2:] == b"\xff\xd9":
        # Told that the image ends sooner, libjpeg skips the rest of each scan.
        height, at = bottom + _JPEG_CONTEXT_ROWS, int(header["height_at"])
        data = memoryview(bytearray(data))
        data[at : at + 2] = height.to_bytes(2)
    mode, raw_mode = ("L", "L") if luma_only else ("RGBX", "RGB")
    pixels = np.empty((height, width, len(mode)), np.uint8)
    return plugins.decode_rows(data, pixels, mode, "jpeg", raw_mode, "")[top:bottom, left:right]
