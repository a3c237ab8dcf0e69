"""Spares Pillow's parser a JPEG's tables, which take it longer than recording a whole sample."""

import io
import operator
from typing import Any

from PIL import JpegImagePlugin

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts, original_of

_HUFFMAN, _SCAN, _QUANTISATION, _COMMENT, _RESTART = 0xC4, 0xDA, 0xDB, 0xFE, 0xDD
_FRAMES, _METADATA = range(0xC0, 0xC3), range(0xE0, 0xF0)
_KEPT = {*_FRAMES, _SCAN, _COMMENT, _RESTART}
_USUAL_HEADER = 1024
_in_natural_order = operator.itemgetter(*JpegImagePlugin.zigzag_index)
_parse = original_of(JpegImagePlugin.JpegImageFile._open)


def _without_tables(file: Any) -> tuple[bytes, dict[int, list[int]], int] | None:
    """A shorter header, the quantisation tables and the scan's offset, if all is as usual."""
    head, at, marker = file.peek() if hasattr(file, "peek") else file.read(_USUAL_HEADER), 2, 0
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


@intercepts(JpegImagePlugin.JpegImageFile._open)
def _open(self: Any) -> Any:
    file = self.fp
    if current.fetch is None or type(file) not in (io.BufferedReader, io.BytesIO) or file.tell():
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
