"""CUDA streams. Results are finished when the user gets them, so these only order copies."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchdali._dynamic import settings
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_stream


class Stream:
    """A new CUDA stream, or another library's: torch's, a handle, or a ``__cuda_stream__``."""

    create_new: Any = object()

    def __init__(self, *, stream: Any = create_new, device_id: int | None = None) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError("a stream needs a CUDA device, but none is available")
        self._owner = stream
        where = torch.device(
            "cuda", torch.cuda.current_device() if device_id is None else device_id
        )
        self._stream: torch.cuda.Stream
        if stream is Stream.create_new:
            self._stream = torch.cuda.Stream(where)
        elif isinstance(stream, Stream):
            self._stream = stream._stream
        elif hasattr(stream, "__cuda_stream__") and not isinstance(stream, torch.cuda.Stream):
            self._stream = as_stream(stream.__cuda_stream__()[1], where)
        else:
            self._stream = as_stream(stream, where)
        if device_id not in (None, self.device_id):
            raise ArgumentError(f"the stream is on GPU {self.device_id}, not on GPU {device_id}")

    @property
    def handle(self) -> int:
        return self._stream.cuda_stream

    @property
    def device_id(self) -> int:
        return self._stream.device.index

    @property
    def _identity(self) -> tuple[int, int]:
        """torch tells a stream of its pool from the same one that was given by its handle."""
        return self.handle, self.device_id

    def synchronize(self) -> None:
        self._stream.synchronize()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"Stream(handle={self.handle:#x}, device_id={self.device_id})"


def stream(*, stream: Any = Stream.create_new, device_id: int | None = None) -> Stream | None:
    """The same as ``Stream``, except that ``None`` stays ``None``."""
    return None if stream is None else Stream(stream=stream, device_id=device_id)


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int | None, Stream | None] = {}


_defaults: dict[int | None, Stream | None] = {}
_of_thread = _OfThread()


def set_default_stream(cuda_stream: Any, /, device_id: int | None = None) -> None:
    """Set the stream of one GPU for all threads, or clear it with ``None``."""
    wrapped = stream(stream=cuda_stream, device_id=device_id)
    device_id = wrapped.device_id if wrapped else device_id
    _defaults[settings.current_gpu() if device_id is None else device_id] = wrapped


def get_default_stream(device_id: int | None = None) -> Stream | None:
    return _defaults.get(settings.current_gpu() if device_id is None else device_id)


def set_current_stream(cuda_stream: Any, /) -> None:
    """Set the stream of the current GPU for this thread, or clear it with ``None``."""
    gpu = settings.current_gpu()
    _of_thread.streams[gpu] = stream(stream=cuda_stream, device_id=gpu)


def stream_of(gpu: int | None) -> Stream | None:
    if gpu is None or not torch.cuda.is_available():
        return None
    chosen = _of_thread.streams.get(gpu) or _defaults.get(gpu)
    return chosen or Stream(stream=torch.cuda.current_stream(gpu))


def get_current_stream() -> Stream | None:
    """The one that was set for this thread or for all, or else torch's current stream."""
    return stream_of(settings.current_gpu())


def chosen(device: torch.device) -> torch.cuda.Stream | None:
    """The stream that the user has set for that device, unless it is torch's current one."""
    if device.type != "cuda":
        return None
    contexts = settings.entered.contexts
    found = contexts[-1]._stream if contexts else None
    if found is None or found.device_id != device.index:
        found = _of_thread.streams.get(device.index) or _defaults.get(device.index)
    if found is None or found.handle == torch.cuda.current_stream(device).cuda_stream:
        return None
    return found._stream


@contextmanager
def in_order(device: torch.device) -> Iterator[None]:
    """What torch does within it comes in its turn on the stream that the user has set, too."""
    if (other := chosen(device)) is not None:
        torch.cuda.current_stream(device).wait_stream(other)
    yield
    if other is not None:
        other.wait_stream(torch.cuda.current_stream(device))
