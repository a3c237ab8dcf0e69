"""The private members of DALI's pipelines and iterators that public programs rely on.

torchdali itself needs none of them. Each is a view of our own state, so a subclass that keeps
DALI's books also moves ours.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any

import numpy as np

from torchdali._engine.epochs import LastBatchPolicy
from torchdali._runtime.batch import Batch
from torchdali._runtime.interop import stream_handle
from torchdali._runtime.tensors import as_batch, wrap_batch

PipelineAPIType = Enum("PipelineAPIType", "BASIC ITERATOR SCHEDULED", start=0)
# A step of DALI's iterators calls these, in this order.
_STEP = "_get_outputs", "_schedule_runs", "_advance_and_check_drop_last", "_remove_padded"


def raw_cuda_stream(stream: Any) -> int | None:
    return None if stream is None else stream_handle(stream)


class PipelineMembers:
    """What hand-written iterators call on a pipeline."""

    def _prefetch(self: Any) -> None:
        self.schedule_run()

    def _check_api_type_scope(self, type: PipelineAPIType) -> AbstractContextManager[None]:
        """There is nothing to check: the ways to run a pipeline may always be mixed."""
        return nullcontext()


class _Counter:
    """An attribute of an iterator's epochs, under DALI's name.

    A subclass may set it before the constructor has run, or never call the constructor. Until the
    epochs exist, it is therefore a plain attribute.
    """

    def __init__(self, ours: str, read: Callable[[Any], Any], write: Callable[[Any], Any]) -> None:
        self._ours, self._read, self._write = ours, read, write

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, iterator: Any, owner: type) -> Any:
        if hasattr(getattr(iterator, "_epochs", None), self._ours):
            return self._read(getattr(iterator._epochs, self._ours))
        if iterator is not None and self._name not in vars(iterator):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        return self if iterator is None else vars(iterator)[self._name]

    def __set__(self, iterator: Any, value: Any) -> None:
        if not hasattr(getattr(iterator, "_epochs", None), self._ours):
            vars(iterator)[self._name] = value
            return
        # This is how a subclass's own `reset` starts the next epoch.
        if self._ours == "taken" and value < iterator._epochs.taken:
            iterator._epochs.has_started = False
        setattr(iterator._epochs, self._ours, self._write(value))


def _plain(ours: str, kind: type) -> _Counter:
    return _Counter(ours, kind, kind)


def _array(ours: str) -> _Counter:
    """Subclasses compute with NumPy, but a checkpoint holds Python's integers."""
    return _Counter(ours, np.array, lambda values: [*map(int, values)])


class IteratorMembers:
    """What subclasses of DALI's iterators read, write, call and override. It is mixed in."""

    _first_batch: Any = None

    _size = _plain("size", int)
    _counter = _plain("taken", int)
    _ever_consumed = _plain("has_started", bool)
    _last_batch_padded = _plain("padded", bool)
    # These exist with a `reader_name`.
    _size_no_pad = _plain("total", int)
    _shards_num = _plain("shard_count", int)
    _is_stick_to_shard = _plain("sticks", bool)
    _shards_id = _array("current_shards")
    _counter_per_gpu = _array("read_ahead")
    _shard_sizes_per_gpu = _array("due")
    _shard_sizes_per_gpu_initial = _array("shard_sizes")

    def _require_no_first_batch(self: Any) -> None:
        if self._first_batch is not None:
            raise RuntimeError(
                "this iterator holds back a batch that it has peeked at or keeps in "
                "`_first_batch`, which a saved state would lose; save after the next step"
            )

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Our own steps only take the way through DALI's methods if one of them is overridden."""
        super().__init_subclass__(**keywords)
        if any(getattr(cls, name) is not getattr(IteratorMembers, name) for name in _STEP):
            cls._next_step = IteratorMembers._step_as_dali_does  # type: ignore[attr-defined]

    def _step_as_dali_does(self: Any) -> list[tuple[list[Batch], int]]:
        outputs = [[*map(as_batch, lists)] for lists in self._get_outputs()]
        self._schedule_runs()
        self._advance_and_check_drop_last()
        kept = self._epochs.kept()
        if self._reader_name:
            is_cut, left = self._remove_padded()
            kept = [*map(int, left)] if np.any(is_cut) else [self.batch_size] * len(outputs)
        return list(zip(outputs, kept, strict=False))

    def _end_epoch(self: Any) -> None:
        self._end_iteration()

    def _get_outputs(self: Any) -> list[tuple[Any, ...]]:
        return [tuple(map(wrap_batch, batches)) for batches in self._next_outputs()]

    def _schedule_runs(self: Any, release_outputs: bool = True) -> None:
        for pipe in self._pipes:
            pipe.schedule_run()

    def _end_iteration(self: Any) -> None:
        if self._auto_reset:
            self.reset()
        raise StopIteration

    def _advance_and_check_drop_last(
        self: Any, dry_run: bool = False, end_iteration: bool = True
    ) -> bool:
        is_dropped = self._epochs.drops_next
        if not dry_run:
            self._advance()
            if is_dropped and end_iteration:
                self._end_iteration()
        return is_dropped

    def _remove_padded(self: Any) -> tuple[Any, Any]:
        """For each pipeline, whether its last batch is to be cut, and to how many samples."""
        if self._last_batch_policy != LastBatchPolicy.PARTIAL:
            return False, -1
        kept = np.array(self._epochs.kept())
        return kept < self.batch_size, kept
