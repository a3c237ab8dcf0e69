"""PNM files. Pillow would round the levels of those that state an unusual maximum."""

import re

import numpy as np
from PIL import ImageFile

from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request, is_deep
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._runtime.limits import Limits


def _stated_peak(image: ImageFile.ImageFile) -> int | None:
    """``None`` if Pillow keeps the levels as they are."""
    codec, _, _, arguments = image.tile[0]
    if codec != "raw" and isinstance(arguments, tuple):
        return arguments[-1]
    return 65535 if image.mode == "I" else None


class Pnm(Format):
    extensions = "pnm", "ppm", "pgm", "pbm"
    signature = rb"P[1-6]\s+(#[^\n]*\n)*\d+\s+\d+\s"
    in_pillow = AsPillow()

    def recognises(self, file: np.ndarray) -> bool:
        """Bitmaps and floats state no maximum, so they need only Pillow."""
        return bool(re.match(rb"P[2356]\s", file.data))

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        image = plugins.open_image(file)
        description, peak = plugins.describe_image(image), _stated_peak(image)
        return description._replace(deep=is_deep(np.dtype("u2"), peak)) if peak else description

    def read(self, file: np.ndarray, request: Request) -> Levels:
        image = plugins.open_image(file)
        if (peak := _stated_peak(image)) is None:
            return plugins.read_image(image, request)
        codec, _, start, _ = image.tile[0]
        channels, dtype = len(image.getbands()), np.dtype("u1" if peak < 256 else "u2")
        count = image.height * image.width * channels
        if codec == "ppm_plain":
            words = re.sub(rb"#[^\r\n]*", b"", file[start:].tobytes()).split()[:count]
            values = np.array([*map(int, words)], np.int64)
        else:
            stored = min(count, len(file[start:]) // dtype.itemsize)
            values = np.frombuffer(file[start:], dtype.newbyteorder(">"), stored)
        if len(values) < count:
            raise ValueError("the file is truncated")
        if values.min() < 0 or values.max() > peak:
            raise ValueError(
                f"it has values outside 0 to {peak}, the maximum that its header states"
            )
        pixels = request.window(values.reshape(image.height, image.width, channels)).astype(dtype)
        return Levels(pixels, peak, Colours.usual(channels), plugins.GRAY_FORMULAS["PPM"])
