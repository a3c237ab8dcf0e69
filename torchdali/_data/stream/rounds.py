"""Finds the round that has a sample, and keeps the blocks of the next ones coming."""

import bisect
import weakref
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchdali._data.stream.legs import BLOCK, COUNT, FILE, Leg
from torchdali._data.stream.loading import Load, Loader, Task
from torchdali._data.stream.order import Mark, StreamOrder
from torchdali._data.stream.picking import Window
from torchdali._data.stream.shards import UNCOUNTED
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.concurrency.threads import Threads
from torchdali._runtime.workspace import Workspace

# A checkpoint needs the mark of the last sample that was delivered, which prefetching has passed.
_MARKS_KEPT = 1 << 14


@dataclass(eq=False)
class Round(Shared):
    """
    Attributes:
        counts, places, loads: of each piece in its window. A place is a file and a block of it.
        end: the number of the next round's first sample. Before that there may be padding.
        window: its blocks, once they have been loaded.
    """

    mark: Mark
    leg: Leg
    counts: np.ndarray
    places: list[tuple[int, int]]
    loads: list[Load]
    size: int
    end: int
    window: Window | None = None

    @cached_property
    def samples(self) -> np.ndarray:
        return self.leg.samples(self.mark.round, self.counts)


def _places(pieces: np.ndarray) -> list[tuple[int, int]]:
    return [*zip(pieces[:, FILE].tolist(), pieces[:, BLOCK].tolist(), strict=True)]


class Rounds:
    """For one thread at a time, except that any may ask for a mark.

    Args:
        ahead: how many blocks are loaded before their round.
        start: where a restored stream stood.
    """

    def __init__(
        self, order: StreamOrder, loader: Loader, workspace: Workspace, ahead: int, start: Mark
    ) -> None:
        self.order, self._loader, self._workspace, self._ahead = order, loader, workspace, ahead
        self._marks = sorted({order.origin, start})
        self._pool = Threads(2, "io")
        self._legs: dict[tuple[int, int], Task[Leg]] = {}
        self._rounds: weakref.WeakValueDictionary[Mark, Round] = weakref.WeakValueDictionary()
        self._coming: list[Load] = []

    def mark_before(self, number: int) -> Mark:
        """The last one known that is not after that sample."""
        marks = self._marks
        return marks[bisect.bisect(marks, number, key=lambda mark: mark.first) - 1]

    def _note(self, mark: Mark) -> None:
        at = bisect.bisect(self._marks, mark)
        if self._marks[at - 1] != mark:
            self._marks.insert(at, mark)
        if len(self._marks) > 2 * _MARKS_KEPT:
            self._marks = [self.order.origin, *self._marks[-_MARKS_KEPT:]]

    def _leg(self, epoch: int, number: int) -> Task[Leg]:
        if (task := self._legs.pop((epoch, number), None)) is None:
            order = self.order
            task = Task(self._pool, self._workspace, lambda: order.leg(epoch, number))
        self._legs = dict([*self._legs.items()][-2:]) | {(epoch, number): task}
        return task

    def _loads(self, pieces: np.ndarray, epoch: int) -> list[Load]:
        return self._loader.start(_places(pieces), epoch)

    def _counts(self, pieces: np.ndarray, mark: Mark, leg: Leg) -> tuple[np.ndarray, list[Load]]:
        """Also returns what had to be loaded for them, so that it is not loaded again."""
        counts, known = pieces[:, COUNT].copy(), self.order.census.of_files
        uncounted = np.flatnonzero(counts == UNCOUNTED)
        unread = pieces[[row for row in uncounted if pieces[row, FILE] not in known]]
        if loads := self._loads(unread, mark.epoch):
            self.read_ahead(mark, leg)
        for file, load in zip(unread[:, FILE].tolist(), loads, strict=True):
            if isinstance(block := load.result(), str):
                raise ValueError(block)
            self.order.census.note(file, len(block))
        counts[uncounted] = [known[file] for file in pieces[uncounted, FILE].tolist()]
        return counts, loads

    def find(self, number: int) -> Round:
        """The rounds on the way to it are not read, unless their samples have to be counted."""
        mark = self.mark_before(number)
        if (found := self._rounds.get(mark)) is not None and number < found.end:
            return found
        mark = max(mark, self.order.epoch_with(number))
        held: list[Load] = []
        while True:
            self._note(mark)
            leg = self._leg(mark.epoch, mark.leg).result()
            pieces = leg.pieces[leg.window(mark.round)]
            counts, loaded = self._counts(pieces, mark, leg)
            held = [*held, *loaded][-len(pieces) - 1 :]
            following = self.order.after(mark, leg, size := leg.size(mark.round, counts))
            if number < following.first:
                break
            mark = following
        self._note(following)
        places, loads = _places(pieces), self._loads(pieces, mark.epoch)
        found = self._rounds[mark] = Round(mark, leg, counts, places, loads, size, following.first)
        return found

    def read_ahead(self, mark: Mark, leg: Leg, rounds: int = 1) -> None:
        """Hold the blocks of that round, and start on those of at least so many that follow."""
        wanted, needed = max(self._ahead, rounds * leg.group), leg.from_round(mark.round)
        held = len(leg.pieces[leg.window(mark.round)])
        coming, left = self._loads(needed[: held + wanted], mark.epoch), len(needed) - held
        if left < 4 * wanted:  # The next leg may take a while to work out.
            epoch, number = (mark.epoch + 1, 0) if leg.is_last else (mark.epoch, mark.leg + 1)
            if (following := self._leg(epoch, number)).has_succeeded and left < wanted:
                coming += self._loads(following.result().from_round(0)[: wanted - left], epoch)
        self._coming = coming
