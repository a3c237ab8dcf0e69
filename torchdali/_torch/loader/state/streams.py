"""Follows the state of an ``IterableDataset`` in each worker, as of the user's last batch.

A worker's *place* is a dict:

- ``stage``: it is ``RUNNING`` in this epoch, has ``ENDED`` it, or is ``BETWEEN`` two epochs.
- ``state``: what ``state_dict`` gave, for the dataset and for its iterator. Here it is a pickle.
- ``behind``: how many batches the worker has made since.
- ``draws``, ``start``: its generators at that time, and at the start of the epoch.
- ``seed``: the one in its ``get_worker_info()``.
"""

import itertools
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from torchdali._engine.saving.states import State, has_form, rank
from torchdali._runtime.errors import ArgumentError

RUNNING, ENDED, BETWEEN = "running", "ended", "between"
FORM: State = {"workers": int, "turn": int, "places": [dict]}
_PLACE: State = {
    **{"stage": str, "behind": int, "seed": int | None},
    **dict.fromkeys(("state", "draws", "start"), dict),
}


@dataclass
class Note:
    """What has changed in a worker's place. Without a batch, the worker has only used its turn."""

    worker: int
    changes: State
    has_batch: bool = True


class Noted(NamedTuple):
    batch: Any
    note: Note


def usable(state: State, workers: int) -> State | None:
    """A loader state's places, unless the stream has to be run again from its start."""
    # Lightning gives every rank the state of the first.
    if (saved := state["streams"]) is None or state["rank"] != rank():
        return None
    are_whole = has_form([*filter(None, saved["places"])], [_PLACE]) and any(saved["places"])
    if not are_whole or len(saved["places"]) != max(saved["workers"], 1):
        raise ArgumentError("the DataLoader state is damaged: its 'streams' is invalid")
    if saved["workers"] == workers:
        return saved
    found = f"`num_workers` was {saved['workers']}, but is {workers}"
    if state["batches"]:
        raise ValueError(f"the state holds the IterableDataset's state in each worker: {found}")
    warnings.warn(f"the IterableDataset starts without its saved state: {found}", stacklevel=3)
    return None


def _between(place: State) -> State:
    return place and place | {"stage": BETWEEN}


class StreamStates:
    """For one epoch.

    Args:
        saved: from ``state``, if it resumes.
        earlier: the last epoch's, if the same copies of the dataset go on.

    Attributes:
        turn: the worker whose batch is due.
        is_resumed: the batches that the user has had are not made again.
        cursor: a weak reference to what runs the dataset, if that is in this process.
    """

    def __init__(self, workers: int, saved: State | None, earlier: "StreamStates | None") -> None:
        self.places: list[State] = [{} for _ in range(max(workers, 1))]
        self._workers, self.turn, self.is_resumed = workers, 0, saved is not None
        if saved is not None:
            self.turn = saved["turn"]
            self.places = [
                place and place | {"state": pickle.dumps(place["state"]), "is_loaded": True}
                for place in saved["places"]
            ]
        elif earlier is not None and earlier._workers == workers:
            self.places = [*map(_between, earlier.places)]
        self.cursor: Callable[[], Any] = lambda: None
        # One for each batch that has been read ahead; `None` if it failed, or has no state.
        self._notes: deque[Note | None] = deque()
        self._is_lost = False
        self._opened: dict[int, tuple[bytes, Any]] = {}

    def follow(self, batches: Iterator[Any], on_note: Callable[[], None]) -> Iterator[Any]:
        """Take the notes off. Unlike a generator, the result goes on after an error."""
        return map(self._take, itertools.repeat(batches), itertools.repeat(on_note))

    def _take(self, batches: Iterator[Any], on_note: Callable[[], None]) -> Any:
        while True:
            try:
                found = next(batches)
            except StopIteration:
                raise
            except BaseException:
                self._notes.append(None)
                raise
            batch, note = found if type(found) is Noted else (found, None)
            self._notes.append(note)
            if note is not None:
                on_note()
            if note is None or note.has_batch:
                return batch
            self._skip_turns()

    def _skip_turns(self) -> None:
        while self._notes and (note := self._notes[0]) and not note.has_batch:
            self._notes.popleft()
            self._apply(note)

    def _apply(self, note: Note) -> None:
        place = self.places[note.worker] | note.changes
        if "state" in note.changes:
            place.pop("is_loaded", None)
        if "start" in place:  # Otherwise the worker has missed its turn, or its first note is lost.
            self.places[note.worker] = place
        elif note.has_batch:
            self._is_lost = True

    def deliver(self) -> None:
        if (note := self._notes.popleft() if self._notes else None) is None:
            self._is_lost = True
        else:
            self._apply(note)
            self.turn = (note.worker + 1) % len(self.places)
        self._skip_turns()

    def state(self, has_begun: bool = True) -> State | None:
        """``None`` if the stream has to be run again from its start."""
        if self._is_lost or not any(self.places):
            return None
        # Making batches again would miss what the training loop has drawn between them.
        if (cursor := self.cursor()) and self.places[0]["behind"] and not self._notes:
            self._apply(Note(0, cursor.present_place()))
        places = [place and self._plain(at, place) for at, place in enumerate(self.places)]
        if not has_begun:
            return {"workers": self._workers, "turn": 0, "places": [*map(_between, places)]}
        return {"workers": self._workers, "turn": self.turn, "places": places}

    def _plain(self, worker: int, place: State) -> State:
        """accelerate asks with every batch, and by then only one worker has moved."""
        if self._opened.get(worker, (None,))[0] is not place["state"]:
            self._opened[worker] = place["state"], pickle.loads(place["state"])
        kept = {name: value for name, value in place.items() if name != "is_loaded"}
        return kept | {"state": self._opened[worker][1]}
