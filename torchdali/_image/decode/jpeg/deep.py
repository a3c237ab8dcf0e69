"""JPEGs of another depth than 8 bits, as medical and scientific cameras write. Pillow has none."""

import struct
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from torchdali._image.decode import orientation
from torchdali._image.decode.jpeg.ending import segments
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._runtime.extras import import_extra

_APP1, _SOS = 0xE1, 0xDA
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Header(NamedTuple):
    bits: int
    description: Description


def header(file: np.ndarray) -> Header | None:
    """``None`` for any other JPEG."""
    frame = exif = xmp = b""
    with suppress(ValueError, struct.error):
        for marker, body, _ in segments(file.tobytes()):
            if marker == _SOS:
                break
            if marker in _FRAMES:
                frame = frame or body
            elif marker == _APP1 and body.startswith(b"Exif\0\0"):
                exif = exif or body
            elif marker == _APP1 and body.startswith(_XMP_PREFIX):
                xmp = body
        bits, height, width, channels = struct.unpack_from(">BHHB", frame)
        if bits != 8 and 2 <= bits <= 16 and height * width > 0 and channels in (1, 3):
            turn = orientation.from_metadata(exif, xmp)
            return Header(bits, Description((height, width), channels, turn, deep=True))
    return None


def read(file: np.ndarray, bits: int, request: Request) -> Levels:
    data = file.tobytes()
    # libjpeg would make up the rest. The end marker of a thumbnail comes before the scans.
    if data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise ValueError("the compressed data is truncated")
    pixels = request.window(import_extra("imagecodecs", "imagecodecs").jpeg8_decode(data))
    return Levels(pixels, 2**bits - 1, Colours.usual(pixels.shape[2]))
