"""Gives memory back that allocators would keep for a need that has passed."""

import ctypes
import os

import torch

from torchdali._runtime import profile
from torchdali._runtime.concurrency import threads
from torchdali._runtime.cuda import scratch_pool

_FIRST_PATIENCE = 4


def _release_host_memory() -> None:
    if os.name == "posix" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Reclaimer:
    """Releases our scratch memory once a huge sample is past, and when its pipeline is gone.

    Getting it again takes time. So it waits twice as long each time, and data with many huge
    samples soon keeps their memory. torch's caches are left alone, because the model shares them.
    """

    def __init__(self, device: torch.device) -> None:
        self._is_cuda, self._process = device.type == "cuda", os.getpid()
        self._record = self._recent = self._rounds = 0
        self._patience, self._spare_bytes = _FIRST_PATIENCE, profile.of(device).spare_bytes

    def note(self, size: int) -> None:
        self._recent = max(self._recent, size)

    def end_round(self) -> None:
        self._rounds += 1
        if self._rounds < self._patience:
            return
        recent, self._recent, self._rounds = self._recent, 0, 0
        if self._record > 3 * recent + self._spare_bytes:
            self._record = 0
            self._patience *= 2
            self._release()
        self._record = max(self._record, recent)

    def _release(self) -> None:
        if self._is_cuda:
            scratch_pool.release_unused()
        _release_host_memory()

    def __del__(self) -> None:
        if not threads.exiting.is_set() and self._process == os.getpid():
            self._release()
