"""The threads and memory that operators work with."""

import copy
import functools
import warnings
from collections import Counter
from typing import Any

import numpy as np
import torch

from torchdali._runtime import process, profile, stages
from torchdali._runtime.callers import users_line
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.concurrency.tally import Tally
from torchdali._runtime.concurrency.workers import Workers
from torchdali._runtime.cuda import scratch_pool, streams
from torchdali._runtime.cuda.streams import synchronize as synchronize
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.limits import Limits
from torchdali._runtime.reclaim import MemoryUse

CPU = torch.device("cpu")
_warned: dict[Any, Any] = {}


class Workspace(Shared):
    """What all the batches of one pipeline share.

    Attributes:
        device: where ``gpu`` and ``mixed`` operators run; the CPU if there is no CUDA device.
        paths: how many samples took each code path, such as ``"decode.cuda"``.
        fallbacks: by cause, the images that were meant for the GPU's decoder and needed the host.
    """

    def __init__(
        self, device: torch.device, num_threads: int, limits: Limits | None = None
    ) -> None:
        self.device, self.limits = device, limits or Limits()
        if device.type == "cuda":
            torch.cuda.init()
            process.protect_children()
        self.workers, self.memory = Workers(num_threads, device), MemoryUse(device)
        self.paths, self.stopwatch = Tally(), stages.Stopwatch()
        self.fallbacks: Counter[str] = Tally()
        # Short names, until every caller asks the owner.
        workers, self.num_threads, self.count = self.workers, num_threads, self.paths.add
        self.pool, self.abandon, self.finish = workers.pool, workers.abandon, workers.finish
        self.start, self.map, self.run = workers.start, workers.map, workers.run
        self.run_shared, self.stop_if_abandoned = workers.run_shared, workers.stop_if_abandoned
        self.require_own_process = workers.require_own_process

    def unobserved(self) -> "Workspace":
        """For work whose sizes say nothing about what batches need."""
        other = copy.copy(self)
        other.memory = MemoryUse(self.device, releases=False)
        return other

    @property
    def bytes_per_sample(self) -> dict[str, int]:
        return self.memory.bytes_per_sample

    def count_fallback(self, cause: str, samples: int) -> None:
        with self.paths.lock:
            self.fallbacks[cause] += samples

    def observe(self, device: torch.device, bytes_per_sample: int) -> None:
        self.memory.observe(device, bytes_per_sample)

    def note_need(self, size: int) -> None:
        self.memory.note_need(size)

    def end_plan(self, wave_bytes: int) -> None:
        self.memory.end_plan(wave_bytes)

    def arena(self, size: int) -> torch.Tensor:
        """Scratch memory for a wave's decoded images."""
        self.note_need(size)
        return scratch(size, self.device)


def accelerator(device_id: int | None) -> torch.device:
    """The device for ``gpu`` and ``mixed`` operators: a GPU, or with a warning the CPU."""
    if not torch.cuda.is_available():
        message = "no CUDA device is available, so the 'gpu' and 'mixed' operators run on the CPU"
        warnings.warn_explicit(message, UserWarning, *users_line(), registry=_warned)
        return CPU
    index = torch.cuda.current_device() if device_id is None else device_id
    if not 0 <= index < torch.cuda.device_count():
        raise ArgumentError(
            f"device_id is {index}, but {torch.cuda.device_count()} GPUs are visible"
        )
    return torch.device("cuda", index)


def empty(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if device.type == "cpu" and size:
        # NumPy asks for huge pages, which makes first writes to a large batch much cheaper.
        return torch.from_numpy(np.empty(size * dtype.itemsize, np.uint8)).view(dtype)
    return torch.empty(size, dtype=dtype, device=device)


def empty_output(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Memory from a pool that all streams share, so that each need not keep spares of its own.

    The caller must wait for its stream before it lets go of the tensor.
    """
    if device.type == "cpu" or (stream := _output_stream(device)) is None:
        return empty(size, dtype, device)
    # In deterministic mode `torch.empty` would fill it on that stream, maybe after our kernels.
    with torch.cuda.stream(stream):
        storage = torch.UntypedStorage(size * dtype.itemsize, device=device)
    return torch.empty(0, dtype=dtype, device=device).set_(storage)


@functools.cache
def _output_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Nothing runs on it; torch's own allocator tells its pools apart by stream.

    Any other may hand out memory that is still in use, and make only this stream wait for it.
    """
    return streams.create(device) if torch.cuda.get_allocator_backend() == "native" else None


def scratch(size: int, device: torch.device) -> torch.Tensor:
    """At least ``size`` bytes, in a few size classes so that the allocator can reuse its blocks."""
    if device.type == "cpu":
        return empty(size, torch.uint8, device)
    is_large = size >= profile.of(device).pooled_bytes
    if is_large and (pooled := scratch_pool.take(size, device)) is not None:
        return pooled
    step = 1 << max(size.bit_length() - 3, 0)
    return empty(-(-size // step) * step, torch.uint8, device)


def staging(size: int, device: torch.device) -> torch.Tensor:
    """Host bytes that ``device`` can fetch without blocking the host."""
    if device.type == "cpu":
        return empty(size, torch.uint8, device)
    if not torch.are_deterministic_algorithms_enabled():
        return torch.empty(size, dtype=torch.uint8, device=CPU, pin_memory=True)
    # To fill it would take as long as to read the files into it. A storage grows without that.
    tensor = torch.empty(0, dtype=torch.uint8, device=CPU, pin_memory=True)
    (storage := tensor.untyped_storage()).resize_(size)
    return tensor.set_(storage)


def staging_for_images(sizes: np.ndarray, device: torch.device) -> torch.Tensor:
    """The same for images of these sizes, which the host is about to decode.

    torch keeps pinned memory for good. So huge images get ordinary memory, whose slower copy is
    still quick beside their decoding.
    """
    size, most = int(sizes.sum()), profile.of(device)
    is_huge = size > most.pinned_wave_bytes or sizes.max() > most.pinned_image_bytes
    return staging(size, CPU if is_huge else device)


def upload(tables: list[np.ndarray], device: torch.device) -> tuple[torch.Tensor, list[int]]:
    """Send small contiguous arrays in one copy. Returns their memory and the address of each."""
    starts, size = [], 0
    for table in tables:
        starts.append(size)
        size += -(-table.nbytes // 16) * 16
    host = staging(size, device)
    memory = host.numpy().data
    for start, table in zip(starts, tables, strict=True):
        memory[start : start + table.nbytes] = table.reshape(-1).view(np.uint8).data
    sent = host.to(device, non_blocking=True)
    base = sent.data_ptr()
    return sent, [base + start for start in starts]
