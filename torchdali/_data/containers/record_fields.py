"""The functions of records.c. Callers keep all ranges within ``data``."""

import numpy as np

from torchdali._kernels import native

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_SKIMMED_AT_ONCE = 1 << 14


class DamagedMessageError(ValueError):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index


def _numbers(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int64)


def split_fields(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, expected: int = 4
) -> np.ndarray:
    """A column for each field of some protocol buffers, and then one of zeros.

    The rows are: its message, its tag, the start and size of its contents, a varint's value.
    With more than the ``expected`` fields per message it takes a second pass.
    """
    starts, sizes, capacity = _numbers(starts), _numbers(sizes), expected * len(starts) + 1
    where = data.ctypes.data, starts.ctypes.data, sizes.ctypes.data, len(starts)
    while True:
        table = np.empty((5, capacity), np.int64)
        found = native.library().split_fields(*where, table.ctypes.data, capacity)
        if found < 0:
            raise DamagedMessageError(~found)
        if found < capacity:
            table[:, found] = 0
            return table[:, : found + 1]
        capacity = found + 1


def join_ranges(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    """Runs of bytes, end to end."""
    starts = _numbers(starts)
    sizes = np.full(len(starts), sizes) if isinstance(sizes, int) else _numbers(sizes)
    joined = np.empty(int(sizes.sum()), np.uint8)
    where = data.ctypes.data, starts.ctypes.data, sizes.ctypes.data
    native.library().join_ranges(*where, len(starts), joined.ctypes.data)
    return joined


def skim_records(descriptor: int, is_recordio: bool, start: int, file_size: int) -> np.ndarray:
    """Where some ordinary records from ``start`` on end."""
    ends = np.empty(_SKIMMED_AT_ONCE, np.int64)
    where = descriptor, is_recordio, start, file_size
    return ends[: native.library().skim_records(*where, ends.ctypes.data, len(ends))]
