"""JPEG 2000 files. Pillow narrows most deep ones to 8 bits, and in doing so turns white black."""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from torchdali._image.decode import boxes
from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request, is_deep, peak_of
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits, require_bands, require_size

_CODESTREAM = b"\xff\x4f\xff\x51"
_SIZ = struct.Struct(">8x4I16xH")
_CMYK = b"\0\0\0\x0c"


class _Header(NamedTuple):
    size: tuple[int, int]
    channels: int
    bits: int
    dtype: np.dtype
    colours: Colours

    @property
    def suits_pillow(self) -> bool:
        is_wide_gray = self.channels == 1 and 9 < self.bits <= 16  # It takes 9 bits for 8.
        return self.dtype.kind == "u" and self.channels <= 4 and (self.bits <= 8 or is_wide_gray)


def _header(file: np.ndarray) -> _Header:
    stream, space = file.data, b""
    if stream[:4] != _CODESTREAM:
        space = bytes(boxes.find(boxes.find(stream, b"jp2h"), b"colr")[3:])
        stream = boxes.find(stream, b"jp2c")
    if stream[:4] != _CODESTREAM or len(stream) < _SIZ.size + 3:
        raise ValueError("the JPEG 2000 header is cut off or damaged")
    right, bottom, left, top, channels = _SIZ.unpack_from(stream)
    depths = set(stream[_SIZ.size :][: 3 * channels : 3])
    if len(depths) != 1:
        raise ValueError("JPEG 2000 files whose bands differ in depth are not supported")
    is_signed, bits = divmod(depths.pop(), 128)
    dtype = np.dtype(f"{'ui'[is_signed]}{1 if bits < 8 else 2 if bits < 16 else 4}")
    colours = Colours.CMYK if space == _CMYK else Colours.usual(channels)
    if right <= left or bottom <= top:
        raise ValueError("the image has no pixels")
    return _Header((bottom - top, right - left), channels, bits + 1, dtype, colours)


class Jpeg2000(Format):
    extensions = "jp2", "j2k"
    signature = _CODESTREAM + b"|\0\0\0\x0cjP  "
    in_pillow = AsPillow()

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        header = _header(file)
        require_size(*header.size, limits)
        # OpenJPEG holds each value in four bytes.
        require_bands(*header.size, header.channels, 4, limits)
        deep = is_deep(header.dtype, peak_of(header.dtype, header.bits))
        if header.suits_pillow:  # It may have a palette.
            return plugins.describe_image(plugins.open_image(file))._replace(deep=deep)
        return Description(header.size, header.channels, 1, deep)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        header = _header(file)
        peak = peak_of(header.dtype, header.bits)
        if not header.suits_pillow:
            pixels = import_extra("imagecodecs", "imagecodecs").jpeg2k_decode(file, planar=False)
            gray = plugins.GRAY_FORMULAS["JPEG2000"]
            return Levels(request.window(pixels), peak, header.colours, gray)
        levels = plugins.read_image(plugins.open_image(file), request)
        if not (shift := -header.bits % 8):
            return levels
        # Pillow shifts the values to the top of their bytes.
        peak = peak if levels.palette is None else levels.peak
        return replace(levels, pixels=levels.pixels >> shift, peak=peak)
