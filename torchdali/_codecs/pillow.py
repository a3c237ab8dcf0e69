"""Decodes one image on the host, with Pillow."""

import io
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from torchdali._codecs import pixel_limit, png
from torchdali._codecs.jpeg_header import exif_orientation
from torchdali._core.enums import DALIImageType

# Pillow knows more formats, but some of them run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM", "GIF")
_WIDE_GRAY_MODES = ("I;16", "I;16B", "I;16L", "I")
_TILE_TAGS, _USUAL_TILE_PIXELS = (ExifTags.Base.TileWidth, ExifTags.Base.TileLength), 1 << 20
_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
# DALI leaves the conversion to gray to each format's library: (weights, bias, shift).
_GRAY_FORMULAS = {
    "PNG": ((9797, 19234, 3737), 0, 15),
    "BMP": ((4899, 9617, 1868), 1 << 13, 14),
    "PPM": ((4899, 9617, 1868), 1 << 13, 14),
    "WEBP": ((9798, 19235, 3735), 1 << 14, 15),
    "JPEG2000": ((9798, 19235, 3735), 1 << 14, 15),
}
# Rows below a window that can still change it, through upsampling and progressive smoothing.
_JPEG_CONTEXT_ROWS = 48


class Description(NamedTuple):
    """An image as it is stored, before any EXIF rotation."""

    size: tuple[int, int]
    channels: int
    orientation: int
    deep: bool  # more than 8 bits per channel


def open_image(file: np.ndarray, any_format: bool = False) -> ImageFile.ImageFile:
    if not file.size:
        raise ValueError("the file is empty")
    head = file[:30].tobytes()
    if head[:4] == b"RIFF" and head[8:16] == b"WEBPVP8X":
        # Before version 13, Pillow sets the canvas aside and only then looks at its size.
        width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
        pixel_limit.check((width, height))
    try:
        return Image.open(io.BytesIO(file.data), formats=None if any_format else _FORMATS)
    except OSError as error:
        start = head[:16]
        if start.startswith(b"\xff\xd8\xff"):
            raise ValueError("the JPEG header is cut off, damaged or not 8-bit") from None
        if not isinstance(error, UnidentifiedImageError):
            raise
        raise ValueError(
            f"it is not a valid image of a known format ({', '.join(_FORMATS)}); "
            f"it starts with {start!r}"
        ) from None


def orientation_of(image: Image.Image) -> int:
    if image.format == "TIFF":
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        return orientation if orientation in _UNDO_ORIENTATION else 1
    # getexif would decode a whole PNG in search of a late EXIF chunk.
    exif = image.info.get("exif")
    return exif_orientation(exif.removeprefix(b"Exif\0\0")) if isinstance(exif, bytes) else 1


def describe(file: np.ndarray, as_pillow: bool) -> Description:
    if (plain := png.parse(file)) is not None:
        return Description(plain.size, plain.channels, plain.orientation, deep=False)
    image = open_image(file, as_pillow)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # libtiff sets a whole tile aside, however small the image is.
        across, down = (int(image.tag_v2.get(tag, 0)) for tag in _TILE_TAGS)
        if across * down > _USUAL_TILE_PIXELS:
            pixel_limit.check((across, down))
    if as_pillow:
        return Description((image.height, image.width), 3, 1, deep=False)
    orientation = orientation_of(image)
    size = image.height, image.width
    if image.format == "TIFF" and orientation > 4:  # Pillow turns TIFFs by itself.
        size = image.width, image.height
    if image.mode == "F":
        raise ValueError("images with floating-point pixels are not supported")
    channels = {"P": 3, "PA": 4}.get(image.mode) or len(image.getbands())
    return Description(size, channels, orientation, _is_deep(image, file))


def jpeg2000_bits(file: np.ndarray) -> int:
    depth_at = file.tobytes().find(b"\xff\x4f\xff\x51") + 42
    return int(file[depth_at : depth_at + 1].sum() & 127) + 1


def tiff_bits(image: TiffImagePlugin.TiffImageFile) -> int:
    return int(np.max(image.tag_v2.get(ExifTags.Base.BitsPerSample, 1)))


def _is_deep(image: ImageFile.ImageFile, file: np.ndarray) -> bool:
    """Pillow reduces deep colour to 8 bits, and its mode does not tell."""
    if image.format == "JPEG2000":
        return jpeg2000_bits(file) > 8
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return tiff_bits(image) > 8
    settings = image.tile[0].args if image.tile else None
    if image.format == "PPM" and isinstance(settings, tuple) and isinstance(settings[-1], int):
        return settings[-1] > 255 or image.mode in _WIDE_GRAY_MODES
    return image.mode in _WIDE_GRAY_MODES or (image.format != "BMP" and ";16" in str(settings))


def decode(file: np.ndarray, image_type: DALIImageType, box: list[int]) -> np.ndarray:
    """The (left, top, right, bottom) box of any image, with one to four channels of bytes."""
    left, top, right, bottom = box
    if (plain := png.parse(file)) is not None:
        modes = ("RGBX", "RGB") if plain.channels == 3 else ("RGBA", "RGBA")
        data = b"".join(plain.compressed)
        pixels = _decode_rows(data, bottom, plain.size[1], modes[0], "zip", modes[1])[
            top:, left:right
        ]
        return to_gray(pixels, "PNG")[..., None] if image_type == DALIImageType.GRAY else pixels
    image: Image.Image = open_image(file)
    file_format = image.format or ""
    undo = _UNDO_ORIENTATION.get(orientation_of(image)) if file_format == "TIFF" else None
    if image_type == DALIImageType.GRAY and file_format in ("JPEG", "MPO"):
        image.draft("L", None)
    image.load()
    image = image if undo is None else image.transpose(undo)
    image = image.crop((left, top, right, bottom))
    # Transparency is dropped, not blended, and Pillow would warn about that.
    image.info.pop("transparency", None)
    if image.mode in _WIDE_GRAY_MODES:
        wide = np.asarray(image).astype(np.int32).clip(0, 65535)
        image = Image.fromarray(((wide + 128) // 257).astype(np.uint8))
    if image_type == DALIImageType.ANY_DATA:
        mode = {"1": "L", "P": "RGB", "PA": "RGBA"}.get(image.mode, image.mode)
        return np.atleast_3d(np.asarray(image.convert(mode)))
    if image.mode != "RGB":
        image = image.convert("RGB")
    pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    pixels = pixels.reshape(image.height, image.width, 4)
    if image_type == DALIImageType.GRAY:
        return to_gray(pixels, file_format)[..., None]
    return pixels


def decode_as_pillow(file: np.ndarray, box: list[int]) -> np.ndarray:
    """A box of ``Image.open(file).convert("RGB")``, which heeds ``LOAD_TRUNCATED_IMAGES``."""
    left, top, right, bottom = box
    return np.asarray(open_image(file, True).convert("RGB").crop((left, top, right, bottom)))


def to_gray(pixels: np.ndarray, file_format: str) -> np.ndarray:
    if file_format in _GRAY_FORMULAS:
        weights, bias, shift = _GRAY_FORMULAS[file_format]
        if pixels.itemsize > 1:  # libpng only truncates bytes.
            bias = 1 << shift - 1
        return pixels[..., :3] @ np.array(weights, np.int32) + bias >> shift
    red, green, blue = (pixels[..., channel].astype(np.float32) for channel in range(3))
    return (0.299 * red + 0.587 * green + 0.114 * blue + 0.5).astype(pixels.dtype)


def decode_jpeg(file: np.ndarray, header: np.void, luma_only: bool, box: list[int]) -> np.ndarray:
    """Like ``decode`` for a JPEG whose header we know, but all in one call without the GIL."""
    left, top, right, bottom = box
    height, width = header["size"].tolist()
    data = file.data
    if bottom + _JPEG_CONTEXT_ROWS < height and data[-2:] == b"\xff\xd9":
        # Told that the image ends sooner, libjpeg skips the rest of each scan.
        height, at = bottom + _JPEG_CONTEXT_ROWS, int(header["height_at"])
        data = memoryview(bytearray(data))
        data[at : at + 2] = height.to_bytes(2)
    mode, raw_mode = ("L", "L") if luma_only else ("RGBX", "RGB")
    return _decode_rows(data, height, width, mode, "jpeg", raw_mode, "")[top:bottom, left:right]


def _decode_rows(data: Any, rows: int, width: int, mode: str, *decoder: str) -> np.ndarray:
    """Run one of Pillow's decoders straight into an array."""
    # If a PNG's data ends in good order but early, Pillow leaves the other rows as they are.
    pixels = (np.zeros if decoder[0] == "zip" else np.empty)((rows, width, len(mode)), np.uint8)
    image = Image.frombuffer(mode, (width, rows), pixels, "raw", mode, 0, 1)
    try:
        image.frombytes(data, *decoder)
    except ValueError as error:
        state = "truncated" if "not enough" in str(error) else "damaged"
        raise ValueError(f"the compressed data is {state}") from None
    # A Pillow that decodes into a copy instead marks the image as its own.
    return pixels if image.readonly else np.atleast_3d(np.asarray(image))
