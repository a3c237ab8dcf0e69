"""Tells a JPEG that lacks only its end marker from one that lacks data.

libjpeg cannot: without the marker it fails on both, and given one it makes up what is missing.
"""

import functools
import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from torchdali._kernels import native

_SOF0, _SOF2, _DHT, _EOI, _SOS, _DRI = 0xC0, 0xC2, 0xC4, 0xD9, 0xDA, 0xDD
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_MOST_MCU_BLOCKS, _NOT_CODED = 10, -1


class Band(NamedTuple):
    """The coefficients that a scan codes, and whether it only adds a bit to each."""

    first: int
    last: int
    refines: bool


class _Scan(NamedTuple):
    components: bytes
    tables: list[tuple[bytes, bytes]]
    band: Band
    restart_interval: int
    data: bytes


def with_end_marker(file: np.ndarray) -> np.ndarray | None:
    """The whole file, if this is a Huffman-coded JPEG that lacks nothing else."""
    data = file.tobytes().rstrip(b"\xff")
    try:
        is_whole = _Frame(data).is_whole()
    except (ValueError, LookupError, struct.error):
        return None
    return np.frombuffer(data + bytes([0xFF, _EOI]), np.uint8) if is_whole else None


def segments(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each marker, its segment, and what lies between that and the next marker."""
    found = _MARKER.search(data, 2)
    while found:
        marker, at = found[0][1], found.end()
        end = at + int.from_bytes(data[at : at + 2], "big")
        if marker == _EOI or not at + 2 <= end <= len(data):
            raise ValueError
        found = _MARKER.search(data, end)
        yield marker, data[at + 2 : end], data[end : found.start() if found else None]


def _tables_in(segment: bytes) -> Iterator[tuple[int, bytes]]:
    while segment:
        end = 17 + sum(segment[1:17])
        yield segment[0], segment[1:end]
        segment = segment[end:]


@functools.cache
def _standard_tables() -> dict[int, bytes]:
    """Frames of Motion JPEG leave their tables out. libjpeg then takes those that it writes."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG")
    found = segments(file.getvalue()[:-2])
    return dict(table for mark, body, _ in found if mark == _DHT for table in _tables_in(body))


def _fill_lookup(lookup: np.ndarray, table: bytes) -> None:
    stored = np.frombuffer(table, np.uint8)
    lengths = np.arange(1, 17).repeat(stored[:16])
    if (spans := 1 << 16 - lengths).sum() > len(lookup):
        raise ValueError
    lookup[: spans.sum()] = (lengths << 8 | stored[16:]).repeat(spans)


class _Frame:
    """Raises if the file is not well-formed."""

    def __init__(self, data: bytes) -> None:
        self._tables, self._interval = dict(_standard_tables()), 0
        self._scans: list[_Scan] = []
        # By component: its blocks in an MCU, and the lowest known bit of each coefficient.
        self._factors: dict[int, tuple[int, int]] = {}
        self._precision: dict[int, np.ndarray] = {}
        for marker, body, following in segments(data):
            if _SOF0 <= marker <= _SOF2:
                self._note_frame(body, marker == _SOF2)
            elif marker == _DHT:
                self._tables.update(_tables_in(body))
            elif marker == _DRI:
                self._interval = int.from_bytes(body, "big")
            elif marker == _SOS:
                self._note_scan(body, following)

    def _note_frame(self, body: bytes, is_progressive: bool) -> None:
        if self._factors:  # Only the first frame's size has been checked against the limit.
            raise ValueError
        self._size, self._is_progressive = struct.unpack_from(">xHH", body), is_progressive
        for name, factors in zip(body[6::3], body[7::3], strict=True):
            self._factors[name] = max(factors & 15, 1), max(factors >> 4, 1)
            self._precision[name] = np.full(64, _NOT_CODED)

    def _note_scan(self, body: bytes, data: bytes) -> None:
        names = body[1:-3:2]
        if not names or not self._factors:
            raise ValueError
        first, last, bits = body[-3:] if self._is_progressive else (0, 63, 0)
        high, low = divmod(bits, 16)
        if not first <= last < 64 or (first and len(names) > 1) or 0 < high <= low:
            raise ValueError
        for name in names:
            known = self._precision[name][first : last + 1]
            if (known != (high or _NOT_CODED)).any():
                raise ValueError
            known[:] = low
        table = self._tables.get
        tables = [(table(n >> 4, b""), table(16 + n % 16, b"")) for n in body[2:-3:2]]
        self._scans.append(_Scan(names, tables, Band(first, last, high > 0), self._interval, data))

    def is_whole(self) -> bool:
        if not self._scans or any(known.any() for known in self._precision.values()):
            return False
        # A marker follows each scan but the last. That one's length may depend on earlier ones.
        scans = [last := self._scans[-1]]
        if last.band.first and last.band.refines:
            scans = [s for s in self._scans if s.band.first and s.components == last.components]
        factors = np.array([self._factors[name] for name in last.components])
        mcu_size = 8 * np.max([*self._factors.values()], axis=0)
        # A component that is alone in its scan has MCUs of one block.
        scale, blocks = (factors[0], [1]) if len(factors) == 1 else (1, factors.prod(axis=1))
        if sum(blocks) > _MOST_MCU_BLOCKS:
            return False
        mcus = int(np.prod(-(-np.array(self._size) * scale // mcu_size)))
        nonzero = np.zeros((mcus, sum(blocks)), np.uint64)
        return all(_has_all_codes(scan, [*blocks], nonzero) for scan in scans)


def _has_all_codes(scan: _Scan, blocks: list[int], nonzero: np.ndarray) -> bool:
    lookups = np.zeros((sum(blocks), 2, 1 << 16), np.uint16)
    for pair, component in zip(lookups, np.arange(len(blocks)).repeat(blocks), strict=True):
        for lookup, table in zip(pair, scan.tables[component], strict=True):
            if table:
                _fill_lookup(lookup, table)
    step = scan.restart_interval or len(nonzero)
    starts, intervals = range(0, len(nonzero), step), _RESTART.split(scan.data)
    return len(intervals) >= len(starts) and all(
        holds_all_blocks(_unstuffed(data), lookups, nonzero[at : at + step].ravel(), scan.band)
        for at, data in zip(starts, intervals, strict=False)
    )


def holds_all_blocks(data: bytes, tables: np.ndarray, nonzero: np.ndarray, band: Band) -> bool:
    """Whether one restart interval, without its stuffed zeros, has the codes of all its blocks.

    Args:
        tables: for each block of an MCU, for DC and AC, and for the next 16 bits: the code's
            length << 8 | its symbol, or 0.
        nonzero: for each block, a bit for each coefficient. Progressive AC scans keep it up.
    """
    where = data + bytes(3), tables.ctypes.data, nonzero.ctypes.data
    counts = len(data), len(tables), len(nonzero)
    return bool(native.library().holds_all_blocks(*where, *counts, *band))


def _unstuffed(data: bytes) -> bytes:
    return data.rstrip(b"\xff").replace(b"\xff\0", b"\xff")
