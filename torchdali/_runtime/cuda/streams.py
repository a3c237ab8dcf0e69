"""CUDA streams that are ours alone."""

import torch

from torchdali._runtime import stages
from torchdali._runtime.concurrency import turns
from torchdali._runtime.cuda import driver

_NON_BLOCKING = 1  # It does not wait for the default stream, where the model usually runs.
_ours: set[int] = set()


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
    _ours.add(handle)
    return torch.cuda.ExternalStream(handle, device)


def is_ours(handle: int) -> bool:
    return handle in _ours


def synchronize(device: torch.device) -> None:
    """Wait for the current stream, asleep: CUDA's default wait would burn a core."""
    if device.type == "cuda" and not (stream := torch.cuda.current_stream(device)).query():
        done = torch.cuda.Event(blocking=True)
        done.record(stream)
        with turns.waiting(), stages.Stage(stages.GPU):
            done.synchronize()
