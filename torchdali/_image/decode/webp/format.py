"""Decodes plain WebP files in one call of libwebp. Pillow's plugin reads the others."""

import numpy as np

from torchdali._image.decode.encoded import parse_in_helper
from torchdali._image.decode.levels import Colours, Levels, Request
from torchdali._image.decode.pillow.format import Pillow
from torchdali._image.decode.pillow.plugins import GRAY_FORMULAS
from torchdali._image.decode.webp import libwebp
from torchdali._kernels import native
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.batch import Batch

_HEADER = struct_type("webp_header.c", "WebpHeader")


class WebP(Pillow):
    extensions = ("webp",)
    signature = rb"RIFF....WEBP"
    name, header = "WebP", _HEADER
    reads_windows = True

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
        pixels = np.empty((len(rows), len(columns), 4), np.uint8)
        where = file.ctypes.data, len(file), pixels.ctypes.data, 4 * len(columns)
        box = rows.start, columns.start, rows.stop, columns.stop
        if not self.read_windows(np.array([[*where, height, width, *box, 0]], np.int64))[0]:
            return super().read(file, request)  # It names the fault.
        return Levels(pixels, 255, Colours.RGB, GRAY_FORMULAS["WEBP"])

    def read_windows(self, windows: np.ndarray) -> np.ndarray:
        webp = libwebp.library()
        assert webp is not None  # Without it, no file has a header.
        native.library().read_webp_windows(webp.WebPDecode, windows.ctypes.data, len(windows))
        return windows[:, -1] > 0
