"""Turns other libraries' arrays and streams into torch's."""

import ctypes
from typing import Any

import numpy as np
import torch

from torchdali._runtime.cuda import streams
from torchdali._runtime.cuda.driver import DeviceMemory
from torchdali._runtime.dtypes import to_dali_type, to_numpy_type


class Wrapper:
    """Holds a tensor. That need not pass through DLPack, which older torch lacks for ``mps``."""

    _data: torch.Tensor


def as_tensor(value: Any) -> torch.Tensor:
    """A tensor for anything array-like, sharing its memory where torch can."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach()
    elif isinstance(value, Wrapper):
        tensor = value._data.detach()
    elif type(value).__name__ == "PyCapsule" or (
        hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    ):
        tensor = torch.from_dlpack(value)
    elif hasattr(value, "__cuda_array_interface__"):
        tensor = torch.as_tensor(value)
    else:
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"expected an array of numbers, but got {type(value).__name__} ({array.dtype})"
            )
        return _from_numpy(array)
    to_dali_type(tensor.dtype)
    return tensor


def _from_numpy(array: np.ndarray) -> torch.Tensor:
    if array.flags.carray:
        try:
            return torch.from_numpy(array)
        except (TypeError, ValueError):
            # torch refuses the other byte order, `ulonglong` although it equals uint64, and a
            # negative stride even on an axis of one element.
            pass
    return torch.from_numpy(array.astype(to_numpy_type(to_dali_type(array.dtype)), order="C"))


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    """For other frameworks, whose kernels count on the alignment that their allocators give."""
    return tensor.clone() if tensor.data_ptr() % (256 if tensor.is_cuda else 64) else tensor


def as_stream(stream: Any, device: torch.device) -> torch.cuda.Stream:
    """A torch stream for a torch or CuPy stream or a raw handle; the current one for ``None``."""
    if stream is None:
        return streams.current(device)
    if isinstance(stream, torch.cuda.Stream):
        return stream
    handle = stream_handle(stream)
    if handle == -1:  # DALI's "any stream of yours"
        return streams.current(device)
    if handle in (0, 1):
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


def stream_handle(stream: Any) -> int:
    return as_address(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))


def as_address(pointer: Any) -> int:
    return (pointer.value or 0) if isinstance(pointer, ctypes.c_void_p) else int(pointer)


def copy_to_address(tensor: torch.Tensor, pointer: Any, stream: Any, non_blocking: bool) -> None:
    """Copy a contiguous tensor to raw memory on its own device."""
    if not tensor.nbytes:
        return
    if tensor.is_cpu:
        ctypes.memmove(as_address(pointer), tensor.data_ptr(), tensor.nbytes)
        return
    if not tensor.is_cuda:
        raise RuntimeError(f"cannot copy to an address on {tensor.device}; use feed_ndarray")
    stream = as_stream(stream, tensor.device)
    with torch.cuda.stream(stream):
        target = torch.as_tensor(
            DeviceMemory(as_address(pointer), tensor.nbytes), device=tensor.device
        )
        target.copy_(tensor.reshape(-1).view(torch.uint8))
    tensor.record_stream(stream)
    if not non_blocking:
        stream.synchronize()
