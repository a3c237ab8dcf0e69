"""Reads many ranges of a file in few requests."""

import bisect
from collections.abc import Callable, Iterable

import numpy as np

from torchdali._runtime.batch import starts_of
from torchdali._storage.stores.resource import Bytes

# Gives the bytes from a start to an end.
Read = Callable[[int, int], Bytes]
# To read past this much costs less than another request.
_GAP_BYTES = 256 << 10


class Held:
    """The parts of a file that hold some ranges, which are each a start and a size."""

    def __init__(self, ranges: Iterable[tuple[int, int]], read: Read) -> None:
        spans: list[list[int]] = []
        for start, size in sorted(ranges):
            if size <= 0:
                continue
            if not spans or start > spans[-1][1] + _GAP_BYTES:
                spans.append([start, start])
            spans[-1][1] = max(spans[-1][1], start + size)
        self._starts = [start for start, _ in spans]
        self._parts = [np.frombuffer(read(start, end), np.uint8) for start, end in spans]

    def find(self, start: int, size: int) -> tuple[np.ndarray, int] | None:
        """The part that has those bytes, and where in it they start."""
        if (at := bisect.bisect(self._starts, start) - 1) < 0:
            return None
        part, offset = self._parts[at], start - self._starts[at]
        return (part, offset) if offset + size <= len(part) else None

    def joined(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All parts in one array, and where in that the ranges with these starts begin."""
        parts = self._parts or [np.empty(0, np.uint8)]
        firsts = np.array(self._starts or [0])
        shifts = starts_of(np.array([*map(len, parts)])) - firsts
        data = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return data, starts + shifts[firsts.searchsorted(starts, "right") - 1]
