"""Reads which way up an image is, by the rules of Pillow's ``ImageOps.exif_transpose``."""

import re
import struct

import numpy as np

# By orientation: whether the stored (y, x) axes run backwards in the upright image.
BACKWARDS = np.array([(n in (3, 4, 6, 7), n in (2, 3, 7, 8)) for n in range(9)])
_EXIF_PREFIXES = re.compile(rb"(Exif\0\0)*")
_IN_XMP = re.compile(rb'tiff:Orientation(?:="|>)(\d)')
_TAG, _LONG_TYPES = 0x0112, (4, 9)


def from_metadata(exif: bytes, xmp: bytes) -> int:
    """EXIF's number for it, 1 to 8. XMP counts only if the EXIF block has no such tag."""
    if (value := _in_exif(exif)) is None:
        value = int(found[1]) if (found := _IN_XMP.search(xmp)) else 1
    return value if 1 <= value <= 8 else 1


def _in_exif(exif: bytes) -> int | None:
    tiff = _EXIF_PREFIXES.sub(b"", exif, count=1)
    order = {b"II*\0": "<", b"MM\0*": ">"}.get(tiff[:4])
    if order is None or len(tiff) < 8:
        return None
    (directory,) = struct.unpack_from(order + "I", tiff, 4)
    if directory + 2 > len(tiff):
        return None
    (entries,) = struct.unpack_from(order + "H", tiff, directory)
    for at in range(directory + 2, len(tiff) - 11, 12)[:entries]:
        tag, kind = struct.unpack_from(order + "HH", tiff, at)
        if tag == _TAG:
            number = "I" if kind in _LONG_TYPES else "H"
            return struct.unpack_from(order + number, tiff, at + 8)[0]
    return None


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = np.flip(pixels, tuple(np.flatnonzero(BACKWARDS[orientation])))
    return pixels.swapaxes(0, 1) if orientation > 4 else pixels


def as_stored(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undoes ``upright``."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))
