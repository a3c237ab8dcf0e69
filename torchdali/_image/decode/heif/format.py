"""AVIF and HEIC files, which share a container.

Pillow decodes AVIF as it is stored, and reports its rotation and mirror boxes as an EXIF
orientation. pillow-heif decodes HEIC with those boxes applied; its EXIF tag only repeats them.
"""

import importlib
import io
import struct
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from torchdali._image.decode import boxes, orientation
from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._image.decode.pillow import plugins
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits, require_size

_AVIF_BRANDS = {b"avif", b"avis"}
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"}


def _brands(file: np.ndarray) -> set[bytes]:
    if file[4:8].tobytes() != b"ftyp":
        return set()
    names = bytes(boxes.find(file[:256].data, b"ftyp"))
    return {names[at : at + 4] for at in range(0, len(names), 4)}


def _is_heic(file: np.ndarray) -> bool:
    return not _brands(file) & _AVIF_BRANDS


def _library() -> Any:
    return import_extra("pillow_heif", "heif")


def _properties(file: np.ndarray) -> list[tuple[bytes, memoryview]]:
    """The boxes that describe the primary image, in the order in which they apply."""
    meta = boxes.find(file.data, b"meta")[4:]
    primary = int.from_bytes(boxes.find(meta, b"pitm")[4:], "big")
    properties = boxes.find(meta, b"iprp")
    every = [*boxes.boxes(boxes.find(properties, b"ipco"))]
    if len(table := boxes.find(properties, b"ipma")) < 8:
        return []
    name_bytes, index_bytes, at = 4 if table[0] else 2, 1 + table[3] % 2, 8
    while (start := at + name_bytes + 1) <= len(table):
        name, at = (
            int.from_bytes(table[at : start - 1], "big"),
            start + table[start - 1] * index_bytes,
        )
        if name == primary:
            # An index counts from 1, and its top bit is a flag.
            entries = (table[i : i + index_bytes] for i in range(start, at, index_bytes))
            indices = (
                int.from_bytes(entry, "big") % (1 << 8 * index_bytes - 1) for entry in entries
            )
            return [every[index - 1] for index in indices if 0 < index <= len(every)]
    return []


def _orientation(file: np.ndarray) -> int:
    """What the rotation and mirror boxes amount to, found by applying them to four pixels."""
    turned = stored = np.arange(4).reshape(2, 2)
    for kind, body in _properties(file):
        if kind == b"irot":
            turned = np.rot90(turned, body[0] & 3)
        elif kind == b"imir":
            turned = np.flip(turned, body[0] & 1)
    return next(n for n in range(1, 9) if np.array_equal(orientation.upright(stored, n), turned))


def _avif_bits(file: np.ndarray) -> int:
    if len(depths := dict(_properties(file)).get(b"pixi", b"")) > 5:
        return depths[5]
    # A grid or an animation may have its depth only in the configuration of the codec.
    flags = int(file[file.tobytes().index(b"av1C") + 6])
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10


def _require_canvas(file: np.ndarray, limits: Limits) -> None:
    """The libraries refuse some sizes too, but their errors do not say so."""
    for kind, body in _properties(file):
        if kind == b"ispe":
            width, height = struct.unpack_from(">4xII", body)
            require_size(height, width, limits)


class _HeifAsPillow(AsPillow):
    def open(self, file: np.ndarray) -> ImageFile.ImageFile:
        """As if the user had registered pillow-heif's plugin, which we must not do for them."""
        if _is_heic(file) and "HEIF" not in Image.OPEN:
            return _library().HeifImageFile(io.BytesIO(file.data))
        return super().open(file)

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        _require_canvas(file, limits)
        return super().describe(file, limits)


class Heif(Format):
    extensions = "avif", "heic", "heif"
    signature = rb"....ftyp(avi[fs]|hei[cxms]|hev[cx]|m[is]f1)"
    in_pillow = _HeifAsPillow()

    def recognises(self, file: np.ndarray) -> bool:
        return bool(_brands(file) & (_AVIF_BRANDS | _HEIC_BRANDS))

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        _require_canvas(file, limits)
        if not _is_heic(file):
            description = plugins.describe_image(plugins.open_image(file))
            return description._replace(deep=_avif_bits(file) > 8)
        image, turn = _library().open_heif(file.tobytes()), _orientation(file)
        size = image.size if turn > 4 else image.size[::-1]
        channels = 1 if image.mode.startswith("I") else len(image.mode.partition(";")[0])
        return Description(size, channels, turn, image.info["bit_depth"] > 8)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        return (_read_heic if _is_heic(file) else _read_avif)(file, request)


def _read_avif(file: np.ndarray, request: Request) -> Levels:
    image: Any = plugins.open_image(file)
    if not request.deep or (bits := _avif_bits(file)) == 8:
        # The plugin's own decoder would start a thread on every core, for each file.
        image._decoder = importlib.import_module("PIL._avif").AvifDecoder(file.tobytes(), "auto", 1)
        return plugins.read_image(image, request)
    pixels = import_extra("imagecodecs", "imagecodecs").avif_decode(file, 0, numthreads=1)
    pixels, channels = request.window(pixels), len(image.getbands())
    if pixels.shape[2] < channels:  # Pillow describes some gray images as colour.
        pixels = pixels[..., [0, 0, 0, 1][:channels]]
    return Levels(pixels, 2**bits - 1, Colours.usual(channels))


def _read_heic(file: np.ndarray, request: Request) -> Levels:
    image = _library().open_heif(file.tobytes(), not request.deep, hdr_to_16bit=False)
    width, height = image.size
    # It is copied, because pillow-heif 1.0 frees the pixels under an array that outlives `image`.
    if (stored := np.array(np.asarray(image))).shape[:2] != (height, width):
        raise ValueError("its pixels are not of the size that its header states")
    pixels = request.window(orientation.as_stored(stored, _orientation(file)))
    peak = 2 ** image.info["bit_depth"] - 1 if pixels.itemsize > 1 else 255
    levels = Levels(pixels, peak, Colours.usual(pixels.shape[2]))
    return levels.unpremultiplied(pixels.shape[2] - 1) if image.premultiplied_alpha else levels
