"""How a video says that its frames are to be shown: in which colours, and which way up."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from torchdali._ops.video.chroma import CENTRED, Shift, stated_shift
from torchdali._runtime.extras import import_extra

# Colour matrices go by their numbers in ITU-T H.273, as in FFmpeg.
_IDENTITY, _BT601, _YCGCO = 0, 6, 8
_UNSPECIFIED = _IDENTITY, 2, 3  # The identity is a mistake on frames that are not RGB.
# The shares of red and blue in luma.
_LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),  # BT.709
    4: (0.30, 0.11),  # FCC
    5: (0.299, 0.114),  # BT.601
    6: (0.299, 0.114),
    7: (0.212, 0.087),  # SMPTE 240M
    9: (0.2627, 0.0593),  # BT.2020
}
_NONLINEAR = {10: "BT.2020 with constant luminance", 14: "ICtCp", 15: "IPT"}
_FULL_RANGE = 2


def has_luma_and_chroma(pixel_format: str) -> bool:
    """FFmpeg converts the frames of all other formats to RGB for us."""
    return pixel_format.startswith(("yuv", "yuy", "uyv", "nv", "p0"))


class Coding(NamedTuple):
    """What the three channels of a frame mean. The default is what FFmpeg assumes."""

    matrix: int = _BT601
    is_full_range: bool = False
    bits: int = 8
    chroma_shift: Shift = CENTRED

    def updated(self, frame: Any) -> "Coding":
        """With what a frame of luma and chroma says about itself."""
        matrix = self.matrix if frame.colorspace in _UNSPECIFIED else int(frame.colorspace)
        if matrix not in _LUMA_WEIGHTS and matrix != _YCGCO:
            name = _NONLINEAR.get(matrix, f"number {matrix}")
            raise ValueError(f"its colour matrix, {name}, is not supported")
        is_full = self.is_full_range or frame.format.name.startswith("yuvj")
        if frame.color_range:  # H.264's decoder keeps the format's name when the range changes.
            is_full = frame.color_range == _FULL_RANGE
        return Coding(matrix, is_full, self.bits, stated_shift(frame, self.chroma_shift))


RGB = Coding(_IDENTITY, True)


def _from_rgb(coding: Coding) -> np.ndarray:
    affine = np.eye(4)
    if coding == RGB:
        return affine
    if coding.matrix == _YCGCO:
        affine[:3, :3] = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    else:
        red, blue = _LUMA_WEIGHTS[coding.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        affine[:3, :3] = luma, (affine[2, :3] - luma) / 2, (affine[0, :3] - luma) / 2
        affine[1:3] /= [[1 - blue], [1 - red]]
    level = 2 ** (coding.bits - 8)
    if coding.is_full_range:
        affine[:3] *= (256 * level - 1) / 255
    else:
        affine[:3] *= np.array([[219], [224], [224]]) * level / 255
    affine[:3, 3] = np.array([0 if coding.is_full_range else 16, 128, 128]) * level
    return affine


@functools.cache
def conversion(source: Coding, target: Coding) -> np.ndarray:
    """The 3x4 affine map between their channels."""
    there, back = _from_rgb(target), _from_rgb(source)
    return (np.eye(4) if np.array_equal(there, back) else there @ np.linalg.inv(back))[:3]


class Orientation(NamedTuple):
    """What brings a frame upright. The flips come after the transposition."""

    transposes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def of(cls, frame: Any) -> "Orientation":
        # `frame.side_data` would keep the frame alive in a cycle.
        notes = import_extra("av", "video").sidedata.sidedata.SideDataContainer(frame)
        if (matrix := notes.get("DISPLAYMATRIX")) is None:
            return cls()
        # The pixel at (x, y) is shown at (ax + cy, bx + dy), give or take a shift.
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        degrees = math.degrees(math.atan2(b, a)) % 360
        if 1 < degrees % 90 < 89:
            raise ValueError(f"it is to be turned by {degrees:.0f} degrees, not a multiple of 90")
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)
