"""Reuses large blocks of host memory.

The system clears each page of a new block, which takes about as long as a cheap operator does.
"""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch

# The C library keeps smaller blocks itself, and larger ones are too much to hold in reserve.
_LEAST_BYTES, _MOST_BYTES = 4 << 20, 192 << 20
# Finalisers add to it at any moment, so there can be no lock.
_spares: deque[np.ndarray] = deque(maxlen=2)
_releases = 0


def host_bytes(size: int) -> torch.Tensor:
    """Its memory is reused once its storage is gone, which every view or export keeps alive."""
    # NumPy asks for huge pages, which makes first writes to a large batch much cheaper.
    if not _LEAST_BYTES <= size <= _MOST_BYTES:
        return torch.from_numpy(np.empty(size, np.uint8))
    if (block := _take_spare(size)) is None:
        block = np.empty(size + size // 8, np.uint8)  # Batches vary; untouched pages are free.
    # By default it would also run at exit, when a later exit handler may still read the batch.
    weakref.finalize(used := block[:size], _keep_spare, block, _releases).atexit = False
    return torch.from_numpy(used)


def _take_spare(size: int) -> np.ndarray | None:
    with suppress(IndexError):  # Another thread took the last.
        for _ in range(len(_spares)):
            if size <= len(block := _spares.popleft()) <= size + size // 2:
                return block
            _spares.append(block)
    return None


def _keep_spare(block: np.ndarray, releases_before: int) -> None:
    if releases_before == _releases:
        _spares.append(block)


def release_spares() -> None:
    """The blocks that are in use now will not be kept either: a batch may outlive its pipeline."""
    global _releases
    _releases += 1
    _spares.clear()
