"""Counts the samples of a stream, but only when it has to."""

import threading

import numpy as np

from torchdali._data.stream.legs import COUNT, pieces_of
from torchdali._data.stream.shards import Shards, miscounted


class Census:
    """All the blocks of a data set, counted when they are first asked for.

    Attributes:
        of_files: how many samples those files have that have been counted or read.
        seen: their sum.
    """

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._layouts: list[np.ndarray] | None = None
        self.size: int | None = None
        self.of_files: dict[int, int] = {}
        self.seen = 0
        self._lock = threading.Lock()

    def note(self, file: int, count: int) -> None:
        with self._lock:
            if file not in self.of_files:
                self.of_files[file], self.seen = count, self.seen + count

    def confirm(self, file: int, count: int) -> None:
        """Refuses a block of so many samples, if it is a whole file that was counted otherwise."""
        if not self._shards.counts_quickly and count != (counted := self.of_files[file]):
            raise miscounted(self._shards.paths[file], count, counted)

    def to_keep(self) -> list[int] | None:
        """What a checkpoint saves, so that the files need not be read again to count them."""
        if self.size is None or self._shards.counts_quickly:
            return None
        return [self.of_files[file] for file in range(len(self._shards.paths))]

    def restore(self, counts: list[int] | None) -> None:
        if counts and len(counts) == len(self._shards.paths) and not self._shards.counts_quickly:
            for file, count in enumerate(counts):
                self.note(file, count)
            self.total()

    def total(self) -> int:
        if self.size is None:
            layouts = self._shards.counted_layouts(self.of_files.copy())
            for file, layout in enumerate(layouts):
                self.note(file, int(layout.sum()))
                self.confirm(file, int(layout.sum()))
            self._layouts, self.size = layouts, self.seen
        if not self.size:
            raise no_samples(self._shards)
        return self.size

    def pieces(self, files: np.ndarray | None = None) -> np.ndarray:
        """Of some files, or of all. Those of a few may be uncounted."""
        if files is None:
            self.total()
            files = np.arange(len(self._shards.paths))
        known, numbers = self._layouts, files.tolist()
        layouts = [known[file] for file in numbers] if known else self._shards.layouts(numbers)
        pieces = pieces_of(files, layouts)
        # An empty archive keeps its place, so that the order is the same once it is counted.
        return pieces[pieces[:, COUNT] != 0] if self._shards.counts_quickly else pieces


def no_samples(shards: Shards) -> ValueError:
    others = " or the other files" * (len(shards.paths) > 1)
    return ValueError(f"there are no samples for this reader in {shards.paths[0]}{others}")
