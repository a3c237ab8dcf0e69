"""Decodes one image on the host: with Pillow, or another library where Pillow would lose data."""

import io
import re
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image, ImageFile

from torchdali._image.decode.heif import format as heif
from torchdali._image.decode.jpeg import deep as deep_jpeg
from torchdali._image.decode.jpeg import header
from torchdali._image.decode.jpeg2000 import format as jpeg2000
from torchdali._image.decode.levels import Description, Levels, Request
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.png import format as png
from torchdali._image.decode.pnm import format as pnm
from torchdali._image.decode.tiff import format as tiff
from torchdali._image.decode.tiff import header as tiff_header
from torchdali._runtime.claims import require_size
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import Limits

_TILE_TAGS = ExifTags.Base.TileLength, ExifTags.Base.TileWidth
HEADER, parse_headers = header.HEADER, header.parse_headers


class _Format(Protocol):
    """A module of this package."""

    def describe(self, file: np.ndarray, limits: Limits) -> Description: ...

    def read(self, file: np.ndarray, request: Request) -> Levels: ...


def _identify(file: np.ndarray) -> tuple[_Format, np.ndarray]:
    """The format, and the part of the file that is in it."""
    icon = plugins.largest_icon(file)
    if icon is not None and icon[:8].tobytes() == png.SIGNATURE:
        return png, icon
    head = file[:8].tobytes()
    if head == png.SIGNATURE:
        return png, file
    if head.startswith(tiff.SIGNATURES):
        return tiff, file
    if head.startswith(jpeg2000.SIGNATURES):
        return jpeg2000, file
    if re.match(rb"P[2356]\s", head):
        return pnm, file
    if deep_jpeg.is_deep_jpeg(file):
        return deep_jpeg, file
    return heif if heif.is_heif(file) else plugins, file


def _require_canvas(file: np.ndarray, limits: Limits) -> None:
    (heif if heif.is_heif(file) else plugins).require_canvas(file, limits)


def describe(file: np.ndarray, limits: Limits) -> Description:
    _require_canvas(file, limits)
    file_format, file = _identify(file)
    description = file_format.describe(file, limits)
    require_size(*description.size, limits)
    return description


def read(file: np.ndarray, request: Request) -> Levels:
    """Of a file that ``describe`` has held to the limits."""
    file_format, file = _identify(file)
    return file_format.read(file, request)


def decode(file: np.ndarray, image_type: DALIImageType, box: list[int]) -> np.ndarray:
    """The (left, top, right, bottom) box of any image, as bytes. See ``Levels.converted``."""
    left, top, right, bottom = box
    request = Request(slice(top, bottom), slice(left, right), image_type, deep=False)
    return read(file, request).as_bytes().converted(image_type)


def _open_as_pillow(file: np.ndarray) -> ImageFile.ImageFile:
    if heif.is_heic(file) and "HEIF" not in Image.OPEN:
        return heif.library().HeifImageFile(io.BytesIO(file.data))
    return plugins.open_image(file, formats=None)


def describe_as_pillow(file: np.ndarray, limits: Limits) -> Description:
    """What ``decode_as_pillow`` gives."""
    if (plain := png.parse(file)) is not None:
        width, height = plain.width, plain.height
    else:
        _require_canvas(file, limits)
        image = _open_as_pillow(file)
        width, height = plugins.stored_size(image)
        if (tags := getattr(image, "tag_v2", None)) is not None:
            down, across = (int(tags.get(tag, 0)) for tag in _TILE_TAGS)
            tiff_header.require_tile(down, across, limits)
            # Pillow turns TIFFs upright by itself.
            if image.getexif().get(ExifTags.Base.Orientation) in range(5, 9):
                width, height = height, width
    require_size(height, width, limits)
    return Description((height, width), 3, 1, deep=False)


def decode_as_pillow(file: np.ndarray, box: list[int]) -> np.ndarray:
    """A box of ``Image.open(file).convert("RGB")``, which heeds ``LOAD_TRUNCATED_IMAGES``."""
    left, top, right, bottom = box
    plugins.set_memory_aside(image := _open_as_pillow(file))
    return np.asarray(image.convert("RGB"))[top:bottom, left:right]
