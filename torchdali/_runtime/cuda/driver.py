"""The few calls of CUDA's driver that torch has no words for."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


class DriverError(RuntimeError):
    pass


class DeviceMemory:
    """``torch.as_tensor`` makes bytes of it, and keeps it for as long as they live."""

    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 3,
        }


@functools.cache
def library() -> ctypes.CDLL | None:
    """``None`` if torch's "cuda" device is not NVIDIA's on Linux."""
    if torch.version.hip:  # A machine with AMD's GPUs may still have NVIDIA's driver.
        return None
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        raise DriverError(f"{name} failed with CUDA error {status}")


def result_of(name: str, *arguments: Any) -> ctypes.c_void_p:
    """For a function that writes a handle or an address to its first argument."""
    call(name, ctypes.byref(result := ctypes.c_void_p()), *arguments)
    return result


def _exchange_capture_mode(mode: int) -> int:
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(value := ctypes.c_int(mode)))
    return value.value


def ignore_captures() -> None:
    """Let this thread go on with its own streams while another captures a CUDA graph.

    By default, its next wait or allocation would fail, and the capture with it.
    """
    if library() is not None:
        # If CUDA does not work, the thread's next real call will say why.
        with suppress(DriverError):
            _exchange_capture_mode(_RELAXED)


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    call("cuDeviceGet", ctypes.byref(handle := ctypes.c_int()), index)
    return result_of("cuDevicePrimaryCtxRetain", handle)


@contextmanager
def on(device: torch.device) -> Iterator[None]:
    """Allow calls from any thread, also from a finaliser that interrupts a capture."""
    mode = _exchange_capture_mode(_RELAXED)
    call("cuCtxPushCurrent_v2", _primary_context(device.index))
    try:
        yield
    finally:
        result_of("cuCtxPopCurrent_v2")
        _exchange_capture_mode(mode)


def cuda_version() -> int:
    major, minor = (torch.version.cuda or "0.0").split(".")[:2]
    return 1000 * int(major) + 100 * int(minor)
