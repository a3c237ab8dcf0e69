"""Stores a decoded frame as three planes of bytes, end to end and without padding."""

from typing import Any, NamedTuple

import numpy as np

from torchdali._codecs.video_index import Video

# By how much the colour planes are smaller, down and across.
_SUBSAMPLING = {
    f"{family}{name}p": factors
    for name, factors in {"420": (2, 2), "422": (1, 2), "440": (2, 1), "444": (1, 1)}.items()
    for family in ("yuv", "yuvj")
}


class Planes(NamedTuple):
    """The form in which a video's frames are stored.

    Attributes:
        colours: "studio" or "full" for YCbCr of that range, or "rgb".
    """

    height: int
    width: int
    chroma_height: int
    chroma_width: int
    pixel_format: str
    colours: str

    @classmethod
    def of(cls, video: Video) -> "Planes":
        name, size = video.pixel_format, (video.height, video.width)
        if not name.startswith(("yuv", "yuy", "uyv", "nv", "p0")):
            return cls(*size, *size, "rgb24", "rgb")
        name = name if name in _SUBSAMPLING else "yuv444p"
        down, across = _SUBSAMPLING[name]
        chroma = -(-video.height // down), -(-video.width // across)
        return cls(*size, *chroma, name, "full" if video.is_full_range else "studio")

    @property
    def nbytes(self) -> int:
        return self.height * self.width + 2 * self.chroma_height * self.chroma_width

    def store(self, frame: Any, target: np.ndarray) -> None:
        if (frame.height, frame.width) != (self.height, self.width):
            raise ValueError(
                f"its frames change size: {self.width}x{self.height} and "
                f"{frame.width}x{frame.height}"
            )
        luma = target[: self.height * self.width].reshape(self.height, self.width)
        chroma = target[luma.size :].reshape(2, self.chroma_height, self.chroma_width)
        for plane, source in zip((luma, *chroma), self._sources(frame), strict=True):
            plane[:] = source[:, : plane.shape[1]]

    def _sources(self, frame: Any) -> list[np.ndarray]:
        name = frame.format.name
        if self.colours == "rgb":
            return [*frame.to_ndarray(format="rgb24").transpose(2, 0, 1)]
        if name == "nv12" and _SUBSAMPLING[self.pixel_format] == (2, 2):  # As NVDEC gives them.
            luma, pairs = map(_rows, frame.planes)
            return [luma, pairs[:, ::2], pairs[:, 1::2]]
        if name != self.pixel_format:
            ranges = dict.fromkeys(("src_color_range", "dst_color_range"), frame.color_range)
            frame = frame.reformat(format=self.pixel_format, **ranges)
        return [*map(_rows, frame.planes)]


def _rows(plane: Any) -> np.ndarray:
    return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
