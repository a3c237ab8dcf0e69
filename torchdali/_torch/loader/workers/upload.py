"""Copies a batch to the GPU beside the user's kernels."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torchdali._runtime.cuda import streams
from torchdali._torch.loader.batches import is_dense_on_host, map_leaves, to_device


@functools.cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    return streams.create(device)


def start_upload(batch: Any, device: torch.device) -> Callable[[], Any]:
    """The result gives the batch on the device, in the order of the stream that is current then."""
    if device.type != "cuda":
        return lambda: to_device(batch, device)
    copies: list[torch.Tensor] = []

    def send(leaf: Any) -> Any:
        if not is_dense_on_host(leaf):
            return leaf
        copies.append(leaf.to(device, non_blocking=True))
        return copies[-1]

    with torch.cuda.stream(copy_stream(device)):
        batch, copied = map_leaves(send, batch), copy_stream(device).record_event()

    def wait() -> Any:
        stream = streams.current(device)
        stream.wait_event(copied)
        for tensor in copies:
            tensor.record_stream(stream)
        return to_device(batch, device)

    return wait
