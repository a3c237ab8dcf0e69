"""Runs an ``IterableDataset`` where its samples are made, and saves and loads its own state."""

import pickle
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info
from typing_extensions import Self

from torchdali._engine.saving.states import State
from torchdali._torch.capture.fetch import Fetch, current, fetching
from torchdali._torch.loader.state.randomness import global_snapshot, restore_globals
from torchdali._torch.loader.state.streams import BETWEEN, ENDED, RUNNING, Note, Noted, StreamStates
from torchdali._torch.loader.workers.collating import Collator

# A state is saved after every batch, unless it is larger than this. It then waits for one sample
# for every so many of its bytes, and resuming makes the batches since then again.
_SMALL_STATE, _BYTES_PER_SAMPLE = 1 << 20, 1 << 12


def _has_state(owner: Any) -> bool:
    """A module's state is its weights, which say nothing of a place in a stream."""
    methods = (getattr(type(owner), name, None) for name in ("state_dict", "load_state_dict"))
    inherited = getattr(type(owner), "state_dict", None) is torch.nn.Module.state_dict
    return all(map(callable, methods)) and not inherited


def _is_hugging_faces(dataset: Any) -> bool:
    module = sys.modules.get("datasets.iterable_dataset")
    return module is not None and isinstance(dataset, module.IterableDataset)


def _drops_samples(stage: Any) -> bool:
    """Hugging Face leaves the samples in a shuffle buffer out of its state."""
    inner = [getattr(stage, "ex_iterable", None), *getattr(stage, "ex_iterables", ())]
    is_buffer = type(stage).__name__ == "BufferShuffledExamplesIterable"
    return is_buffer or any(map(_drops_samples, filter(None, inner)))


def load_between_epochs(dataset: Any, state: State) -> None:
    """Hugging Face's datasets start each epoch afresh, unless they are given a state."""
    if "dataset" in state and not _is_hugging_faces(dataset):
        dataset.load_state_dict(state["dataset"])


class Stream(IterableDataset[Any]):
    """Gives a dataset's batches as torch would make them, with notes if it has a state."""

    def __init__(self, model: Any, collator: Collator, states: StreamStates) -> None:
        self.dataset, self.collator = model.dataset, collator
        self.batch_size, self.drop_last = model.batch_size, model.drop_last
        self.has_workers: bool = model.num_workers > 0
        self.outlives_epoch: bool = model.persistent_workers or not self.has_workers
        self._places, self._turn = [*states.places], states.turn
        self._states = None if self.has_workers else states
        running = [place for place in self._places if place.get("stage") == RUNNING]
        if running and _is_hugging_faces(self.dataset):  # It ignores another epoch's state.
            self.dataset.set_epoch(pickle.loads(running[0]["state"])["dataset"]["epoch"])

    def __repr__(self) -> str:
        return repr(self.dataset)  # torch's warnings name it.

    def restore_seed(self, info: Any) -> None:
        """Persistent workers drew theirs in the first epoch."""
        object.__setattr__(info, "seed", self._places[info.id].get("seed", info.seed))

    def __iter__(self) -> Iterator[Any]:
        info: Any = get_worker_info() if self.has_workers else None
        worker = info.id if info else 0
        place, turn, self._places[worker], self._turn = self._places[worker], self._turn, {}, 0
        if self.collator.recorder is not None:
            self.collator.recorder.start_epoch()
        if place.get("stage") == ENDED:
            self._places[worker] = place | {"stage": BETWEEN}  # For the next epoch.
            return iter(())
        cursor = Cursor(self, worker, info and info.seed, place, misses_turn=worker < turn)
        if self._states is not None:
            self._states.cursor = weakref.ref(cursor)
        return cursor


class Cursor:
    """One worker's epoch. Unlike a generator, it goes on after an error.

    Args:
        place: where to start, if not at the beginning.
        misses_turn: torch asks the first worker first, but another one's batch is due.
    """

    def __init__(
        self, stream: Stream, worker: int, seed: int | None, place: State, misses_turn: bool
    ) -> None:
        self._stream, self._dataset, self._worker = stream, stream.dataset, worker
        self._misses_turn, self._has_ended, self._is_over = misses_turn, False, False
        self._behind = self._bytes_owed = 0
        self._has_saved = self._may_be_spent = False
        self._samples: Any = None
        if place.get("stage") == RUNNING:
            self._resume(place)
            start = place["start"]
        else:
            if place and stream.has_workers:  # In this process, the loader has loaded it.
                self._carry_on(place)
            self._may_be_spent, start = "is_loaded" in place, global_snapshot()
            self._samples = iter(self._dataset)
        self._first_changes = {"seed": seed, "start": start}
        self._saves = _has_state(self._dataset) or _has_state(self._samples)
        if _is_hugging_faces(self._dataset) and _drops_samples(self._dataset._ex_iterable):
            self._saves = False

    def _resume(self, place: State) -> None:
        state, own = pickle.loads(place["state"]), global_snapshot()
        if "dataset" in state:
            self._dataset.load_state_dict(state["dataset"])
        restore_globals(place["start"])  # `__iter__` may shuffle.
        self._samples = iter(self._dataset)
        if "iterator" in state:
            self._samples.load_state_dict(state["iterator"])
        restore_globals(place["draws"])
        for _ in range(place["behind"]):
            with fetching(current.fetch and Fetch(watches_survivors=False)):
                self._stream.collator._collate(self._take())
        if not self._stream.has_workers:  # The loader looks after this process's generators.
            restore_globals(own)

    def _carry_on(self, place: State) -> None:
        if place["behind"]:  # The epoch was left early.
            self._resume(place)
            self._has_ended = False
            self._forget_loaded_state()
        else:
            load_between_epochs(self._dataset, pickle.loads(place["state"]))
            restore_globals(place["draws"])

    def _forget_loaded_state(self) -> None:
        """Hugging Face's datasets would start from it in every epoch of the same number."""
        if _is_hugging_faces(self._dataset):
            self._dataset.load_state_dict(None)

    def _take(self) -> Any:
        """The samples of one batch."""
        size = self._stream.batch_size
        samples: list[Any] = []
        try:
            while not self._has_ended and len(samples) < (size or 1):
                samples.append(next(self._samples))
        except StopIteration:
            self._has_ended = True
        if not samples or (self._stream.drop_last and len(samples) < size):
            raise StopIteration
        return samples if size else samples[0]

    def _take_first(self) -> Any:
        """A dataset that is given the state of an epoch's end may first have to end that epoch."""
        self._may_be_spent, draws = False, global_snapshot()
        with suppress(StopIteration):
            return self._take()
        restore_globals(draws)
        self._samples, self._has_ended = iter(self._dataset), False
        return self._take()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._misses_turn:
            self._misses_turn = False
            return Noted(None, Note(self._worker, {}, has_batch=False))
        try:
            samples = self._take_first() if self._may_be_spent else self._take()
        except StopIteration:
            if self._is_over or not self._stream.outlives_epoch or not (note := self._note(False)):
                raise
            return Noted(None, note)
        batch = self._stream.collator(samples)
        return Noted(batch, note) if (note := self._note(True)) else batch

    def _note(self, has_batch: bool) -> Note | None:
        if not self._saves:
            return None
        self._is_over = self._has_ended
        self._behind += has_batch
        self._bytes_owed -= (self._stream.batch_size or 1) * _BYTES_PER_SAMPLE
        changes = {"stage": ENDED if self._has_ended else RUNNING, "behind": self._behind}
        if self._bytes_owed <= 0 or (self._has_ended and self._stream.outlives_epoch):
            if not self._has_saved:
                self._forget_loaded_state()
                changes |= self._first_changes
            try:
                changes |= self.present_place()
            except Exception:  # Such a stream resumes as one without a state does.
                self._saves = False
                return None
        return Note(self._worker, changes, has_batch)

    def present_place(self) -> State:
        owners = {"dataset": self._dataset, "iterator": self._samples}
        with fetching(None):  # Deferred images are computed, and it is nobody's fault.
            states = {name: own.state_dict() for name, own in owners.items() if _has_state(own)}
            state = pickle.dumps(states)
        self._has_saved, self._behind, self._bytes_owed = True, 0, len(state) - _SMALL_STATE
        return {"state": state, "behind": 0, "draws": global_snapshot()}
