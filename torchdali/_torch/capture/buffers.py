"""Shared memory in which workers send their batches' files, and which they use again.

Fresh shared memory would cost both processes more in page faults than copying the files does.
"""

import os
import shutil
import uuid
import weakref
from typing import Any

import numpy as np
import torch

from torchdali._runtime import hardware

# A slot starts with two flags that the training process writes to.
_IN_USE, _STOP, _HEADER = 0, 1, 64
_pools: weakref.WeakValueDictionary[str, "Pool"] = weakref.WeakValueDictionary()


def room_for_each(batches: int) -> int:
    """How many bytes of files a batch may hold, if that many batches can be under way."""
    memory = hardware.host_bytes() // 2
    if os.path.isdir("/dev/shm"):
        memory = min(memory, shutil.disk_usage("/dev/shm").free)
    return memory // 2 // batches


class Buffer:
    """Memory of this process alone."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def stop_capture(self) -> None:
        """Tell the worker that has sent it."""


class _Received(Buffer):
    """The worker gets the slot back when this is dropped, also if torch drops it unseen."""

    def __init__(self, slot: np.ndarray) -> None:
        super().__init__(slot[_HEADER:])
        self._slot, self._process = slot, os.getpid()

    def stop_capture(self) -> None:
        self._slot[_STOP] = 1

    def __del__(self, getpid: Any = os.getpid) -> None:
        if self._process == getpid():  # Workers that are forked later have a copy.
            self._slot[_IN_USE] = 0


class _Sent(Buffer):
    def __init__(self, slot: torch.Tensor, address: tuple[str, int, int], is_new: bool) -> None:
        super().__init__(slot.numpy()[_HEADER:])
        self._message = *address, slot if is_new else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, self._message


def _receive(name: str, worker: int, number: int, slot: torch.Tensor | None) -> Buffer:
    if (pool := _pools.get(name)) is None:  # The epoch has been dropped.
        return Buffer(np.zeros(0, np.uint8))
    if slot is not None:
        pool.received[worker, number] = slot.numpy()
    return _Received(pool.received[worker, number])


class Pool:
    """The training process makes it, and each worker fills a copy of it with slots of its own."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._slots: list[tuple[torch.Tensor, np.ndarray]] = []
        self.received: dict[tuple[int, int], np.ndarray] = {}
        _pools[self._name] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"received": {}}

    @property
    def is_stopped(self) -> bool:
        return any(flags[_STOP] for _, flags in self._slots)

    def take(self, size: int) -> Buffer:
        """A buffer to fill and then to pickle, once."""
        free = [at for at, (_, flags) in enumerate(self._slots) if not flags[_IN_USE]]
        fitting = [at for at in free if len(self._slots[at][1]) >= _HEADER + size]
        number = [*fitting, *free, len(self._slots)][0]
        if not fitting:
            # The margin lets it take the next batches too.
            memory = torch.UntypedStorage._new_shared(_HEADER + size + size // 3)
            slot = torch.empty(0, dtype=torch.uint8, device="cpu").set_(memory)
            self._slots[number : number + 1] = [(slot, slot.numpy())]
        slot, flags = self._slots[number]
        flags[_IN_USE] = 1
        return _Sent(slot, (self._name, os.getpid(), number), not fitting)
