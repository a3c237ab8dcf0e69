"""The formats that need nothing but Pillow's plugin, and Pillow's own rules for any file."""

from typing import ClassVar

import numpy as np
from PIL import ExifTags, ImageFile

from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._image.decode.pillow import plugins
from torchdali._runtime.limits import Limits, require_size

_TILE_TAGS = ExifTags.Base.TileLength, ExifTags.Base.TileWidth
_USUAL_TILE_PIXELS = 1 << 20


class AsPillow(Format):
    """``Image.open(file).convert("RGB")``, with the user's plugins and settings."""

    def open(self, file: np.ndarray) -> ImageFile.ImageFile:
        return plugins.open_image(file, formats=None)

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        plugins.require_canvas(file, limits)
        width, height = plugins.stored_size(image := self.open(file))
        if (tags := getattr(image, "tag_v2", None)) is not None:
            down, across = (int(tags.get(tag, 0)) for tag in _TILE_TAGS)
            require_tile(down, across, limits)
            # Pillow turns TIFFs upright by itself.
            if image.getexif().get(ExifTags.Base.Orientation) in range(5, 9):
                width, height = height, width
        return Description((height, width), 3, 1, deep=False)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        plugins.set_memory_aside(image := self.open(file))
        return Levels(request.window(np.asarray(image.convert("RGB"))), 255, Colours.RGB)


class Pillow(Format):
    extensions: ClassVar[tuple[str, ...]] = "bmp", "gif"
    signature = rb"GIF8[79]a|BM....\0\0\0\0..\0\0"
    in_pillow = AsPillow()

    def recognises(self, file: np.ndarray) -> bool:
        return True

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        plugins.require_canvas(file, limits)
        description = plugins.describe_image(image := plugins.open_image(file))
        return description._replace(deep=True) if _is_deep_sgi(image, file) else description

    def read(self, file: np.ndarray, request: Request) -> Levels:
        image = plugins.open_image(file)
        if request.deep and _is_deep_sgi(image, file):
            raise ValueError("16-bit SGI files can only be decoded with `dtype=types.UINT8`")
        return plugins.read_image(image, request)


def _is_deep_sgi(image: ImageFile.ImageFile, file: np.ndarray) -> bool:
    return image.format == "SGI" and file[3] == 2


def require_tile(height: int, width: int, limits: Limits) -> None:
    """A whole tile is set aside, however small the image is."""
    if height * width > _USUAL_TILE_PIXELS:
        require_size(height, width, limits)
