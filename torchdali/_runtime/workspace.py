"""The device, threads, memory and counts that operators work with."""

import copy
import threading
import warnings
from collections import Counter
from typing import Any

import torch

from torchdali._runtime import process, stages
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.concurrency.workers import Workers
from torchdali._runtime.errors import ArgumentError, users_line
from torchdali._runtime.limits import Limits
from torchdali._runtime.memory.scratch import MemoryUse

CPU = torch.device("cpu")
_warned: dict[Any, Any] = {}


class Tally(Counter[str]):
    """Counts that several threads add to."""

    def __init__(self, *counts: Any) -> None:
        super().__init__(*counts)
        self._lock = threading.Lock()

    def add(self, name: str, count: int) -> None:
        with self._lock:
            self[name] += count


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
        self.move_to(device)
        self.workers, self.limits = Workers(num_threads, device), limits or Limits()
        self.paths, self.fallbacks, self.stopwatch = Tally(), Tally(), stages.Stopwatch()

    def move_to(self, device: torch.device) -> None:
        """Debug mode only learns that it needs a GPU when it meets the first such operator."""
        if device.type == "cuda":
            torch.cuda.init()
            process.protect_children()
        self.device, self.memory = device, MemoryUse(device)

    def unobserved(self) -> "Workspace":
        """For work whose sizes say nothing about what batches need."""
        other = copy.copy(self)
        other.memory = MemoryUse(self.device, releases=False)
        return other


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
