"""CRC-32C of many runs of bytes: crc32c.c, and its twin."""

import functools

import numpy as np

from torchdali._kernels import native
from torchdali._runtime.concurrency import turns

_POLYNOMIAL = np.uint32(0x82F63B78)
# Less does not pay for starting a thread, and a few threads use up the memory's bandwidth.
_BYTES_PER_THREAD, _MOST_THREADS = 2 << 20, 8


def crc32c(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, threads: int = 1) -> np.ndarray:
    """A uint32 for each run. The caller keeps them within ``data``."""
    if (helper := native.library()) is None:
        runs = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.array([_in_numpy(data[start:end]) for start, end in runs], np.uint32)
    runs_table, checksums = np.array([starts, sizes], np.int64), np.empty(len(starts), np.uint32)
    where = [array.ctypes.data for array in (data, *runs_table, checksums)]
    if shares := int(sizes.sum()) // _BYTES_PER_THREAD:
        with turns.waiting():
            helper.crc32c_ranges(*where, len(starts), min(shares, threads, _MOST_THREADS), False)
    else:
        helper.crc32c_ranges(*where, len(starts), 1, False)
    return checksums


def _in_numpy(data: np.ndarray) -> int:
    """A CRC is linear, so the remainders of neighbouring runs can be joined, a level at a time."""
    padding = -len(data) % 4
    message = np.concatenate([np.zeros(padding, np.uint8), data, np.zeros(4, np.uint8)])
    message[padding : padding + 4] ^= 0xFF
    words, level = message.view("<u4"), 0
    while len(words) > 1:
        words = np.concatenate([np.zeros(len(words) % 2, np.uint32), words])
        words, level = _after_zeros(words[::2], level) ^ words[1::2], level + 1
    return int(words[0]) ^ 0xFFFFFFFF


def _after_zeros(remainders: np.ndarray, level: int) -> np.ndarray:
    """What they become when ``2**level`` words of zeros follow."""
    a, b, c, d = (table[remainders >> 8 * i & 255] for i, table in enumerate(_tables(level)))
    return a ^ b ^ c ^ d


@functools.cache
def _tables(level: int) -> np.ndarray:
    """``_after_zeros`` for each value of each of a remainder's four bytes."""
    if level:
        return _after_zeros(_tables(level - 1), level - 1)
    tables = np.arange(256, dtype=np.uint32) << np.array([[0], [8], [16], [24]], np.uint32)
    for _ in range(32):
        tables = tables >> 1 ^ (tables & 1) * _POLYNOMIAL
    return tables
