"""The function of jpeg_scans.c, and its twin."""

from typing import NamedTuple

import numpy as np

from torchdali._kernels import native


class Band(NamedTuple):
    """The coefficients that a scan codes, and whether it only adds a bit to each."""

    first: int
    last: int
    refines: bool


def holds_all_blocks(data: bytes, tables: np.ndarray, nonzero: np.ndarray, band: Band) -> bool:
    """Whether one restart interval, without its stuffed zeros, has the codes of all its blocks.

    Args:
        tables: for each block of an MCU, for DC and AC, and for the next 16 bits: the code's
            length << 8 | its symbol, or 0.
        nonzero: for each block, a bit for each coefficient. Progressive AC scans keep it up.
    """
    padded = data + bytes(3)
    if (in_c := getattr(native.library(), "holds_all_blocks", None)) is None:
        return _walk(padded, 8 * len(data), tables, nonzero, band)
    where = padded, tables.ctypes.data, nonzero.ctypes.data
    return bool(in_c(*where, len(data), len(tables), len(nonzero), *band))


def _walk(data: bytes, end: int, tables: np.ndarray, nonzero: np.ndarray, band: Band) -> bool:
    (first, last, refines), at, finished = band, 0, 0
    pairs = [(dc.data, ac.data) for dc, ac in tables]

    def peek() -> int:
        return int.from_bytes(data[at >> 3 : (at >> 3) + 3]) >> 8 - (at & 7) & 0xFFFF

    def take_symbol(table: memoryview) -> int:
        nonlocal at
        entry = table[peek()]
        at = at + (entry >> 8) if entry else end + 1
        return entry & 255

    for block in range(len(nonzero)):
        (dc, ac), mask, k = pairs[block % len(pairs)], int(nonzero[block]), first or 1
        if not first:
            length = 1 if refines else take_symbol(dc)
            at += length
        while k <= last and not finished:
            run, length = divmod(take_symbol(ac), 16)
            if not length and run < 15:
                run = run if first else 0
                finished = (1 << run) + (peek() >> 16 - run)
                at += run
                break
            at += length
            # Each coefficient on the way that is already set takes one bit, and does not count.
            while refines and k <= last and (run or mask >> k & 1):
                at, run = (at + 1, run) if mask >> k & 1 else (at, run - 1)
                k += 1
            k += run
            mask |= (length > 0 and k <= last) << k
            k += 1
        if finished:
            at += refines * (mask % (2 << last) >> k).bit_count()
            finished -= 1
        if first:
            nonzero[block] = mask
        if at > end:
            return False
    return True
