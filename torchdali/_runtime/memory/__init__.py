"""Memory for results. Scratch memory, pinned buffers and the budget each have a module here."""

import functools

import torch

from torchdali._runtime.cuda import driver, streams
from torchdali._runtime.memory.recycling import host_bytes


def empty(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if device.type == "cpu" and size:
        return host_bytes(size * dtype.itemsize).view(dtype)
    return torch.empty(size, dtype=dtype, device=device)


def empty_output(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Memory from a pool that all streams share, so that each need not keep spares of its own.

    The caller must wait for its stream before it lets go of the tensor.
    """
    if device.type == "cpu" or (stream := _output_stream(device)) is None:
        return empty(size, dtype, device)
    # In deterministic mode `torch.empty` would fill it on that stream, maybe after our kernels.
    with streams.switched(stream, device):
        storage = torch.UntypedStorage(size * dtype.itemsize, device=device)
    return _prototype(dtype, device).new(storage)  # Unlike `set_`, this keeps the GIL.


@functools.cache
def _prototype(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=device)


@functools.cache
def _output_stream(device: torch.device) -> torch.cuda.Stream | None:
    """Nothing runs on it; torch's own allocator tells its pools apart by stream.

    Any other may hand out memory that is still in use, and make only this stream wait for it.
    Without the driver, it would be one of torch's streams, on which the model may run.
    """
    is_safe = driver.library() is not None and torch.cuda.get_allocator_backend() == "native"
    return streams.create(device) if is_safe else None
