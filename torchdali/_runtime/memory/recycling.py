"""Reuses large blocks of host memory.

The system clears each page of a new block, which takes about as long as a cheap operator does.
"""

import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch


def _empty(size: int) -> np.ndarray:
    """TensorFlow shares only memory that is aligned to 64 bytes. A small block is cheap to copy."""
    if size < 1 << 16:
        return np.empty(size, np.uint8)
    block = np.empty(size + 63, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


class Recycler:
    """Keeps up to ``count`` spare blocks, of sizes from ``least`` to ``most``."""

    def __init__(self, count: int, least: int, most: int) -> None:
        # Finalisers add to it at any moment, so there can be no lock.
        self._spares: deque[np.ndarray] = deque(maxlen=count)
        self._sizes, self._releases = range(least, most + 1), 0

    def take(self, size: int) -> np.ndarray:
        """Its memory is reused once the array is gone. A slice of it does not keep it alive."""
        if size not in self._sizes:
            return _empty(size)
        if (block := self._spare(size)) is None:
            block = self._new(size + size // 8)  # Sizes vary; untouched pages are free.
        # By default it would also run at exit, when a later exit handler may still read the batch.
        weakref.finalize(used := block[:size], self._keep, block, self._releases).atexit = False
        return used

    def _new(self, size: int) -> np.ndarray:
        # NumPy asks for huge pages, which makes first writes to a large block much cheaper.
        return _empty(size)

    def _spare(self, size: int) -> np.ndarray | None:
        with suppress(IndexError):  # Another thread took the last.
            for _ in range(len(self._spares)):
                if size <= len(block := self._spares.popleft()) <= size + size // 2:
                    return block
                self._spares.append(block)
        return None

    def _keep(self, block: np.ndarray, releases_before: int) -> None:
        if releases_before == self._releases:
            self._spares.append(block)

    def release(self) -> None:
        """Blocks that are in use now will not be kept either: a batch may outlive its pipeline."""
        self._releases += 1
        self._spares.clear()


class Pool(Recycler):
    """For a steady flow of blocks. It never has more than were in use at one time."""

    def __init__(self) -> None:
        super().__init__(1 << 10, 1 << 18, 1 << 32)

    def _new(self, size: int) -> np.ndarray:
        """On small pages. A virtual machine may have to get each huge one back from its host, which
        took four times as long, and these blocks are new only once.

        It is no tensor, because a download that frees one while Python exits aborts the process.
        """
        private = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
        return np.frombuffer(mmap.mmap(-1, size, access=private), np.uint8)

    def _spare(self, size: int) -> np.ndarray | None:
        if (block := super()._spare(size)) is None:
            with suppress(IndexError):
                self._spares.popleft()
        return block


# The C library keeps smaller blocks itself, and larger ones are too much to hold in reserve.
_batches = Recycler(2, 4 << 20, 192 << 20)
release_spares = _batches.release


def host_bytes(size: int) -> torch.Tensor:
    """Its memory is reused once its storage is gone, which every view or export keeps alive."""
    return torch.from_numpy(_batches.take(size))
