"""Large scratch memory on a GPU, in a pool of CUDA's that is ours alone.

torch can only give back all that it has cached, and most of that is the model's. This pool shrinks
by itself. It also serves all our streams and all sizes, where torch keeps blocks for each.
"""

import contextlib
import ctypes
import os
import threading

import torch

from torchdali._core import driver, streams, threads

# Values of CUmemPool_attribute.
_WAIT_FOR_REUSE, _RELEASE_THRESHOLD, _RESERVED_BYTES = 3, 4, 5

_pools: dict[torch.device, "_Pool | None"] = {}
_opening = threading.Lock()


class _Pool:
    def __init__(self, device: torch.device) -> None:
        self.device, self.process = device, os.getpid()
        self.streams: set[int] = set()
        # CUmemPoolProps: resident memory, not for export, on the device of this index.
        properties = (ctypes.c_int * 22)(1, 0, 1, device.index)
        with driver.on(device):
            self.handle = driver.result_of("cuMemPoolCreate", properties)
            for attribute, value in (_WAIT_FOR_REUSE, 0), (_RELEASE_THRESHOLD, 2**64 - 1):
                setting = ctypes.byref(ctypes.c_uint64(value))
                driver.call("cuMemPoolSetAttribute", self.handle, attribute, setting)


class _Block(driver.DeviceMemory):
    """As with torch's memory, its next owner comes after what its stream has queued."""

    def __init__(self, pool: _Pool, stream: int, address: int, size: int) -> None:
        super().__init__(address, size)
        self._pool, self._where = pool, (ctypes.c_void_p(address), ctypes.c_void_p(stream))

    def __del__(self) -> None:
        if self._pool.process == os.getpid() and not threads.exiting.is_set():
            with driver.on(self._pool.device):
                driver.call("cuMemFreeAsync", *self._where)


def _pool_of(device: torch.device) -> _Pool | None:
    with _opening:
        if device not in _pools:
            _pools[device] = None
            with contextlib.suppress(driver.DriverError):  # Some virtual GPUs have no pools.
                _pools[device] = _Pool(device)
        return _pools[device]


def take(size: int, device: torch.device) -> torch.Tensor | None:
    """Bytes for the current stream, or ``None`` if they should be torch's.

    That is so on the user's streams, and when the GPU is full: torch may have room in its cache.
    """
    stream = torch.cuda.current_stream(device).cuda_stream
    if not streams.is_ours(stream) or (pool := _pool_of(device)) is None:
        return None
    request = ctypes.c_size_t(size), pool.handle, ctypes.c_void_p(stream)
    try:
        address = driver.result_of("cuMemAllocFromPoolAsync", *request).value
    except driver.DriverError:
        return None
    assert address is not None
    pool.streams.add(stream)
    return torch.as_tensor(_Block(pool, stream, address, size), device=device)


def release_unused() -> None:
    for pool in filter(None, [*_pools.values()]):
        with driver.on(pool.device):
            for stream in [*pool.streams]:  # A block is in use until its stream has been awaited.
                driver.call("cuStreamSynchronize", ctypes.c_void_p(stream), waits=True)
            driver.call("cuMemPoolTrimTo", pool.handle, ctypes.c_size_t(0), waits=True)


def reserved_bytes() -> int:
    total, value = 0, ctypes.c_uint64()
    for pool in filter(None, [*_pools.values()]):
        with driver.on(pool.device):
            driver.call("cuMemPoolGetAttribute", pool.handle, _RESERVED_BYTES, ctypes.byref(value))
        total += value.value
    return total
