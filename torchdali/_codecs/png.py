"""Finds the pixel data of plain PNGs, so that Pillow can inflate it in one call without the GIL."""

import struct
from typing import NamedTuple

import numpy as np

from torchdali._codecs.jpeg_header import exif_orientation

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
# By the rest of the header: 8 bits, truecolour without or with alpha, not interlaced.
_CHANNELS = {bytes([8, 2, 0, 0, 0]): 3, bytes([8, 6, 0, 0, 0]): 4}
_CHUNK = struct.Struct(">I4s")


class PlainPng(NamedTuple):
    size: tuple[int, int]
    channels: int
    orientation: int
    compressed: list[memoryview]


def parse(file: np.ndarray) -> PlainPng | None:
    """``None`` for anything but a whole, plain PNG."""
    data = file.data
    if data[:16] != _START or (channels := _CHANNELS.get(bytes(data[24:29]))) is None:
        return None
    width, height = struct.unpack_from(">II", data, 16)
    at, orientation, compressed = 33, 1, []
    while at + 12 <= len(data):
        length, kind = _CHUNK.unpack_from(data, at)
        body, at = data[at + 8 : at + 8 + length], at + 12 + length
        if kind == b"IDAT":
            compressed.append(body)
        elif kind == b"eXIf":
            orientation = exif_orientation(bytes(body).removeprefix(b"Exif\0\0"))
        elif (
            kind == b"IEND" and compressed and 0 < min(height, width) <= max(height, width) < 2**31
        ):
            return PlainPng((height, width), channels, orientation, compressed)
    return None
