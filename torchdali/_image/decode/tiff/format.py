"""Decodes TIFF files.

tifffile reads every layout, but needs imagecodecs for most compressions. Pillow brings libtiff's
codecs and is quicker for small strips, but reads only some layouts faithfully. The choice between
them depends on the file alone, so the pixels do not depend on what is installed.
"""

import importlib.util
import lzma
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request, padded_rgb
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._image.decode.tiff import header
from torchdali._image.decode.tiff.header import Header
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits

_NONE, _LZW, _OLD_JPEG, _JPEG, _PACKBITS, _LZMA = 1, 5, 6, 7, 32773, 34925
_STREAMS: dict[int, Callable[[], Any]] = {
    8: zlib.decompressobj,
    32946: zlib.decompressobj,
    _LZMA: lzma.LZMADecompressor,
}
_IN_TIFFFILE = {_NONE, _PACKBITS, *_STREAMS}
_IN_PILLOW = {2, 3, 4, _LZW, _OLD_JPEG, _JPEG, 32771, 32809, *_IN_TIFFFILE}
if plugins.PILLOW_VERSION >= (12, 0):  # Earlier wheels were built without Zstandard.
    _IN_PILLOW.add(50000)
# Each strip or tile of these is a file, with a size of its own: JPEG, JPEG 2000, PNG and WebP.
_WHOLE_FILES = {_JPEG, 33007, 34892, 33003, 33004, 33005, 34712, 34933, 34927, 50001}


class Tiff(Format):
    extensions = "tif", "tiff"
    signature = rb"II[*+]\0|MM\0[*+]"
    in_pillow = AsPillow()

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        return Header(file).describe(limits)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        tiff = Header(file)
        pages = tiff.pages()
        for page in pages:
            _require_segments(page, len(file))
        if (image := _open_in_pillow(tiff, request)) is not None:
            levels = _read_with_pillow(tiff, image, request)
        else:
            levels = _read_with_tifffile(tiff, pages, request)
        if tiff.photometric == header.PALETTE:
            palette, peak = tiff.palette()
            return replace(levels, palette=palette, peak=peak)
        return levels


def _require_segments(page: Any, file_size: int) -> None:
    """Both libraries fill in for strips or tiles that a file lacks."""
    if page.compression == _OLD_JPEG:
        return
    segments = [*zip(page.dataoffsets, page.databytecounts, strict=False)]
    # Writers get the length of plain strips wrong, and too short a one is noticed later.
    is_cut = page.compression != _NONE and any(at + size > file_size for at, size in segments)
    if is_cut or len(segments) < math.prod(page.chunked):
        raise ValueError("the file is truncated")
    # GDAL and scanners of slides may leave empty tiles out on purpose.
    if _is_sparse(page) and not (page.is_tiled or page.is_geotiff or page.is_contiguous):
        raise ValueError("some of its strips were never written")


def _is_sparse(page: Any) -> bool:
    return not all(page.dataoffsets) or not all(page.databytecounts)


def _needs_imagecodecs(page: Any) -> bool:
    is_packed = page.bitspersample not in (1, 8, 16, 32, 64)
    return page.compression not in _IN_TIFFFILE or is_packed or page.predictor > 2


def _suits_pillow(tiff: Header) -> bool:
    """Whether it gives the right values, if it opens the file at all."""
    page, is_big_endian = tiff.page, tiff.page.parent.byteorder == ">"
    if tiff.depth > 1 or tiff.bands > 6 or _is_sparse(page) or page.compression not in _IN_PILLOW:
        return False
    # Before version 13, it takes plain YCbCr to have four bytes for each pixel.
    is_plain_ycbcr = tiff.photometric == header.YCBCR and page.compression == _NONE
    if (is_big_endian and page.parent.is_bigtiff) or (is_plain_ycbcr and tiff.bands > 1):
        return False
    if tiff.bands == 1:  # libtiff and Pillow would both swap the bytes of other numbers.
        return not is_big_endian or tiff.dtype in (np.uint8, np.uint16)
    has_colour = tiff.bands - len(page.extrasamples) > 2
    is_premultiplied = header.PREMULTIPLIED_ALPHA in page.extrasamples
    if page.planarconfig == 2:
        is_usual = has_colour and tiff.bands < 5 and tiff.bits == 8 and not is_premultiplied
        return is_usual and page.compression != _NONE
    return not is_premultiplied or (has_colour and tiff.bits == 8)


def _open_in_pillow(tiff: Header, request: Request) -> ImageFile.ImageFile | None:
    """``None`` if tifffile is to read it."""
    if not _suits_pillow(tiff) or not (tiff.dtype == np.uint8 or _needs_imagecodecs(tiff.page)):
        return None
    try:
        image = plugins.open_image(tiff.file)
    except ValueError:
        return None
    lacks_bands = len(image.getbands()) != tiff.bands
    needs_all = request.image_type == DALIImageType.ANY_DATA or tiff.colours is Colours.UNKNOWN
    return None if lacks_bands and needs_all else image


def _read_with_pillow(tiff: Header, image: ImageFile.ImageFile, request: Request) -> Levels:
    levels = plugins.read_image(image, request)
    pixels = levels.pixels
    if (tiff.bits in (1, 8) and tiff.dtype == np.uint8) or levels.palette is not None:
        return levels
    if tiff.bits < 8:
        return replace(levels, pixels=pixels // (255 // tiff.peak), peak=tiff.peak)
    if tiff.bands == 1:
        return _interpreted(tiff, pixels.astype(tiff.dtype))
    if not request.deep:
        return levels
    # Pillow keeps the upper bytes of 16-bit colours. In the other byte order they are the lower.
    image = plugins.open_image(tiff.file)
    tile: Any = image.tile[0]
    swapped = tile.args[0].replace(";16N", ";16B" if np.little_endian else ";16L")
    image.tile = [tile._replace(args=(swapped, *tile.args[1:]))]
    lower = plugins.read_image(image, request).pixels
    return replace(levels, pixels=pixels.astype(np.uint16) << 8 | lower, peak=tiff.peak)


def _read_with_tifffile(tiff: Header, pages: list[Any], request: Request) -> Levels:
    if _needs_imagecodecs(tiff.page):
        import_extra("imagecodecs", "imagecodecs")
    planes = []
    for page in pages:
        _refuse_bombs(page, tiff.file)
        separate = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        planes.append(np.moveaxis(separate, 0, -1).reshape(*separate.shape[1:3], -1))
    if tiff.pages_are_rows:
        pixels = request.window(np.stack(planes)[..., 0])
    else:
        pixels = np.dstack([*map(request.window, planes)])
    pixels = pixels.astype(tiff.dtype, copy=False)
    if tiff.photometric == header.YCBCR and tiff.page.compression == _JPEG:
        colours = Colours.RGB if tiff.page.planarconfig == 1 else Colours.UNKNOWN
        return Levels(pixels, tiff.peak, colours)
    if tiff.photometric == header.YCBCR and (tiff.bands, tiff.peak) == (3, 255):
        image = Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes())
        return Levels(padded_rgb(image.convert("RGB")), 255, Colours.RGB)
    return _interpreted(tiff, pixels)


def _interpreted(tiff: Header, pixels: np.ndarray) -> Levels:
    """From the stored values."""
    extras = tiff.page.extrasamples
    if tiff.photometric == header.MIN_IS_WHITE and tiff.dtype.kind == "u":
        is_alpha = [False] * (pixels.shape[2] - len(extras)) + [*map(bool, extras)]
        pixels = np.where(is_alpha, pixels, tiff.peak - pixels)
    levels = Levels(pixels, tiff.peak, tiff.colours)
    if extras[:1] == (header.PREMULTIPLIED_ALPHA,) and tiff.dtype.kind != "i":
        return levels.unpremultiplied(tiff.bands - len(extras))
    return levels


def _segments(page: Any, file: np.ndarray) -> Iterator[np.ndarray]:
    for at, size in zip(page.dataoffsets, page.databytecounts, strict=False):
        if at and size:
            yield file[at : at + size]


def _refuse_bombs(page: Any, file: np.ndarray) -> None:
    """tifffile decodes a strip or tile first, and only then looks at its size."""
    values, too_large = math.prod(page.chunks), False
    if page.compression in _WHOLE_FILES:
        too_large = any(_claimed_pixels(data) > 4 * values for data in _segments(page, file))
    elif page.compression in _STREAMS and not importlib.util.find_spec("imagecodecs"):
        # The standard library stands in for it, and is given no bound.
        most, stream = 2 * values * page.dtype.itemsize, _STREAMS[page.compression]
        too_large = any(len(stream().decompress(d, most)) == most for d in _segments(page, file))
    if too_large:
        raise ValueError("a strip or tile holds far more data than its header states")


def _claimed_pixels(segment: np.ndarray) -> int:
    try:
        return math.prod(plugins.open_image(segment).size)
    except (ValueError, OSError):
        return 0
