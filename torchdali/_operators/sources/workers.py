"""Runs a Python source in worker processes, ahead of the pipeline."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import cloudpickle
import torch

from torchdali._core.interop import as_tensor
from torchdali._core.tensors import TensorList
from torchdali._operators.sources.callbacks import Callback, Position

_callback: Callback


def _start_worker(callback: Callback | bytes) -> None:
    global _callback
    # Garbage inherited by a fork, such as CUDA tensors or old pipelines, is the parent's to free.
    gc.freeze()
    _callback = cloudpickle.loads(callback) if isinstance(callback, bytes) else callback
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list | tuple | TensorList):
        return [_to_numpy(item) for item in value]
    # A copy, because the source may reuse its buffer for the next sample.
    return as_tensor(value).numpy().copy()


def _produce(indices: list[Any]) -> list[Any] | None:
    try:
        return [_to_numpy(_callback(index)) for index in indices]
    except StopIteration:
        return None


class WorkerPool:
    """Keeps ``depth`` batches in the making. An iterable has state, so it gets one worker."""

    def __init__(
        self, callback: Callback, position: Position, workers: int, start_method: str, depth: int
    ) -> None:
        self._position, self._depth = position, depth
        self._is_iterated = callback.is_iterated
        self._workers = 1 if callback.is_iterated else workers
        self._pending: deque[list[Future[list[Any] | None]]] = deque()
        self._pool = ProcessPoolExecutor(
            self._workers,
            multiprocessing.get_context(start_method),
            _start_worker,
            (callback if start_method == "fork" else cloudpickle.dumps(callback),),
        )
        # The first task starts the processes, which must happen before the pipeline has threads.
        self._request(depth)

    def _request(self, batches: int) -> None:
        while len(self._pending) < batches:
            indices = self._position.advance()
            share = -(-len(indices) // self._workers)
            parts = [indices[at : at + share] for at in range(0, len(indices), share)]
            self._pending.append([self._pool.submit(_produce, part) for part in parts])

    def next(self) -> list[Any]:
        """What the source returned for each index of the next batch."""
        try:
            self._request(self._depth + 1)
            values = []
            for task in self._pending.popleft():
                if (part := task.result()) is None:
                    raise StopIteration
                values += part
            return values
        except BrokenProcessPool as error:
            raise RuntimeError("a worker process of fn.external_source has died") from error

    def start_epoch(self) -> None:
        self._position.start_epoch()
        # An iterable has already moved on into the new epoch; indexed requests are out of date.
        while self._pending and not self._is_iterated:
            for task in self._pending.pop():
                task.cancel()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
