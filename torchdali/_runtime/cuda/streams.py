"""CUDA streams that are ours alone."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torchdali._runtime import stages
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.cuda import driver

_NON_BLOCKING = 1  # It does not wait for the default stream, where the model usually runs.
# By handle, each with the event that it is awaited with.
_ours: dict[int, tuple[torch.cuda.Stream, torch.cuda.Event]] = {}
# torch caches memory per stream, so all pipelines share as few streams as they can.
_idle: defaultdict[tuple[torch.device, str], list[torch.cuda.Stream]] = defaultdict(list)


def create(device: torch.device, priority: int = 0) -> torch.cuda.Stream:
    """A stream for the life of the process.

    torch deals out the same 32 streams again and again, so one of those may also be the model's or
    NCCL's, or be capturing a graph.
    """
    if driver.library() is None:
        return torch.cuda.Stream(device, priority)
    with driver.on(device):
        handle = driver.result_of("cuStreamCreateWithPriority", _NON_BLOCKING, priority).value
    assert handle is not None
    _ours[handle] = torch.cuda.ExternalStream(handle, device), torch.cuda.Event(blocking=True)
    return _ours[handle][0]


def is_ours(handle: int) -> bool:
    return handle in _ours


def current_handle(device: torch.device) -> int:
    """``torch.cuda.current_stream`` takes as long as to launch a kernel. Triton asks this way."""
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch._C._cuda_getCurrentRawStream(index)


def current(device: torch.device) -> torch.cuda.Stream:
    """For the same reason, what torch has said of a handle is kept."""
    if own := _ours.get(handle := current_handle(device)):
        return own[0]
    index = torch.cuda.current_device() if device.index is None else device.index
    return _stream_of(handle, index)


@functools.lru_cache(64)
def _stream_of(handle: int, index: int) -> torch.cuda.Stream:
    return torch.cuda.current_stream(index)


@contextmanager
def switched(stream: torch.cuda.Stream, device: torch.device) -> Iterator[None]:
    """``torch.cuda.stream``, but quicker if the thread is on a stream of ours."""
    if (own := _ours.get(current_handle(device))) is None:
        with torch.cuda.stream(stream):
            yield
        return
    torch.cuda.set_stream(stream)
    try:
        yield
    finally:
        torch.cuda.set_stream(own[0])


@contextmanager
def borrowed(device: torch.device, role: str) -> Iterator[None]:
    """Run on a stream that nothing else uses, and wait for it at the end."""
    if device.type != "cuda":
        yield
        return
    try:
        stream = _idle[device, role].pop()
    except IndexError:
        # High priority keeps our short kernels from queueing behind the model's.
        stream = create(device, priority=-1)
    # The thread is ours, so there is nothing to restore. This also selects the device.
    torch.cuda.set_stream(stream)
    stream.query()  # Any runtime call makes torch's context current for our driver calls.
    try:
        yield
    finally:
        synchronize(device)
        _idle[device, role].append(stream)


def synchronize(device: torch.device) -> None:
    """Wait for the current stream, asleep: CUDA's default wait would burn a core."""
    if device.type != "cuda":
        return
    own = _ours.get(current_handle(device))
    stream, done = own or (torch.cuda.current_stream(device), torch.cuda.Event(blocking=True))
    if not stream.query():
        done.record(stream)
        with python_lock.released(), stages.Stage(stages.GPU):
            done.synchronize()
