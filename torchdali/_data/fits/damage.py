"""Finds damage in an HDU that astropy would give as pixels, or would not survive."""

import io
import itertools
import math
import re
import struct
from typing import Any

import numpy as np

from torchdali._storage import compression

_DATASUM = re.compile(rb"(?:.{80})*?DATASUM = +'? *(\d+)", re.DOTALL)
_CHECKSUM = re.compile(rb"(?:.{80})*?CHECKSUM= +'(?!0{16})\w", re.DOTALL)
# A sum in ones' complement is a sum modulo this.
_MODULUS = 2**32 - 1
# A gzipped tile grows a thousandfold at most, so a smaller one is harmless.
_SMALL_TILE_BYTES = 1 << 16
_HCOMPRESS_HEADER = struct.Struct(">2x2i15x")


def _sum(data: memoryview) -> int:
    whole = len(data) & -4
    rest = int.from_bytes(bytes(data[whole:]).ljust(4, b"\0"), "big")
    return int(np.frombuffer(data[:whole], ">u4").sum(dtype=np.uint64)) + rest


def require_datasum(header: memoryview, data: memoryview, number: int) -> None:
    """astropy copies the sums into an edited file, where CHECKSUM may show that they are stale."""
    stated = int(found[1]) if (found := _DATASUM.match(header)) else 0
    if not stated or (_CHECKSUM.match(header) and (_sum(header) + stated) % _MODULUS):
        return
    if (_sum(data) - stated) % _MODULUS:
        raise ValueError(
            f"HDU {number} does not match its checksum DATASUM, so it is damaged or was edited; "
            "after an edit, save it with astropy's `checksum=True` or `checksum='remove'`"
        )


def require_safe_tiles(unit: Any, header: Any, data: memoryview, number: int) -> None:
    """``header`` is that of the table of tiles, not of the image."""
    table, method = np.asarray(unit.compressed_data), unit.compression_type
    heap = data[header.get("THEAP", table.nbytes) :][: header["PCOUNT"]]
    tile_shape = np.minimum(unit.tile_shape, unit.shape).tolist()
    if min(tile_shape) < 1:
        raise ValueError(f"the tiles of HDU {number} have the shape {tile_shape}")

    def tiles(column: str, least: int = 0) -> list[memoryview]:
        """Each cell is a tile's size and its offset in the heap."""
        if column not in (table.dtype.names or ()):
            return []
        cells = table[column][table[column][:, 0] >= least].tolist()
        return [heap[offset : offset + size] for size, offset in cells]

    # astropy inflates a gzipped tile whole, whatever size it should have.
    for column in "GZIP_COMPRESSED_DATA", *["COMPRESSED_DATA"] * method.startswith("GZIP"):
        for tile in tiles(column, _SMALL_TILE_BYTES):
            pieces = compression.pieces(io.BytesIO(tile), "gzip", f"a tile of HDU {number}")
            if any(n > 8 * math.prod(tile_shape) for n in itertools.accumulate(map(len, pieces))):
                raise ValueError(f"a tile of HDU {number} inflates to more than its pixels")
    # Older versions of astropy crash on the following, and Python 3.10 has no newer one.
    for key, name in header["ZNAME*"].items():
        if name == "BYTEPIX" and (width := header.get(f"ZVAL{key[5:]}")) not in (1, 2, 4, 8):
            raise ValueError(f"the tiles of HDU {number} claim {width} bytes for each pixel")
    if method == "HCOMPRESS_1":
        sides = zip(unit.shape, tile_shape, strict=True)
        shapes = itertools.product(*([min(t, n - i) for i in range(0, n, t)] for n, t in sides))
        cells = table["COMPRESSED_DATA"][:, 0]
        for size, tile, shape in zip(cells, tiles("COMPRESSED_DATA"), shapes, strict=False):
            is_whole = len(tile) >= _HCOMPRESS_HEADER.size
            stated = _HCOMPRESS_HEADER.unpack_from(tile) if is_whole else None
            if size and stated != tuple(side for side in shape if side > 1):
                raise ValueError(f"a tile of HDU {number} is damaged: its shape is not {shape}")
