"""The images in a FITS file, through astropy."""

import gzip
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali._codecs.claims import too_many_bytes, too_many_pixels
from torchdali._core.extras import import_extra
from torchdali._core.limits import Limits

_CHUNK_BYTES = 1 << 22


def library() -> Any:
    return import_extra("astropy.io.fits", "fits")


def _without_gzip(content: bytes, limit: float) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    inflated = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while inflated.write(stream.read(_CHUNK_BYTES)):
                if inflated.tell() > limit:
                    raise ValueError(
                        f"it inflates to more than the limit of {limit} bytes (`max_sample_bytes`)"
                    )
    except EOFError:
        raise ValueError(f"the file is cut off at offset {len(content)}") from None
    return inflated.getvalue()


def read_images(content: bytes, numbers: Sequence[int], limits: Limits) -> list[np.ndarray]:
    """The HDUs with these numbers, counted from 1, scaled as their headers say."""
    content = _without_gzip(content, limits.max_sample_bytes)
    if not content.startswith(b"SIMPLE"):
        found = f"it starts with {content[:16]!r}" if content else "it is empty"
        raise ValueError(f"it is not a FITS file: {found}")
    with library().open(io.BytesIO(content), memmap=False) as units:
        return [_image(units, number, len(content), limits) for number in numbers]


def _image(units: Any, number: int, file_size: int, limits: Limits) -> np.ndarray:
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
        if size > (limit := limits.max_sample_bytes):
            raise ValueError(too_many_bytes(f"HDU {number}", size, limit))
        # Only the padding of its last block may be missing.
        size = place["datSpan"] - 2879
    if place["datLoc"] + size > file_size:
        raise ValueError(f"the file is cut off at offset {file_size}, within HDU {number}")
    return np.asarray(unit.data)
