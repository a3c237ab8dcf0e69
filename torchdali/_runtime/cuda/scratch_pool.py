"""Large scratch memory on a GPU, in a pool of CUDA's that is ours alone.

torch can only give back all that it has cached, and most of that is the model's. This pool can
shrink by itself: a block that is freed goes back to the driver when a stream is next awaited.
"""

import contextlib
import ctypes
import threading
from collections import defaultdict, deque
from typing import NamedTuple

import torch

from torchdali._runtime.cuda import driver, streams

# Values of CUmemPool_attribute.
_WAIT_FOR_REUSE, _RESERVED_BYTES = 3, 5
# A block serves needs down to this fraction of it. Smaller ones would keep it from larger ones.
_LEAST_USE = 1 / 3

_pools: dict[torch.device, "_Pool | None"] = {}
_opening = threading.Lock()


class _Block(NamedTuple):
    size: int
    address: int


class _Loan(driver.DeviceMemory):
    """As with torch's memory, the next owner comes after what the block's stream has queued."""

    def __init__(self, block: _Block, idle: deque[_Block]) -> None:
        super().__init__(block.address, block.size)
        self._block, self._idle = block, idle

    def __del__(self) -> None:
        self._idle.append(self._block)


def _drain(idle: deque[_Block]) -> list[_Block]:
    """Without a lock, since a finaliser may add a block or release them all at any time."""
    blocks = []
    with contextlib.suppress(IndexError):
        while True:
            blocks.append(idle.pop())
    return blocks


class _Pool:
    """Each stream keeps its blocks, because to ask the driver for every wave costs speed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._idle: defaultdict[int, deque[_Block]] = defaultdict(deque)
        # CUmemPoolProps: resident memory, not for export, on the device of this index.
        properties = (ctypes.c_int * 22)(1, 0, 1, device.index)
        with driver.on(device):
            self._handle = driver.result_of("cuMemPoolCreate", properties)
            never = ctypes.byref(ctypes.c_int(0))
            driver.call("cuMemPoolSetAttribute", self._handle, _WAIT_FOR_REUSE, never)

    def lend(self, size: int, stream: int) -> _Loan:
        idle, chosen, outgrown = self._idle[stream], None, []
        for block in sorted(_drain(idle)):
            if chosen is None and _LEAST_USE * block.size <= size <= block.size:
                chosen = block
            elif _LEAST_USE * size <= block.size < size:
                outgrown.append(block)
            else:
                idle.append(block)
        if chosen is not None:
            idle.extend(outgrown)
            return _Loan(chosen, idle)
        self._free(outgrown, stream)
        size += size // 4  # The next waves will be about as large.
        request = ctypes.c_size_t(size), self._handle, ctypes.c_void_p(stream)
        address = driver.result_of("cuMemAllocFromPoolAsync", *request).value
        return _Loan(_Block(size, address or 0), idle)

    def _free(self, blocks: list[_Block], stream: int) -> None:
        for block in blocks:
            driver.call("cuMemFreeAsync", ctypes.c_void_p(block.address), ctypes.c_void_p(stream))

    def release_unused(self) -> None:
        with driver.on(self._device):
            for stream, idle in [*self._idle.items()]:
                self._free(_drain(idle), stream)
                # A block is in use until its stream has been awaited.
                driver.call("cuStreamSynchronize", ctypes.c_void_p(stream))
            driver.call("cuMemPoolTrimTo", self._handle, ctypes.c_size_t(0))

    def reserved_bytes(self) -> int:
        total = ctypes.c_uint64()
        with driver.on(self._device):
            driver.call("cuMemPoolGetAttribute", self._handle, _RESERVED_BYTES, ctypes.byref(total))
        return total.value


def _pool_of(device: torch.device) -> _Pool | None:
    with _opening:
        if device not in _pools:
            _pools[device] = None
            with contextlib.suppress(driver.DriverError):  # Some virtual GPUs have no pools.
                _pools[device] = _Pool(device)
        return _pools[device]


def take(size: int, device: torch.device) -> torch.Tensor | None:
    """At least that many bytes for the current stream, or ``None`` to use torch's.

    That is so on the user's streams, and when the GPU is full: torch may have room in its cache.
    """
    stream = streams.current_handle(device)
    if not streams.is_ours(stream) or (pool := _pool_of(device)) is None:
        return None
    try:
        return torch.as_tensor(pool.lend(size, stream), device=device)
    except driver.DriverError:
        return None


def release_unused() -> None:
    for pool in filter(None, [*_pools.values()]):
        pool.release_unused()


def reserved_bytes() -> int:
    return sum(pool.reserved_bytes() for pool in filter(None, [*_pools.values()]))
