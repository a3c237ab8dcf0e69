"""Runs a Python source in worker processes, ahead of the pipeline."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import traceback
from collections import deque
from concurrent import futures
from concurrent.futures import Future
from multiprocessing import connection, util
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from torchdali._graph.source import Progress
from torchdali._ops.sources.callbacks import Callback
from torchdali._runtime.concurrency import threads
from torchdali._runtime.errors import add_note
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import TensorList

_POLL_SECONDS = 0.2


def _draw_seeds(salt: int) -> list[int]:
    """For a worker's generators, each from this process's own, so that seeding those repeats it."""
    drawn = random.getrandbits(32), np.random.randint(2**31), torch.randint(2**31, (), device="cpu")
    return [int(np.random.SeedSequence([int(n), salt]).generate_state(1)[0]) for n in drawn]


def _serve(callback: Callback | bytes, pipe: connection.Connection, seeds: list[int]) -> None:
    # Garbage inherited by a fork, such as CUDA tensors or old pipelines, is the parent's to free.
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    # Forked workers would all draw what the parent is about to draw.
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(seeds[2])
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            indices = pipe.recv()
            try:
                if isinstance(callback, bytes):
                    callback = pickle.loads(callback)
                assert isinstance(callback, Callback)
                reply: Any = [_to_numpy(callback(index)) for index in indices]
            except BaseException as error:
                reply = _portable(error)
            pipe.send(reply)


def _exit_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


def _to_numpy(value: Any) -> Any:
    if isinstance(value, list | tuple | TensorList):
        return [_to_numpy(item) for item in value]
    # A copy, because the source may reuse its buffer for the next sample.
    return as_tensor(value).numpy().copy()


class _Failure(NamedTuple):
    """An error in a form that the parent can load, and the traceback that pickling loses."""

    error: BaseException
    note: str


def _portable(error: BaseException) -> _Failure:
    note = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    return _Failure(error, note)


class _Worker:
    """A process with a pipe of its own. One that dies cannot then leave a shared lock held."""

    def __init__(self, callback: Callback | bytes, start_method: str, seeds: list[int]) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._pipe, other_end = context.Pipe()
        self.process = context.Process(
            target=_serve, args=(callback, other_end, seeds), name="torchdali-source"
        )
        self.process.start()
        other_end.close()
        self._thread = threads.Threads(1, "source")

    def submit(self, indices: list[Any]) -> Future[Any]:
        return self._thread.submit(self._ask, indices)

    def _ask(self, indices: list[Any]) -> Any:
        """The values, an error, or ``None`` if the process is gone."""
        with contextlib.suppress(EOFError, OSError):
            self._pipe.send(indices)
            return self._pipe.recv()
        return None

    def require_alive(self, patience: float = 0) -> None:
        self.process.join(patience)
        if (code := self.process.exitcode) is not None or patience:
            cause = f"signal {-code}" if code and code < 0 else f"exit code {code}"
            was_killed = sys.platform != "win32" and code == -signal.SIGKILL
            hint = ", which often means that memory ran out" if was_killed else ""
            raise RuntimeError(
                f"a worker process of fn.external_source has died, with {cause}{hint}"
            )


def _kill(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()


class WorkerPool:
    """Keeps ``depth`` batches in the making. An iterable has state, so it gets one worker.

    Attributes:
        close: ends the workers. So does collecting the pool, or the interpreter's exit.
    """

    def __init__(
        self, callback: Callback, start: Progress, workers: int, start_method: str, depth: int
    ) -> None:
        self._callback, self._depth = callback, depth
        self._pending: deque[list[tuple[_Worker, Future[Any]]]] = deque()
        self._epoch, self._turn = start.epoch, 0
        self._workers: list[_Worker] = []
        self._death: str | None = None
        # It has a priority so that it runs before multiprocessing waits for its children.
        self.close = util.Finalize(self, _kill, (self._workers,), exitpriority=0)
        given = callback if start_method == "fork" else cloudpickle.dumps(callback)
        # A resumed source must not draw again what it began with, unless it has to repeat itself.
        salt = 0 if callback.is_iterated else start.position
        for _ in range(1 if callback.is_iterated else workers):
            self._workers.append(_Worker(given, start_method, _draw_seeds(salt)))
        self._request(start, depth)

    def _request(self, first: Progress, batches: int) -> None:
        while len(self._pending) < batches:
            indices = self._callback.indices(first.epoch, first.iteration + len(self._pending))
            share, tasks = -(-len(indices) // len(self._workers)), []
            for at in range(0, len(indices), share):
                self._turn = (self._turn + 1) % len(self._workers)
                worker = self._workers[self._turn]
                tasks.append((worker, worker.submit(indices[at : at + share])))
            self._pending.append(tasks)

    def next(self, at: Progress) -> list[Any]:
        """What the source returned for each index of that batch."""
        if self._death is not None:
            raise RuntimeError(self._death)
        # An iterable has already moved on into a new epoch; indexed requests are out of date.
        while at.epoch != self._epoch and self._pending and not self._callback.is_iterated:
            for _, task in self._pending.pop():
                task.cancel()
        self._epoch = at.epoch
        self._request(at, self._depth + 1)
        # Wait first, so that Ctrl-C does not lose the batch.
        replies = [self._reply(*pair) for pair in self._pending[0]]
        self._pending.popleft()
        for reply in replies:
            if isinstance(reply, _Failure):
                add_note(*reply)
                raise reply.error
        return [value for reply in replies for value in reply]

    def _reply(self, worker: _Worker, task: Future[Any]) -> Any:
        try:
            while True:
                with contextlib.suppress(futures.TimeoutError):
                    if (reply := task.result(_POLL_SECONDS)) is None:
                        worker.require_alive(patience=1)
                    return reply
                for other in self._workers:
                    other.require_alive()
        except RuntimeError as error:
            self._death = str(error)
            self.close()
            raise
