"""CRC-32C of many runs of bytes, through crc32c.c."""

import contextlib

import numpy as np

from torchdali._kernels import native
from torchdali._runtime.concurrency import turns

# Less does not pay for starting a thread, and a few threads use up the memory's bandwidth.
_BYTES_PER_THREAD, _MOST_THREADS = 2 << 20, 8


def crc32c(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, threads: int = 1) -> np.ndarray:
    """A uint32 for each run. The caller keeps them within ``data``."""
    runs_table, checksums = np.array([starts, sizes], np.int64), np.empty(len(starts), np.uint32)
    where = [array.ctypes.data for array in (data, *runs_table, checksums)]
    shares = min(int(sizes.sum()) // _BYTES_PER_THREAD, threads, _MOST_THREADS)
    with turns.waiting() if shares else contextlib.nullcontext():
        native.library().crc32c_ranges(*where, len(starts), shares or 1, False)
    return checksums
