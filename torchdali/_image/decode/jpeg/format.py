"""Reads JPEGs on the host, and lists their decoders."""

from contextlib import suppress

import numpy as np

from torchdali._image.decode.interface import Format
from torchdali._image.decode.jpeg import deep, ending, sequential
from torchdali._image.decode.jpeg.header import HEADER, parse_headers
from torchdali._image.decode.jpeg.kernels import CudaDecoder
from torchdali._image.decode.jpeg.nvjpeg import HardwareDecoder
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import Limits

# Rows below a window that can still change it, through upsampling and progressive smoothing.
_CONTEXT_ROWS = 48


class Jpeg(Format):
    extensions = "jpg", "jpeg", "jpe", "jfif"
    signature = rb"\xff\xd8\xff[\xc0-\xfe]"
    decoders = HardwareDecoder, CudaDecoder
    name, header = "JPEG", HEADER
    in_pillow = AsPillow()

    parse_headers = staticmethod(parse_headers)
    repaired = staticmethod(ending.with_end_marker)

    def recognises(self, file: np.ndarray) -> bool:
        return file[:3].tobytes() == b"\xff\xd8\xff"

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        if (found := deep.header(file)) is not None:
            return found.description
        return plugins.describe_image(plugins.open_image(file))

    def read(self, file: np.ndarray, request: Request) -> Levels:
        if request.header is not None:
            return decode_jpeg(file, request.header, request)
        if (found := deep.header(file)) is not None:
            return deep.read(file, found.bits, request)
        image = plugins.open_image(file)
        if request.image_type == DALIImageType.GRAY:
            image.draft("L", None)  # The stored luma, as every other JPEG decoder gives it.
        return plugins.read_image(image, request)


def decode_jpeg(file: np.ndarray, header: np.void, request: Request) -> Levels:
    """With a header that we know, it takes one call of the helper or libjpeg, without the GIL."""
    is_gray = request.image_type == DALIImageType.GRAY or (
        request.image_type == DALIImageType.ANY_DATA and header["components"] == 1
    )
    mode, raw_mode, colours = ("L", "L", Colours.GRAY) if is_gray else ("RGBX", "RGB", Colours.RGB)
    if (window := sequential.decode_window(file, header, request, len(mode))) is not None:
        return Levels(window, 255, colours)
    height, width = header["size"].tolist()

    def decode(data: memoryview | bytearray, rows: int) -> Levels:
        pixels = np.empty((rows, width, len(mode)), np.uint8)
        pixels = plugins.decode_rows(data, pixels, mode, "jpeg", raw_mode, "")
        return Levels(pixels[request.rows, request.columns], 255, colours)

    rows = range(height)[request.rows].stop + _CONTEXT_ROWS
    if rows < height and file.data[-2:] == b"\xff\xd9":
        # Told that the image ends sooner, libjpeg skips the rest of each scan.
        shorter, at = bytearray(file.data), int(header["height_at"])
        shorter[at : at + 2] = rows.to_bytes(2, "big")
        # It then fails at a stray marker there, which it passes over while it decodes.
        with suppress(ValueError):
            return decode(shorter, rows)
    return decode(file.data, height)
