"""The images in a FITS file, through astropy."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchdali._data.fits.damage import require_datasum, require_safe_tiles
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits, require_bytes_of, too_many_pixels
from torchdali._storage import compression

_BLOCK, _CARD = 2880, 80
_LAST_OF_HEADER = re.compile(rb"(?:.{80})*?END[ \0]", re.DOTALL)
# Of a compressed file: the most that may be in one header, or follow what its headers describe.
_MOST_UNCLAIMED_BYTES = 1 << 24


def library() -> Any:
    return import_extra("astropy.io.fits", "fits")


def _require_fits(head: bytes) -> None:
    if not head.startswith(b"SIMPLE"):
        found = f"it starts with {head[:16]!r}" if head else "it is empty"
        raise ValueError(f"it is not a FITS file: {found}")


def _data_bytes(header: bytes) -> int | None:
    try:
        return max(int(library().Header.fromstring(header).data_size_padded), 0)
    except Exception:  # astropy says what is wrong when it opens the file.
        return None


def _decompressed(pieces: Iterator[bytes], limit: int) -> bytes:
    """Follows the headers, so that a bomb is refused before it takes memory."""
    file = io.BytesIO()

    def read(start: int, size: int) -> bytes:
        while file.tell() < start + size and (piece := next(pieces, None)) is not None:
            file.write(piece)
        return bytes(file.getbuffer()[start : start + size])

    _require_fits(read(0, _CARD))
    start = end = 0
    while end - start < _MOST_UNCLAIMED_BYTES and (block := read(end, _BLOCK)):
        end += _BLOCK
        if _LAST_OF_HEADER.match(block):
            if (size := _data_bytes(read(start, end - start))) is None:
                break
            start = end = end + size
            if reason := compression.refusal(end, limit):
                raise ValueError(reason)
    if read(start + _MOST_UNCLAIMED_BYTES, 1):
        raise ValueError(f"it decompresses to data that no header describes, from offset {start}")
    return file.getvalue()


def read_images(
    content: bytes, numbers: Sequence[int], limits: Limits, most_bytes: float
) -> list[torch.Tensor]:
    """The HDUs with these numbers, counted from 1, scaled as their headers say.

    One of more than ``most_bytes`` is a meta tensor, unless the whole file had to be decompressed.
    """
    if method := compression.method_of(content[:_CARD]):
        most_bytes = math.inf
        pieces = compression.pieces(io.BytesIO(content), method, "the file")
        content = _decompressed(pieces, limits.max_sample_bytes)
    _require_fits(content)
    with library().open(io.BytesIO(content), memmap=False) as units:
        return [_tensor(_image(units, n, content, limits), most_bytes) for n in numbers]


def _tensor(unit: Any, most_bytes: float) -> torch.Tensor:
    is_large = math.prod(unit.shape) * abs(unit.header["BITPIX"]) // 8 > most_bytes
    # The first row shows which type the scaling gives.
    array = np.asarray(unit.section[:1] if is_large else unit.data)
    tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    return tensor.new_empty(unit.shape, device="meta") if is_large else tensor


def _image(units: Any, number: int, content: bytes, limits: Limits) -> Any:
    """The HDU, once it is safe to read."""
    file_size = len(content)
    try:
        unit = units[number - 1]
    except IndexError:
        raise ValueError(
            f"there is no HDU {number}: the file ends at offset {file_size}, after {len(units)}; "
            "`hdu_indices` count from 1, which is the primary HDU"
        ) from None
    if not unit.is_image or not unit.shape:
        raise ValueError(f"HDU {number} has no image; `hdu_indices` count from 1, the primary HDU")
    size, place = math.prod(unit.shape) * abs(unit.header["BITPIX"]) // 8, unit.fileinfo()
    if isinstance(unit, library().CompImageHDU):
        height, width = (1, *unit.shape)[-2:]
        if len(unit.shape) > 1 and height * width > limits.max_pixels:
            raise ValueError(too_many_pixels(f"HDU {number}", height, width, limits.max_pixels))
        require_bytes_of(f"HDU {number}", size, limits)
        # Only the padding of its last block may be missing.
        size = place["datSpan"] - (_BLOCK - 1)
    if place["datLoc"] + size > file_size:
        raise ValueError(f"the file is cut off at offset {file_size}, within HDU {number}")
    header = memoryview(content)[place["hdrLoc"] : place["datLoc"]]
    data = memoryview(content)[place["datLoc"] :][: place["datSpan"]]
    require_datasum(header, data, number)
    if isinstance(unit, library().CompImageHDU):
        require_safe_tiles(unit, library().Header.fromstring(bytes(header)), data, number)
    return unit
