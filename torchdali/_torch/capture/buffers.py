"""Shared memory in which workers send their batches' files, and which they use again.

Fresh shared memory would cost both processes more in page faults than copying the files does.
"""

import ctypes
import os
import shutil
import sys
import uuid
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchdali._runtime import hardware

# A slot starts with two flags that the training process writes to.
_IN_USE, _STOP, _HEADER = 0, 1, 64
# Each image that a dataset keeps can hold a whole slot.
_MOST_KEPT = 2
_pools: weakref.WeakValueDictionary[str, "Pool"] = weakref.WeakValueDictionary()


def room_for_each(batches: int) -> int:
    """How many bytes of files a batch may hold, if that many batches can be under way."""
    memory = hardware.host_bytes() // 2
    if os.path.isdir("/dev/shm"):
        memory = min(memory, shutil.disk_usage("/dev/shm").free)
    return memory // 2 // batches


def padded(size: int) -> int:
    """Each piece of a buffer starts on a boundary that suits any type."""
    return size + 15 & -16


def address_of(memory: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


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


class _Slot:
    """Shared memory of one worker's.

    Attributes:
        is_new: the training process has not had it yet.
        lent: what the files that were read into it hold on to.
    """

    def __init__(self, size: int) -> None:
        # The margin lets it take the next batches too.
        memory = torch.UntypedStorage._new_shared(_HEADER + size + size // 3)
        self.tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(memory)
        self.array, self.is_new = self.tensor.numpy(), True
        self.lent: Callable[[], np.ndarray | None] = lambda: None

    def fits(self, size: int) -> bool:
        return len(self.array) >= _HEADER + size


class _Sent(Buffer):
    def __init__(self, slot: _Slot, address: tuple[str, int, int]) -> None:
        super().__init__(slot.array[_HEADER:])
        self._message = *address, slot.tensor if slot.is_new else None
        slot.array[_IN_USE], slot.is_new = 1, False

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
        self._slots: list[_Slot] = []
        self._last_size = 0
        self._held: dict[_Slot, np.ndarray | None] = {}
        self.received: dict[tuple[int, int], np.ndarray] = {}
        _pools[self._name] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"received": {}}

    @property
    def is_stopped(self) -> bool:
        return any(slot.array[_STOP] for slot in self._slots)

    def _free_slot(self, size: int) -> _Slot:
        slots = self._slots
        free = [at for at, s in enumerate(slots) if not s.array[_IN_USE] and s.lent() is None]
        fitting = [at for at in free if slots[at].fits(size)]
        number = [*fitting, *free, len(slots)][0]
        if not fitting:
            slots[number : number + 1] = [_Slot(size)]
        return slots[number]

    def lend(self) -> _Slot | None:
        """A slot for a batch like the last, unless the dataset keeps the images of earlier ones."""
        kept = sum(slot.lent() is not None for slot in self._slots)
        return self._free_slot(self._last_size) if self._last_size and kept < _MOST_KEPT else None

    def hold_lent(self) -> None:
        """For good, since a process that the dataset forks may need its images at any time."""
        self._held = {slot: slot.lent() for slot in self._slots}

    def take(self, size: int, lent: _Slot | None) -> Buffer:
        """A buffer to fill and then to pickle, once."""
        slot, self._last_size = lent if lent and lent.fits(size) else self._free_slot(size), size
        return _Sent(slot, (self._name, os.getpid(), self._slots.index(slot)))


class Arena:
    """The start of a batch's buffer. Files are read straight into it, which saves a copy.

    Its slot is not used again while any image has a file in it.
    """

    slot: _Slot | None = None

    def __init__(self, pool: Pool) -> None:
        self._pool, self.size = pool, 0

    @cached_property
    def memory(self) -> memoryview:
        if not hasattr(os, "preadv") or (slot := self._pool.lend()) is None:
            return memoryview(b"")
        array = slot.array[_HEADER:]
        self.slot, slot.lent = slot, weakref.ref(array)
        return array.data

    def read(self, descriptor: int, size: int) -> memoryview | None:
        """The next file overwrites this one, unless ``size`` is moved past it."""
        try:
            rest = self.memory[self.size :]
            if sys.platform != "win32" and 0 < padded(size) <= len(rest):
                return rest[: os.preadv(descriptor, [rest[:size]], 0)]
        except (OSError, RuntimeError):
            pass  # A dataset's `try` would take a lack of shared memory for a bad file.
        return None

    def offset_of(self, piece: Any) -> int | None:
        is_own = self.size and type(piece) is memoryview and piece.obj is self.memory.obj
        return address_of(piece) - address_of(self.memory) if is_own else None
