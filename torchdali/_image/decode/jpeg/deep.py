"""JPEGs of another depth than 8 bits, as medical and scientific cameras write. Pillow has none."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from torchdali._image.decode import orientation
from torchdali._image.decode.jpeg.ending import segments
from torchdali._image.decode.jpeg.header import XMP_PREFIX
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits

_APP1, _SOS = 0xE1, 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class _Header(NamedTuple):
    bits: int
    height: int
    width: int
    channels: int
    orientation: int


def _header(file: np.ndarray) -> _Header:
    frame = exif = xmp = b""
    for marker, body, _ in segments(file.tobytes()):
        if marker == _SOS:
            break
        if marker in _FRAMES:
            frame = frame or body
        elif marker == _APP1 and body.startswith(b"Exif\0\0"):
            exif = exif or body
        elif marker == _APP1 and body.startswith(XMP_PREFIX):
            xmp = body
    bits, height, width, channels = struct.unpack_from(">BHHB", frame)
    return _Header(bits, height, width, channels, orientation.from_metadata(exif, xmp))


def is_deep_jpeg(file: np.ndarray) -> bool:
    if file[:3].tobytes() == b"\xff\xd8\xff":
        with suppress(ValueError, struct.error):
            bits, height, width, channels, _ = _header(file)
            return bits != 8 and 2 <= bits <= 16 and height * width > 0 and channels in (1, 3)
    return False


def describe(file: np.ndarray, limits: Limits) -> Description:
    found = _header(file)
    return Description((found.height, found.width), found.channels, found.orientation, deep=True)


def read(file: np.ndarray, request: Request) -> Levels:
    found = _header(file)
    data = file.tobytes()
    # libjpeg would make up the rest. The end marker of a thumbnail comes before the scans.
    if data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise ValueError("the compressed data is truncated")
    pixels = import_extra("imagecodecs", "imagecodecs").jpeg8_decode(data)
    return Levels(request.window(pixels), 2**found.bits - 1, Colours.usual(found.channels), "JPEG")
