"""Opens JPEGs faster than Pillow's parser, which takes longer than recording a whole sample.

Pillow still reads all that it is asked about later. It is only spared the tables, and headers that
differ from one that it has read in nothing but the image's size.
"""

import io
import operator
import os
import re
from contextlib import nullcontext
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
# What libjpeg writes by default, around the height and the width: JFIF, tables and the frame.
_PLAIN = re.compile(
    rb"(\xff\xd8\xff\xe0\0\x10JFIF.{10}(?:\xff\xdb\0\x43.{65}){1,2}\xff[\xc0\xc2]\0[\x0b\x11]\x08)"
    rb"(..)(..)(\x01.{3}|\x03.{9})(?=\xff\xc4)",
    re.DOTALL,
)
_MOST_MODELS = 1024
_models: dict[Any, dict[str, Any]] = {}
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


def _plain_header(head: bytes) -> tuple[Any, tuple[int, int], int] | None:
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
    # A program may have registered another plug-in for these files.
    return (before, after, len(Image.ID), Image.OPEN.get("JPEG")), size, at


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    own = {name: v.copy() if type(v) in (dict, list) else v for name, v in attributes.items()}
    own["quantization"] = {slot: table.copy() for slot, table in own["quantization"].items()}
    return own


@intercepts(_open and Image.open)
def _open_alike(fp: Any, mode: Any, formats: Any) -> Any:
    if (fetch := current.fetch) is None:
        return NotImplemented
    fetch.has_deferred = True  # A canvas may be made for the image before that is loaded.
    is_path = isinstance(fp, str | os.PathLike)
    if mode != "r" or formats is not None:
        return NotImplemented
    if is_path and os.path.splitext(name := os.fspath(fp))[1].lower() in (".jpg", ".jpeg"):
        file: Any = open(name, "rb")  # noqa: SIM115  (The image closes it.)
    elif type(fp) in (io.BufferedReader, io.BytesIO) and fp.seekable():
        (file := fp).seek(0)
    else:
        return NotImplemented
    found = _plain_header(_start_of(file)) if file.seekable() else None
    if found is None or (model := _models.get(found[0])) is None:
        # A pipe stays open meanwhile, or its writer would give up.
        with file if is_path else nullcontext():
            image = _open(fp)
        if found and type(image) is JpegImageFile and len(_models) < _MOST_MODELS:
            _models[found[0]] = _copied(vars(image)) | {"fp": None}
        return image
    _, size, scan = found
    Image._decompression_bomb_check(size)
    image = JpegImageFile.__new__(JpegImageFile)
    image.__dict__ = _copied(model)
    image._size, image.tile = size, [model["tile"][0]._replace(extents=(0, 0, *size))]
    image.fp, image.filename, image._exclusive_fp = file, name if is_path else "", is_path
    file.seek(scan)
    return image
