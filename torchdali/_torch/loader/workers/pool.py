"""torch's loader and its worker processes, which must end promptly."""

import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from multiprocessing import connection
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, IterDataPipe, get_worker_info

from torchdali._runtime.concurrency.threads import exiting
from torchdali._torch.capture.fetch import current
from torchdali._torch.loader.guard import Guard, Padding
from torchdali._torch.loader.state.streams import StreamStates
from torchdali._torch.loader.workers.collating import Collator
from torchdali._torch.loader.workers.draws import WorkerDraws
from torchdali._torch.loader.workers.stream import Stream
from torchdali._torch.transforms.encoded import dataset_has_decoded
from torchdali._torch.versions import HAS_IN_ORDER

_SHARED_SETTINGS = (
    *("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "generator"),
    *("prefetch_factor", "persistent_workers", "pin_memory_device"),
    *["in_order"] * HAS_IN_ORDER,
)
_GRACE_SECONDS = 0.5


class _Indices:
    """A sampler that gives the newest epoch's order, so that workers can outlive an epoch."""

    order: Any
    padding = 0

    def __iter__(self) -> Iterator[Any]:
        self._indices, self._turns_to_miss = iter(self.order), self.padding
        return self

    def __next__(self) -> Any:
        if not self._turns_to_miss:
            return next(self._indices)
        self._turns_to_miss -= 1
        return Padding


def _start_worker(
    own: Callable[[int], None] | None, draws: WorkerDraws, collator: Collator, number: int
) -> None:
    info: Any = get_worker_info()
    if isinstance(wrapper := info.dataset, Guard | Stream):  # The user's code expects its own.
        object.__setattr__(info, "dataset", wrapper.dataset)
    if isinstance(wrapper, Stream):
        wrapper.restore_seed(info)
    current.fetch = None  # The thread that has forked may have been fetching for another loader.
    if own is not None:
        own(number)
    if isinstance(wrapper, Guard):
        draws.apply(number)
    if collator.recorder is not None:
        collator.recorder.start_worker()


def _unchanged(batch: Any) -> Any:
    return batch


class Workers:
    """A loader of torch's own, with the arguments of one of ours.

    Attributes:
        streams: for an ``IterableDataset``, the newest epoch's.
    """

    iterator: Any = None

    def __init__(
        self,
        model: Any,
        collator: Collator,
        saved: dict[str, Any] | None,
        streams: StreamStates | None = None,
        /,
        **changes: Any,
    ) -> None:
        self.indices, self.collator, self._process = _Indices(), collator, os.getpid()
        settings = {name: getattr(model, name) for name in _SHARED_SETTINGS} | changes
        settings["pin_memory"] = model.pin_memory or collator.pins
        self.draws = WorkerDraws(settings["num_workers"], saved)
        dataset, self.streams, settings["collate_fn"] = model.dataset, streams, collator
        if isinstance(dataset, IterDataPipe):  # torch shards and seeds it, if it sees it.
            settings.update(batch_size=model.batch_size, drop_last=model.drop_last)
        elif streams is not None:
            dataset = Stream(model, collator, streams)
            settings.update(batch_size=None, collate_fn=_unchanged)
        elif model.batch_sampler is None:
            settings.update(batch_size=None, sampler=self.indices)
        else:
            settings.update(batch_sampler=self.indices)
        if not isinstance(dataset, IterableDataset):
            dataset = Guard(dataset, collator.skips, model.max_pixels)
        start = functools.partial(_start_worker, model.worker_init_fn, self.draws, collator)
        settings["worker_init_fn"] = start
        self.loader = DataLoader(dataset, **settings)

    def __iter__(self) -> Iterator[Any]:
        dataset_has_decoded.set(False)  # Forked workers would inherit it.
        self.iterator = iter(self.loader)
        batches: Iterator[Any] = self.iterator
        if not self.loader.num_workers and self.collator.recorder is not None:
            batches = self.collator.recorder.in_process(batches)
        if self.streams is None:
            return batches
        # torch would count the notes that have no batch, and warn that the length is wrong.
        forget = functools.partial(setattr, self.iterator, "_IterableDataset_len_called", None)
        return self.streams.follow(batches, forget)

    def progress(self) -> tuple[int, int]:
        """How many of the next batches have come from the workers, and how many are under way."""
        iterator = self.iterator
        if getattr(iterator, "_shutdown", True):
            return 0, 0
        tasks, results = iterator._task_info, iterator._data_queue
        arrived = {number for number, task in tasks.items() if len(task) == 2}
        if isinstance(results, queue.Queue):  # It comes after the thread that pins them.
            arrived.update(result[0] for result in results.queue.copy())
        elif not results.empty():
            arrived.add(iterator._rcvd_idx)  # It may be another, but a pipe does not show that.
        due = [n for n, task in tasks.items() if n in arrived or iterator._workers_status[task[0]]]
        in_turn = itertools.takewhile(arrived.__contains__, due)
        return len([*in_turn] if getattr(self.loader, "in_order", True) else arrived), len(due)

    def serves(self, collator: Collator) -> bool:
        return self.collator == collator and not self.loss() and self.iterator is not None

    def loss(self, is_suspected: bool = True) -> str | None:
        """If a process has died, end the others. torch would go on without its batches.

        torch has no public way to reach its processes, so this class alone reads its private names.
        """
        iterator = self.iterator
        if getattr(iterator, "_shutdown", True):
            return None
        # Asking each process would hand the GIL to the engine's threads that many times.
        if is_suspected or connection.wait([process.sentinel for process in iterator._workers], 0):
            for process, is_due in zip(iterator._workers, iterator._workers_status, strict=True):
                if process.exitcode or (is_due and process.exitcode == 0):
                    self.stop()
                    return f"DataLoader worker (pid {process.pid}) exited with {process.exitcode}"
        return None

    def stop(self, exiting: threading.Event = exiting) -> None:
        """torch would wait five seconds for each process that is still at work.

        At exit this runs after the module's names are gone, so it keeps the event itself.
        """
        iterator, self.iterator = self.iterator, None
        if getattr(iterator, "_shutdown", True) or exiting.is_set():
            return
        if self._process != os.getpid():
            iterator._shutdown = True  # They are the parent's, and must go on.
            return
        timer = threading.Timer(_GRACE_SECONDS, lambda: [w.terminate() for w in iterator._workers])
        timer.start()
        try:
            iterator._shutdown_workers()
        finally:
            timer.cancel()

    __del__ = stop
