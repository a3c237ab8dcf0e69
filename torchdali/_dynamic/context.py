"""Settings for a block of code."""

from __future__ import annotations

import threading
from typing import Any

from typing_extensions import Self

from torchdali._dynamic import settings, streams
from torchdali._dynamic.checkpoint import Checkpoint
from torchdali._dynamic.devices import Device
from torchdali._dynamic.lazy.evaluation import evaluate_all
from torchdali._engine.settings import require_count
from torchdali._runtime.errors import ArgumentError

_of_thread = threading.local()


class ThreadPool:
    """A number of threads, for an ``EvalContext``. Contexts with the same number share them."""

    def __init__(self, num_threads: int | None = None, *, device_id: int | None = -1) -> None:
        self.num_threads = settings.get_num_threads() if num_threads is None else num_threads
        require_count("num_threads", self.num_threads)
        self.device_id = Device.current().device_id if device_id == -1 else device_id


class EvalContext:
    """The threads, GPU and stream for a ``with`` block. Results that still wait run at its end.

    Attributes:
        checkpoint: what ``checkpoint.current()`` gives within the block.
    """

    def __init__(
        self,
        *,
        num_threads: int | None = None,
        device_id: int | None = None,
        cuda_stream: Any = None,
        thread_pool: ThreadPool | None = None,
    ) -> None:
        if num_threads is not None and thread_pool is not None:
            raise ArgumentError("give either `num_threads` or `thread_pool`, not both")
        self._pool = thread_pool
        if num_threads is not None:
            self._pool = ThreadPool(num_threads, device_id=device_id)
        self._stream = streams.stream(stream=cuda_stream, device_id=device_id)
        device_id = self._stream.device_id if self._stream else device_id
        self._chosen = None if device_id is None else Device("gpu", device_id)
        self.checkpoint = Checkpoint()

    @staticmethod
    def default() -> EvalContext:
        """The calling thread's own."""
        if not hasattr(_of_thread, "context"):
            _of_thread.context = EvalContext()
        return _of_thread.context

    @staticmethod
    def current() -> EvalContext:
        contexts = settings.entered.contexts
        return contexts[-1] if contexts else EvalContext.default()

    @property
    def device_id(self) -> int | None:
        return (self._chosen or Device.current()).device_id

    @property
    def num_threads(self) -> int:
        return self._pool.num_threads if self._pool else settings.get_num_threads()

    @property
    def thread_pool(self) -> ThreadPool:
        return self._pool or ThreadPool(device_id=self.device_id)

    @property
    def cuda_stream(self) -> streams.Stream | None:
        return self._stream or streams.stream_of(self.device_id)

    def evaluate_all(self) -> None:
        """Run this thread's calls whose results are still held and have not been used."""
        evaluate_all()

    def cache_results(self, invocation: Any, results: Any) -> None:
        """Does nothing. DALI only reserves the name, and has no such cache either."""

    def cached_results(self, invocation: Any) -> None:
        """Always ``None``, as in DALI."""

    def _push(self) -> None:
        if self._chosen:
            self._chosen.__enter__()
        settings.entered.contexts.append(self)

    def _pop(self) -> None:
        settings.entered.contexts.pop()
        if self._chosen:
            self._chosen.__exit__(None, None, None)

    def __enter__(self) -> Self:
        self._push()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None and settings.entered.contexts.count(self) == 1:
                evaluate_all()
        finally:
            self._pop()


def current_checkpoint() -> Checkpoint:
    """The checkpoint of the current ``EvalContext``."""
    return EvalContext.current().checkpoint
