"""The order in which a stream gives its samples. Nothing here reads a block.

An epoch is a list of *pieces*, each some rows of one block. It is worked out in *legs* of a few
files, so that it can start before all files have been looked at. A leg is given in *rounds*. Each
round takes a new group of pieces into the shuffle buffer, and gives an equal, random part of every
group that is in there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchdali._data.sharding import ReaderMeta, RecordOrder
from torchdali._data.stream.shards import Shards
from torchdali._runtime.batch import indices_of, owners_of, starts_of

# The columns of a table of pieces.
FILE, BLOCK, START, COUNT = range(4)
# Fixed, because all the ranks of a job must agree on which pieces make up each shard.
_COMMON_SEED = 0x51EA
_GROUPS_IN_BUFFER = 4


class Mark(NamedTuple):
    """Where a round starts.

    Attributes:
        first: how many samples the stream has given before it.
        done: how many of those are of its epoch.
    """

    first: int = 0
    epoch: int = 0
    leg: int = 0
    round: int = 0
    done: int = 0


class Leg:
    """
    Args:
        buffer: how many pieces are mixed at a time.
        key: seeds the mixing, if there is any.
    """

    def __init__(
        self, pieces: np.ndarray, is_last: bool, buffer: int, key: list[int] | None
    ) -> None:
        self.pieces, self.is_last, self._key = pieces, is_last, key
        buffer = 1 if key is None else buffer
        self._depth = 1 if len(pieces) <= buffer else min(buffer, _GROUPS_IN_BUFFER)
        self.group = buffer // self._depth
        self.rounds = max(-(-len(pieces) // self.group), 1)

    def window(self, number: int) -> slice:
        """The pieces that are in the buffer during that round."""
        return slice(max(number - self._depth + 1, 0) * self.group, (number + 1) * self.group)

    def _parts(self, number: int, counts: np.ndarray) -> list[tuple[int, int, int, slice]]:
        """For each group: its number, its first sample in the window, its size, and what is due."""
        parts, first = [], 0
        for start in range(0, len(counts), self.group):
            group = (self.window(number).start + start) // self.group
            size, age = int(counts[start : start + self.group].sum()), number - group
            until = self._depth if number == self.rounds - 1 else age + 1
            due = slice(size * age // self._depth, size * until // self._depth)
            parts.append((group, first, size, due))
            first += size
        return parts

    def size(self, number: int, counts: np.ndarray) -> int:
        """Of a round, given how many samples the pieces of its window have."""
        return sum(due.stop - due.start for *_, due in self._parts(number, counts))

    def samples(self, number: int, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each sample of a round: its piece of the window, and its row in the block."""
        owners, rows = (
            owners_of(counts),
            indices_of(self.pieces[self.window(number), START], counts),
        )
        if self._key is None or not len(rows):
            return owners, rows
        chosen = np.concatenate(
            [
                first + np.random.default_rng([*self._key, 1, group]).permutation(size)[due]
                for group, first, size, due in self._parts(number, counts)
            ]
        )
        np.random.default_rng([*self._key, 2, number]).shuffle(chosen)
        return owners[chosen], rows[chosen]


def _pieces_of(files: np.ndarray, layouts: list[np.ndarray]) -> np.ndarray:
    """A piece for each block that may have samples."""
    lengths, counts = np.array([*map(len, layouts)]), np.concatenate(layouts).astype(np.int64)
    blocks = indices_of(np.zeros_like(lengths), lengths)
    pieces = np.column_stack([files.repeat(lengths), blocks, np.zeros_like(counts), counts])
    return pieces[counts != 0]


def _between(pieces: np.ndarray, begin: int, end: int) -> np.ndarray:
    """What holds the samples from ``begin`` to ``end``."""
    firsts = starts_of(pieces[:, COUNT])
    low, high = np.maximum(firsts, begin), np.minimum(firsts + pieces[:, COUNT], end)
    cut = pieces.copy()
    cut[:, START] += low - firsts
    cut[:, COUNT] = high - low
    return cut[high > low]


class Census:
    """All the blocks of a data set, counted when they are first asked for.

    Attributes:
        of_files: how many samples those files have that have been counted or read.
    """

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._pieces: np.ndarray | None = None
        self.size: int | None = None
        self.of_files: dict[int, int] = {}

    def pieces(self) -> np.ndarray:
        if self._pieces is None:
            layouts = self._shards.counted_layouts()
            self.of_files |= {file: int(layout.sum()) for file, layout in enumerate(layouts)}
            self._pieces = _pieces_of(np.arange(len(layouts)), layouts)
            self.size = int(self._pieces[:, COUNT].sum())
        return self._pieces

    def total(self) -> int:
        self.pieces()
        if not self.size:
            raise no_samples(self._shards)
        return self.size


def no_samples(shards: Shards) -> ValueError:
    others = " or the other files" * (len(shards.paths) > 1)
    return ValueError(f"there are no samples for this reader in {shards.paths[0]}{others}")


@dataclass
class StreamOrder:
    """The attributes are as in ``RecordOrder``, whose epochs are as long as these.

    Attributes:
        by_files: deal out whole files. Their samples need not be counted for that.
        buffer: how many pieces are mixed at a time.
    """

    shards: Shards
    census: Census
    batch_size: int
    shard_id: int
    num_shards: int
    stick_to_shard: bool
    pad_last_batch: bool
    shuffle: bool
    seed: int
    reshard_seed: int | None
    by_files: bool
    buffer: int

    @property
    def splits_blocks(self) -> bool:
        return self.num_shards > 1 and not self.by_files

    def _counted(self) -> RecordOrder:
        return RecordOrder(
            size=self.census.total(),
            batch_size=self.batch_size,
            shard_id=self.shard_id,
            num_shards=self.num_shards,
            stick_to_shard=self.stick_to_shard,
            pad_last_batch=self.pad_last_batch,
            shuffle=False,
            seed=0,
            reshard_seed=None,
        )

    def meta(self) -> ReaderMeta:
        if self.by_files and self.num_shards > 1:
            raise ValueError(
                'with shard_by="files" the shards differ in size, so there is no common epoch; '
                "give the iterator a `size` in place of `reader_name`"
            )
        return self._counted().meta()

    def _dealt(self, count: int, epoch: int) -> np.ndarray:
        """The order of so many things before they are cut into shards."""
        if self.reshard_seed is not None:
            return np.random.default_rng([_COMMON_SEED, self.reshard_seed, epoch]).permutation(
                count
            )
        if self.shuffle:  # Otherwise each rank would see only a few classes.
            return np.random.default_rng(_COMMON_SEED).permutation(count)
        return np.arange(count)

    def _share_of(self, count: int, epoch: int) -> tuple[int, int]:
        shard = (self.shard_id + (0 if self.stick_to_shard else epoch)) % self.num_shards
        return count * shard // self.num_shards, count * (shard + 1) // self.num_shards

    def _key(self, epoch: int) -> list[int] | None:
        if self.shuffle:
            return [self.seed, epoch]
        return None if self.reshard_seed is None else [self.reshard_seed, self.shard_id, epoch]

    def leg(self, epoch: int, number: int) -> Leg:
        key = self._key(epoch)
        if self.splits_blocks:
            pieces, is_last = self.census.pieces(), True
            share = self._share_of(self.census.total(), epoch)
            pieces = _between(pieces[self._dealt(len(pieces), epoch)], *share)
        else:
            count = len(self.shards.paths)
            files = self._dealt(count, epoch)[slice(*self._share_of(count, epoch))]
            if key is not None:
                np.random.default_rng(key).shuffle(files)
            # Legs of equal length, for a short one would be poorly mixed.
            legs = -(-len(files) // (self.shards.files_at_once or count))
            files, is_last = np.array_split(files, legs)[number], number == legs - 1
            pieces = _pieces_of(files, self.shards.layouts(files.tolist()))
        if key is not None:
            key = [*key, number + 1]
            pieces = np.random.default_rng(key).permutation(pieces)
        return Leg(pieces, is_last, self.buffer, key)

    def after(self, mark: Mark, leg: Leg, size: int) -> Mark:
        """The round that follows one of so many samples, and any padding."""
        first, done = mark.first + size, mark.done + size
        if mark.round + 1 < leg.rounds:
            return Mark(first, mark.epoch, mark.leg, mark.round + 1, done)
        if not leg.is_last:
            return Mark(first, mark.epoch, mark.leg + 1, 0, done)
        if not done:
            raise no_samples(self.shards)
        if self.pad_last_batch:
            longest = -(-self.census.total() // self.num_shards) if self.splits_blocks else done
            first += longest + -longest % self.batch_size - done
        return Mark(first, mark.epoch + 1)

    def epoch_with(self, number: int) -> Mark:
        """The start of the epoch that has that sample, if that is known, or else of the first."""
        if self.census.size is None or (self.by_files and self.num_shards > 1):
            return Mark()
        epoch, place = self._counted()._locate(number)
        return Mark(number - place, epoch)
