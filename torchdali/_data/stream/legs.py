"""Mixes the samples of some blocks, as a shuffle buffer would, but with no state to save.

A *piece* is some rows of one block, and a *leg* is a list of pieces. A leg is given in *rounds*.
Each round takes a new group of pieces into the buffer, and gives an equal, random part of every
group that is in there. So any round can be worked out on its own.
"""

import copy

import numpy as np

from torchdali._kernels import native
from torchdali._runtime.batch import indices_of, starts_of
from torchdali._runtime.concurrency.shared import Shared

# The columns of a table of pieces.
FILE, BLOCK, START, COUNT = range(4)
_GROUPS_IN_BUFFER = 4


def pieces_of(files: np.ndarray, layouts: list[np.ndarray]) -> np.ndarray:
    """One for each block of the files."""
    lengths, counts = np.array([*map(len, layouts)]), np.concatenate(layouts).astype(np.int64)
    blocks = indices_of(np.zeros_like(lengths), lengths)
    return np.column_stack([files.repeat(lengths), blocks, np.zeros_like(counts), counts])


def pieces_between(pieces: np.ndarray, begin: int, end: int) -> np.ndarray:
    """What holds the samples from ``begin`` to ``end``."""
    firsts = starts_of(pieces[:, COUNT])
    low, high = np.maximum(firsts, begin), np.minimum(firsts + pieces[:, COUNT], end)
    cut = pieces.copy()
    cut[:, START] += low - firsts
    cut[:, COUNT] = high - low
    return cut[high > low]


class Leg(Shared):
    """
    Args:
        buffer: how many pieces are mixed at a time.
        key: seeds the mixing, if there is any.

    Attributes:
        is_last: of its epoch.
        group: how many pieces each round takes in.
    """

    def __init__(
        self, pieces: np.ndarray, is_last: bool, buffer: int, key: list[int] | None
    ) -> None:
        self.pieces, self.is_last = pieces, is_last
        state = None if key is None else np.random.SeedSequence(key).generate_state(1, np.uint64)
        self._seed = -1 if state is None else int(state[0]) >> 1
        buffer = 1 if key is None else buffer
        self._depth = 1 if len(pieces) <= buffer else min(buffer, _GROUPS_IN_BUFFER)
        self.group = buffer // self._depth
        self.rounds = self._groups = max(-(-len(pieces) // self.group), 1)
        # A part of a leg starts at some round, and has only some of its first and last ones.
        self._first_round, self._skipped = 0, 0
        self._stop: int | None = None

    def window(self, number: int) -> slice:
        """The pieces that are in the buffer during that round."""
        newest = self._first_round + number
        return slice(max(newest - self._depth + 1, 0) * self.group, (newest + 1) * self.group)

    def from_round(self, number: int) -> np.ndarray:
        """The pieces that are needed from then on."""
        return self.pieces[self.window(number).start : self.window(self.rounds - 1).stop]

    def _parts(self, number: int, counts: np.ndarray) -> list[tuple[int, int, int, int, int]]:
        """For each group: its number, its first sample in the window, its size, and what is due."""
        parts, first, newest = [], 0, self._first_round + number
        for start in range(0, len(counts), self.group):
            group = (self.window(number).start + start) // self.group
            size, age = int(counts[start : start + self.group].sum()), newest - group
            until = self._depth if newest == self._groups - 1 else age + 1
            due = size * age // self._depth, size * until // self._depth
            parts.append((group, first, size, *due))
            first += size
        return parts

    def _kept(self, number: int) -> slice:
        return slice(
            self._skipped * (number == 0), self._stop if number == self.rounds - 1 else None
        )

    def size(self, number: int, counts: np.ndarray) -> int:
        """Of a round, given how many samples the pieces of its window have."""
        whole = sum(stop - start for *_, start, stop in self._parts(number, counts))
        return len(range(whole)[self._kept(number)])

    def samples(self, number: int, counts: np.ndarray) -> np.ndarray:
        """A row for each sample of a round: its piece of the window, and its row in the block."""
        starts, parts = self.pieces[self.window(number), START].copy(), self._parts(number, counts)
        table, samples = np.array(parts, np.int64), np.empty((counts.sum(), 2), np.int64)
        pieces = starts.ctypes.data, counts.ctypes.data, len(counts), table.ctypes.data, len(table)
        mixing = self._seed, self._first_round + number
        native.library().mix_round(*pieces, *mixing, samples.ctypes.data)
        return samples[: sum(stop - start for *_, start, stop in parts)][self._kept(number)]

    def between(self, start: int, stop: int) -> "Leg":
        """The part of a whole, counted leg that gives those of its samples, in the same order."""
        sizes = [self.size(n, self.pieces[self.window(n), COUNT]) for n in range(self.rounds)]
        firsts = starts_of(np.array(sizes))
        first, last = (firsts.searchsorted([start, stop - 1], "right") - 1).tolist()
        part = copy.copy(self)
        part._first_round, part.rounds, part.is_last = first, last - first + 1, False
        part._skipped, part._stop = start - int(firsts[first]), stop - int(firsts[last])
        return part
