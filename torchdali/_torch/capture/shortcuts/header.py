"""Opens JPEGs faster than Pillow's parser, which takes longer than recording a whole sample.

Pillow still reads all that it is asked about later. It is only spared the tables, and headers that
differ from one that it has read in nothing but the image's size.
"""

import io
import operator
import os
import re
from typing import Any

from PIL import Image, JpegImagePlugin
from PIL.JpegImagePlugin import JpegImageFile

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.transforms.patches import is_original

_HUFFMAN, _SCAN, _QUANTISATION, _COMMENT, _RESTART = 0xC4, 0xDA, 0xDB, 0xFE, 0xDD
_FRAMES, _METADATA = range(0xC0, 0xC3), range(0xE0, 0xF0)
_KEPT = {*_FRAMES, _SCAN, _COMMENT, _RESTART}
_USUAL_HEADER = 2048
_BUFFER_BYTES = 4096  # Python asks the system about a file unless it is given a size.
_PATHS = str, os.PathLike
# What libjpeg writes by default, around the height and the width: JFIF, tables and the frame.
_PLAIN = re.compile(
    rb"(\xff\xd8\xff\xe0\0\x10JFIF.{10}(?:\xff\xdb\0\x43.{65}){1,2}\xff[\xc0\xc2]\0[\x0b\x11]\x08)"
    rb"(..)(..)(\x01.{3}|\x03.{9})(?=\xff\xc4)",
    re.DOTALL,
)
_MOST_MODELS = 1024
# For each set of plug-ins under which Pillow has taken a JPEG for one: the models by header, and
# the tests of other packages' plug-ins that Pillow asks first.
_models: dict[Any, tuple[dict[bytes | None, "_Model"], list[Any]]] = {}
_in_natural_order = operator.itemgetter(*JpegImagePlugin.zigzag_index)
_parse = original_of(JpegImageFile._open)
_open: Any = original_of(Image.open) if is_original(Image.open, Image, "open") else None


def _start_of(file: Any) -> bytes:
    return file.peek() if type(file) is io.BufferedReader else file.read(_USUAL_HEADER)


def _without_tables(file: Any) -> tuple[bytes, dict[int, list[int]], int] | None:
    """A shorter header, the quantisation tables and the scan's offset, if all is as usual."""
    head, at, marker = _start_of(file), 2, 0
    kept, tables, has_dropped = [head[:2]], {}, False
    while marker != _SCAN:
        if len(head) < at + 4 or head[at] != 0xFF:
            return None
        marker, end = head[at + 1], at + 2 + (head[at + 2] << 8 | head[at + 3])
        if len(head) < end + 4:
            file.seek(len(head))
            head += file.read(end + _USUAL_HEADER - len(head))
        if not at + 4 <= end <= len(head):
            return None
        if marker == _QUANTISATION:
            for start in range(at + 4, end, 65):
                if head[start] > 15 or start + 65 > end:  # It has 16 bits, or is cut short.
                    return None
                tables[head[start]] = [*_in_natural_order(head[start + 1 : start + 65])]
        if marker in (_QUANTISATION, _HUFFMAN):
            has_dropped = True
        # Pillow notes the offsets of some metadata, so that must stay where it is.
        elif marker in _KEPT or (marker in _METADATA and not has_dropped):
            kept.append(head[at:end])
        else:
            return None
        at = end
    return b"".join(kept), tables, at


@intercepts(JpegImageFile._open)
def _parse_less(self: Any) -> Any:
    file = self.fp
    if (fetch := current.fetch) is None:
        return NotImplemented
    fetch.has_deferred = True  # `Image.open` has no hook if a program has replaced it.
    if type(file) not in (io.BufferedReader, io.BytesIO) or file.tell():
        return NotImplemented
    if (found := _without_tables(file)) is None:
        file.seek(0)
        return NotImplemented
    self.fp = io.BytesIO(found[0])
    try:
        _parse(self)
    finally:
        self.fp = file
    self.quantization = found[1]
    file.seek(found[2])
    return None


def _plain_header(head: bytes) -> tuple[bytes, tuple[int, int], int] | None:
    """All that Pillow takes from it but the size; the size; and the scan's offset."""
    if (found := _PLAIN.match(head)) is None:
        return None
    at, marker, limit = found.end(), _HUFFMAN, len(head) - 4
    while marker == _HUFFMAN and at <= limit and head[at] == 0xFF:
        marker, at = head[at + 1], at + 2 + max(head[at + 2] << 8 | head[at + 3], 2)
    before, height, width, after = found.groups()
    size = int.from_bytes(width, "big"), int.from_bytes(height, "big")
    if marker != _SCAN or at > limit or 0 in size:
        return None
    return before + after, size, at


class _Model:
    """An image that Pillow has opened, and that others are copied from."""

    def __init__(self, image: JpegImageFile) -> None:
        self._containers = [name for name, v in vars(image).items() if type(v) in (dict, list)]
        self._attributes: dict[str, Any] = vars(image) | {"fp": None}
        self._attributes = self._copied()
        self._tile = image.tile[0]

    def _copied(self) -> dict[str, Any]:
        own = self._attributes.copy()
        for name in self._containers:
            own[name] = own[name].copy()
        tables = own["quantization"]
        for slot in tables:
            tables[slot] = tables[slot].copy()
        return own

    def of_size(self, size: tuple[int, int]) -> JpegImageFile:
        image, tile = JpegImageFile.__new__(JpegImageFile), self._tile
        image.__dict__ = self._copied()
        image._size, image.tile = size, [type(tile)(tile[0], (0, 0, *size), *tile[2:])]
        return image


def _note_plug_ins() -> None:
    earlier = [Image.OPEN[name] for name in Image.ID[: Image.ID.index("JPEG")]]
    rivals = [test for make, test in earlier if getattr(make, "__module__", "")[:4] != "PIL."]
    _models.setdefault((len(Image.ID), Image.OPEN["JPEG"]), ({}, rivals))


def _open_jpeg(file: Any, name: Any) -> Any:
    """``None`` if it takes ``Image.open`` to decide."""
    head = _start_of(file)
    # A program may have registered another plug-in for these files.
    plug_ins = len(Image.ID), Image.OPEN.get("JPEG")
    key, size, scan = _plain_header(head) or (None, (0, 0), 0)
    if (known := _models.get(plug_ins)) is None or not head.startswith(b"\xff\xd8\xff"):
        return None
    models, rivals = known
    for accepts in rivals:
        if accepts is None or accepts(head[:16]):
            return None
    if (model := models.get(key)) is not None:
        image = model.of_size(size)
        image.fp, image.filename = file, name
        file.seek(scan)
        return image
    file.seek(0)
    try:
        image = JpegImagePlugin.jpeg_factory(file, name)
    except Exception:
        return None
    if key and len(models) < _MOST_MODELS:
        models[key] = _Model(image)
    return image


@intercepts(_open and Image.open)
def _open_alike(fp: Any, mode: Any, formats: Any) -> Any:
    if (fetch := current.fetch) is None:
        return NotImplemented
    fetch.has_deferred = True  # A canvas may be made for the image before that is loaded.
    if mode != "r" or formats is not None:
        return NotImplemented
    name = os.fspath(fp) if isinstance(fp, _PATHS) else ""
    if isinstance(name, str) and name[-5:].lower().endswith((".jpg", ".jpeg")):
        file: Any = open(name, "rb", _BUFFER_BYTES)  # noqa: SIM115  (The image closes it.)
    elif type(fp) in (io.BufferedReader, io.BytesIO) and fp.seekable():
        (file := fp).seek(0)
    else:
        return NotImplemented
    try:
        if file.seekable() and (image := _open_jpeg(file, name)) is not None:
            Image._decompression_bomb_check(image._size)
            image._exclusive_fp, file = file is not fp, fp
            return image
        image = _open(fp)
    finally:
        if file is not fp:  # A pipe stays open until now, or its writer would give up.
            file.close()
    if type(image) is JpegImageFile and Image.OPEN["JPEG"][0] is JpegImagePlugin.jpeg_factory:
        _note_plug_ins()
    return image
