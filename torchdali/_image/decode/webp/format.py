"""Decodes plain WebP files in one call of libwebp. Pillow's plugin reads the others."""

import numpy as np

from torchdali._image.decode.encoded import parse_in_helper
from torchdali._image.decode.levels import Colours, Levels, Request
from torchdali._image.decode.pillow.format import Pillow
from torchdali._image.decode.pillow.plugins import GRAY_FORMULAS
from torchdali._image.decode.webp import libwebp
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.batch import Batch

_HEADER = struct_type("webp_header.c", "WebpHeader")
# libwebp upsamples the chroma at the edges of a box as if the image ended there.
_MARGIN = 2


class WebP(Pillow):
    extensions = ("webp",)
    signature = rb"RIFF....WEBP"
    name, header = "WebP", _HEADER

    def recognises(self, file: np.ndarray) -> bool:
        return file[:4].tobytes() == b"RIFF" and file[8:12].tobytes() == b"WEBP"

    def parse_headers(self, files: Batch) -> np.ndarray:
        if libwebp.library() is None:
            return np.zeros(len(files), _HEADER)
        return parse_in_helper("parse_webp_headers", files, _HEADER)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        if request.header is None:
            return super().read(file, request)
        height, width = request.header["size"].tolist()
        rows, columns = range(height)[request.rows], range(width)[request.columns]
        top, left = (max(each.start - _MARGIN, 0) & -2 for each in (rows, columns))
        right = min(columns.stop + _MARGIN, width)
        # There is no checksum, so only the end of the data can tell of damage.
        if (box := libwebp.decode(file, top, left, height - top, right - left)) is None:
            return super().read(file, request)  # It names the fault.
        pixels = box[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]
        return Levels(pixels, 255, Colours.RGB, GRAY_FORMULAS["WEBP"])
