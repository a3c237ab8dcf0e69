"""The functions of records.c, and their twins. Callers keep all ranges within ``data``."""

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
    if (helper := native.library()) is None:
        return _split_in_python(data.data, starts, sizes)
    starts, sizes, capacity = _numbers(starts), _numbers(sizes), expected * len(starts) + 1
    where = data.ctypes.data, starts.ctypes.data, sizes.ctypes.data, len(starts)
    while True:
        table = np.empty((5, capacity), np.int64)
        found = helper.split_fields(*where, table.ctypes.data, capacity)
        if found < 0:
            raise DamagedMessageError(~found)
        if found < capacity:
            table[:, found] = 0
            return table[:, : found + 1]
        capacity = found + 1


def _split_in_python(data: memoryview, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    def varint(start: int, end: int) -> tuple[int, int]:
        value = 0
        for count, byte in enumerate(data[start : min(end, start + 10)]):
            value |= (byte & 127) << 7 * count
            if byte < 128:
                return value % 2**64, start + count + 1
        raise DamagedMessageError(index)

    fields = []
    for index, (at, end) in enumerate(np.stack([starts, starts + sizes], axis=1).tolist()):
        while at < end:
            tag, at = varint(at, end)
            value, size = 0, {FIXED64: 8, FIXED32: 4}.get(tag & 7, end + 1)
            if tag & 7 == VARINT:
                value, after = varint(at, end)
                size = after - at
            elif tag & 7 == BYTES:
                size, at = varint(at, end)
            if not 8 <= tag < 2**32 or size > end - at:
                raise DamagedMessageError(index)
            fields.append((index, tag, at, size, value))
            at += size
    return np.array([*fields, (0,) * 5], np.uint64).view(np.int64).T


def join_ranges(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    """Runs of bytes, end to end."""
    starts = _numbers(starts)
    sizes = np.full(len(starts), sizes) if isinstance(sizes, int) else _numbers(sizes)
    if (helper := native.library()) is None:
        runs = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.concatenate([data[:0], *(data[start:end] for start, end in runs)])
    joined = np.empty(int(sizes.sum()), np.uint8)
    where = data.ctypes.data, starts.ctypes.data, sizes.ctypes.data
    helper.join_ranges(*where, len(starts), joined.ctypes.data)
    return joined


def skim_records(descriptor: int, is_recordio: bool, start: int, file_size: int) -> np.ndarray:
    """Where some ordinary records from ``start`` on end. Without the helper, none."""
    if (helper := native.library()) is None:
        return np.empty(0, np.int64)
    ends = np.empty(_SKIMMED_AT_ONCE, np.int64)
    where = descriptor, is_recordio, start, file_size
    return ends[: helper.skim_records(*where, ends.ctypes.data, len(ends))]
