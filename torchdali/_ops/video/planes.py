"""Stores a decoded frame as three planes, end to end and without padding."""

from typing import Any, NamedTuple

import numpy as np

from torchdali._ops.video.display import RGB, Coding
from torchdali._ops.video.index import Video

# By how much the colour planes are smaller, down and across.
_SUBSAMPLING = {"420": (2, 2), "422": (1, 2), "440": (2, 1), "444": (1, 1)}
# The formats whose planes are stored as they are, with their subsampling and their bits.
_PLANAR = {
    f"{family}{name}p{f'{bits}le' if bits > 8 else ''}": (*factors, bits)
    for name, factors in _SUBSAMPLING.items()
    for family in ("yuv", "yuvj", "yuva")
    for bits in (8, 9, 10, 12, 14, 16)
}


class Planes(NamedTuple):
    """The form in which a video's frames are stored.

    Attributes:
        itemsize: the bytes of one value, which is little-endian.
        coding: that of a frame which does not state its own.
    """

    height: int
    width: int
    chroma_height: int
    chroma_width: int
    itemsize: int
    pixel_format: str
    coding: Coding

    @classmethod
    def of(cls, video: Video) -> "Planes":
        name, size = video.pixel_format, (video.height, video.width)
        if video.coding == RGB:
            return cls(*size, *size, 1, "rgb24", RGB)
        name = name.replace("yuvj", "yuv") if name in _PLANAR else "yuv444p"
        down, across, bits = _PLANAR[name]
        chroma = -(-video.height // down), -(-video.width // across)
        return cls(*size, *chroma, 1 + (bits > 8), name, video.coding._replace(bits=bits))

    @property
    def nbytes(self) -> int:
        values = self.height * self.width + 2 * self.chroma_height * self.chroma_width
        return values * self.itemsize

    def store(self, frame: Any, target: np.ndarray) -> Coding:
        """Returns what the planes mean, which may change where videos were joined."""
        if (frame.height, frame.width) != (self.height, self.width):
            raise ValueError(
                f"its frames change size: {self.width}x{self.height} and "
                f"{frame.width}x{frame.height}"
            )
        luma = target[: self.height * self.width * self.itemsize].reshape(self.height, -1)
        chroma = target[luma.size :].reshape(2, self.chroma_height, -1)
        for plane, source in zip((luma, *chroma), self._sources(frame), strict=True):
            plane[:] = source[:, : plane.shape[1]]
        return RGB if self.coding == RGB else self.coding.updated(frame)

    def _sources(self, frame: Any) -> list[np.ndarray]:
        name = frame.format.name
        if self.coding == RGB:
            return [*frame.to_ndarray(format="rgb24").transpose(2, 0, 1)]
        if name == "nv12" and self.pixel_format == "yuv420p":  # As NVDEC gives them.
            luma, pairs = map(_rows, frame.planes)
            return [luma, pairs[:, ::2], pairs[:, 1::2]]
        if _PLANAR.get(name) != _PLANAR[self.pixel_format]:
            ranges = dict.fromkeys(("src_color_range", "dst_color_range"), frame.color_range)
            frame = frame.reformat(format=self.pixel_format, **ranges)
        return [*map(_rows, frame.planes[:3])]


def _rows(plane: Any) -> np.ndarray:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
