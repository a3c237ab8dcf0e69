"""The evaluation mode, the number of threads and the GPU that hold for the calling thread."""

from __future__ import annotations

import os
import threading
from enum import Enum
from typing import Any

from typing_extensions import Self

from torchdali._dynamic.devices import Device
from torchdali._engine.settings import require_count
from torchdali._runtime.concurrency.threads import available_cores


class EvalMode(Enum):
    """When operators run. Use a mode in a ``with`` block.

    With ``eager`` and ``deferred`` they run when a result is needed, so that they fuse. With the
    other two, each has finished when it returns, which helps to find a fault.
    """

    deferred, eager, sync_cpu, sync_full = range(1, 5)
    default = eager

    @staticmethod
    def current() -> EvalMode:
        return entered.modes[-1]

    @property
    def is_synchronous(self) -> bool:
        return self in (EvalMode.sync_cpu, EvalMode.sync_full)

    def __enter__(self) -> Self:
        entered.modes.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        entered.modes.pop()


class _Entered(threading.local):
    def __init__(self) -> None:
        self.modes = [EvalMode.default]
        self.contexts: list[Any] = []


entered = _Entered()
_num_threads: int | None = None


def set_num_threads(n: int | None) -> None:
    """Set how many threads read files and work on the CPU. ``None`` restores the default."""
    global _num_threads
    if n is not None:
        require_count("n", n)
    _num_threads = n


def get_num_threads() -> int:
    """That of ``set_num_threads``, or else of ``DALI_NUM_THREADS``, or else one for each core."""
    if _num_threads is None and (text := os.environ.get("DALI_NUM_THREADS", "").strip()):
        require_count("DALI_NUM_THREADS", int(text) if text.isdecimal() else text)
        return int(text)
    return _num_threads or available_cores()


def current_threads() -> int:
    return entered.contexts[-1].num_threads if entered.contexts else get_num_threads()


def current_gpu() -> int | None:
    return Device.default_device_id("gpu")
