"""Runs Pillow's format plugins without the settings that Pillow shares with the user's program.

``MAX_IMAGE_PIXELS`` and ``LOAD_TRUNCATED_IMAGES`` have one value for all threads, so they can be
neither heeded nor changed. ``Image.open``, ``load`` and ``crop`` read them, and are avoided here.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from torchdali._image.decode import orientation
from torchdali._image.decode.levels import (
    Colours,
    Description,
    GrayFormula,
    Levels,
    Request,
    padded_rgb,
    peak_of,
)
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import Limits, require_size

# Pillow knows more formats, but some of them run outside programs. TGA has no signature.
_FORMATS = (
    *("JPEG", "WEBP", "GIF", "BMP", "AVIF", "TIFF", "JPEG2000", "PPM", "PNG"),
    *("PSD", "ICO", "PCX", "QOI", "DDS", "SGI", "SUN", "XBM", "XPM", "TGA"),
)
# These decode in a `load` of their own, which reports every fault.
_SELF_LOADING = "WEBP", "AVIF", "ICO"
_OTHER_COLOURS = {"CMYK": Colours.CMYK, "LAB": Colours.LAB}
_CONVERTED_MODES = {"YCbCr": "RGB", "La": "LA", "RGBa": "RGBA"}
GRAY_FORMULAS: dict[str | None, GrayFormula] = {
    **dict.fromkeys(["BMP", "PPM"], ((4899, 9617, 1868), 1 << 13, 14)),
    **dict.fromkeys(["WEBP", "JPEG2000"], ((9798, 19235, 3735), 1 << 14, 15)),
}
PILLOW_VERSION = tuple(map(int, Image.__version__.split(".")[:2]))
_SIZE_TAGS = ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength


class _WebPStream(io.BytesIO):
    """Gives the signature alone at first. Pillow would hold the size after it to its own limit."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(16 if size and size > 16 and not self.tell() else size)


def open_image(file: np.ndarray, formats: Sequence[str] | None = _FORMATS) -> ImageFile.ImageFile:
    """Like ``Image.open``. The file must have passed ``require_canvas``."""
    if not file.size:
        raise ValueError("the file is empty")
    # Our one change to Pillow: its own plugins are registered, in the order of `Image.open`.
    Image.preinit()
    Image.init()
    data = file.tobytes()
    for name in formats or [*Image.ID]:
        factory, accept = Image.OPEN[name]
        if accept is None or ((verdict := accept(data[:16])) and not isinstance(verdict, str)):
            stream = _WebPStream if name == "WEBP" else io.BytesIO
            try:
                return factory(stream(_as_still_gif(data) if name == "GIF" else data), "")
            except (SyntaxError, IndexError, TypeError, struct.error):
                continue
            except OSError:
                if name != "JPEG":
                    raise
    if data.startswith(b"\xff\xd8\xff"):
        raise ValueError("the JPEG header is cut off, damaged or of an unsupported kind")
    raise ValueError(f"it is not a valid image of a supported format; it starts with {data[:16]!r}")


def _as_still_gif(data: bytes) -> bytes:
    """The first frame fits the canvas and is not cleared afterwards.

    Otherwise Pillow applies its own limit, and sets memory aside, while it reads the header.
    """
    gif = bytearray(data)
    at = 13 + (gif[10] >> 7) * (6 << (gif[10] & 7))
    while gif[at] not in b",;":
        if gif[at] == ord("!"):
            if gif[at + 1] == 0xF9 and gif[at + 2]:
                gif[at + 3] &= ~0b11100
            at += 2
            while gif[at]:
                at += 1 + gif[at]
        at += 1
    left, top, width, height = struct.unpack_from("<4H", gif, at + 1)
    across, down = struct.unpack_from("<HH", gif, 6)
    struct.pack_into("<HH", gif, 6, max(across, left + width), max(down, top + height))
    return bytes(gif)


def largest_icon(file: np.ndarray) -> np.ndarray | None:
    """The PNG or bitmap that Pillow takes from an ICO file."""
    # Followed by a count of 0, the signature is the start of a TGA file.
    if file[:4].tobytes() != b"\0\0\1\0" or not file[4:6].any():
        return None
    from PIL.IcoImagePlugin import IcoFile

    entry = IcoFile(io.BytesIO(file.data)).entry[0]
    if entry.offset + entry.size > len(file):
        raise ValueError("the file is truncated")
    return file[entry.offset :]


def require_canvas(file: np.ndarray, limits: Limits) -> None:
    """Judge the formats for which opening a file sets memory aside."""
    head = file[:30].tobytes()
    if head[:4] == b"RIFF" and head[8:16] == b"WEBPVP8X":
        width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
        require_size(height, width, limits)
    elif (icon := largest_icon(file)) is not None:
        image = open_image(icon, ("PNG", "DIB"))
        # A bitmap's height includes its mask.
        require_size(image.height // (1 + (image.format == "DIB")), image.width, limits)


def stored_size(image: Any) -> tuple[int, int]:
    """Width and height. Pillow gives those of a TIFF as they are once it is upright."""
    if image.format == "TIFF":
        return image.tag_v2[_SIZE_TAGS[0]], image.tag_v2[_SIZE_TAGS[1]]
    return image.size


def set_memory_aside(image: ImageFile.ImageFile) -> None:
    """Pillow holds a TIFF to its own limit unless it has its memory already."""
    if image.format == "TIFF":
        image.im = Image.new(image.mode, stored_size(image)).im


def _loaded(image: ImageFile.ImageFile) -> Image.Image:
    """The image as it is stored. Data that is missing or damaged is an error."""
    if image.format in _SELF_LOADING:
        image.load()
        return image
    set_memory_aside(image)
    image.load_prepare()
    if not image.tile:
        raise ValueError("it holds no pixels")
    for tile in image.tile:
        _decode_tile(image, *tile)
    image.tile = []
    if image.format == "TIFF":  # Its `load_end` would turn it upright.
        return image._new(image.im)
    image.load_end()
    return image


def _decode_tile(image: Any, codec: str, extents: Any, offset: int, arguments: Any) -> None:
    getattr(image, "load_seek", image.fp.seek)(offset)
    if codec == "dds_rgb":  # Pillow 11 takes missing pixels for black.
        size = arguments[0] // 8 * image.width * image.height
        if image.fp.tell() + size > len(image.fp.getvalue()):
            raise ValueError("the file is truncated")
    decoder = Image._getdecoder(image.mode, codec, arguments, image.decoderconfig)
    try:
        decoder.setimage(image.im, extents)
        if decoder.pulls_fd:
            decoder.setfd(image.fp)
            used, status = decoder.decode(b"")
        else:
            used, status = decoder.decode(memoryview(image.fp.getvalue())[image.fp.tell() :])
    finally:
        decoder.cleanup()
    if status < 0:
        raise ValueError("the compressed data is truncated or damaged")
    if used >= 0 and not decoder.pulls_fd:
        raise ValueError("the file is truncated")


def _channels(image: Image.Image) -> int:
    colours = {"P": 3, "PA": 4}.get(image.mode) or len(image.getbands())
    return colours + (image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data)


def describe_image(image: ImageFile.ImageFile) -> Description:
    exif, xmp = (image.info.get(key) or b"" for key in ("exif", "xmp"))
    turn = orientation.from_metadata(exif, xmp)
    return Description(image.size[::-1], _channels(image), turn, image.mode == "F")


def read_image(image: ImageFile.ImageFile, request: Request) -> Levels:
    gray = GRAY_FORMULAS.get(image.format)
    window = _cropped(_loaded(image), request)
    if window.mode in _CONVERTED_MODES:
        window = window.convert(_CONVERTED_MODES[window.mode])
    if window.mode == "CMYK" and request.image_type != DALIImageType.ANY_DATA and not request.deep:
        window = window.convert("RGB")  # `Levels` would copy it twice more to do the same.
    if window.mode in ("P", "PA"):
        return Levels(np.atleast_3d(np.asarray(window)), 255, Colours.RGB, gray, _palette(window))
    pixels = padded_rgb(window) if window.mode == "RGB" else np.atleast_3d(np.asarray(window))
    if window.mode == "1":
        return Levels(pixels.astype(np.uint8), 1, Colours.GRAY)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    colours = _OTHER_COLOURS.get(window.mode) or Colours.usual(pixels.shape[2])
    levels = Levels(pixels, peak_of(pixels.dtype, 8 * pixels.itemsize), colours, gray)
    if window.mode in ("L", "RGB") and "transparency" in window.info:
        return levels.with_colour_key(window.info["transparency"])
    return levels


def _cropped(image: Image.Image, request: Request) -> Image.Image:
    rows, columns = range(image.height)[request.rows], range(image.width)[request.columns]
    if (size := (len(columns), len(rows))) == image.size:
        return image
    box = columns.start, rows.start, columns.stop, rows.stop
    return image.transform(size, Image.Transform.EXTENT, box)


def _palette(image: Image.Image) -> np.ndarray:
    """The RGBA colours of all 256 indices."""
    ramp = image.transform((256, 1), Image.Transform.EXTENT, (0, 0, 1, 1))
    ramp.frombytes(np.arange(256, dtype=np.uint8).repeat(len(image.mode)))
    return np.asarray(ramp.convert("RGBA"))[0]


def decode_rows(data: Any, pixels: np.ndarray, mode: str, *decoder: Any) -> np.ndarray:
    """Run one of Pillow's decoders in one call, straight into ``pixels`` if the mode allows."""
    image = Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", mode, 0, 1)
    try:
        image.frombytes(data, *decoder)
    except ValueError as error:
        state = "truncated" if "not enough" in str(error) else "damaged"
        raise ValueError(f"the compressed data is {state}") from None
    # A Pillow that decodes into a copy instead marks the image as its own.
    return pixels if image.readonly else np.atleast_3d(np.asarray(image))
