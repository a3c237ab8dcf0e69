"""Scratch memory, which is given back once the need for it has passed."""

import os
from collections.abc import Callable

import torch

from torchdali._runtime import memory, process, profile
from torchdali._runtime.concurrency import threads
from torchdali._runtime.cuda import scratch_pool, streams
from torchdali._runtime.memory import recycling

_FIRST_PATIENCE = 4


def scratch(size: int, device: torch.device) -> torch.Tensor:
    """At least ``size`` bytes, in a few size classes so that the allocator can reuse its blocks."""
    if device.type == "cpu":
        return memory.empty(size, torch.uint8, device)
    is_large = size >= profile.of(device).pooled_bytes
    if is_large and (pooled := scratch_pool.take(size, device)) is not None:
        return pooled
    return memory.empty(_size_class(size), torch.uint8, device)


def for_group(size: int, device: torch.device) -> torch.Tensor:
    """Bytes that a group's planning leaves for its waves. Each stream must ``claim`` them.

    As scratch memory, each planning stream would come to keep them for several groups.
    """
    return memory.empty_output(_size_class(size), torch.uint8, device)[:size]


def claim(block: torch.Tensor) -> torch.Tensor:
    """Keep ``block`` from being reused before the current stream is done with it."""
    if block.is_cuda:
        block.record_stream(streams.current(block.device))
    return block


def _size_class(size: int) -> int:
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


class MemoryUse:
    """What a pipeline needs. It releases scratch memory once a huge sample is past, and at its end.

    Getting it again takes time. So it waits twice as long each time, and data with many huge
    samples soon keeps their memory. torch's caches are left alone, because the model shares them.

    Attributes:
        bytes_per_sample: by type of device, the most that one step has lately needed. Under
            "kept" is what planning leaves on the GPU for the waves.
    """

    def __init__(self, device: torch.device, releases: bool = True) -> None:
        self._device, self._releases, self._process = device, releases, os.getpid()
        self.bytes_per_sample = {"cpu": 0, "cuda": 0, "kept": 0}
        self._record = self._recent = self._rounds = 0
        self._patience, self._spare_bytes = _FIRST_PATIENCE, profile.of(device).spare_bytes

    def arena(self, size: int) -> torch.Tensor:
        """Scratch memory for a wave's decoded images."""
        self.note_need(size)
        return scratch(size, self._device)

    def observe(self, device: torch.device, bytes_per_sample: int) -> None:
        peaks = self.bytes_per_sample
        peaks[device.type] = max(peaks[device.type], bytes_per_sample)

    def observe_kept(self, bytes_per_sample: int) -> None:
        self.bytes_per_sample["kept"] = max(self.bytes_per_sample["kept"], bytes_per_sample)

    def note_need(self, size: int) -> None:
        self._recent = max(self._recent, size)

    def end_plan(self, wave_bytes: int) -> None:
        self.note_need(wave_bytes)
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
        if not self._releases:
            return
        if self._device.type == "cuda":
            scratch_pool.release_unused()
        recycling.release_spares()
        process.trim_heap()

    def __del__(self, is_exiting: Callable[[], bool] = threads.exiting.is_set) -> None:
        """The module's own names may be gone by the time that Python exits."""
        if not is_exiting() and self._process == os.getpid():
            self._release()
