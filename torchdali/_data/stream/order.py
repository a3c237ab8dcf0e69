"""The order in which a stream gives its samples. Nothing here reads a block.

An epoch has one leg for every few files, so that it can start before all have been looked at.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from torchdali._data.sharding import Layout, Order, ReaderMeta
from torchdali._data.stream.census import Census, no_samples
from torchdali._data.stream.legs import COUNT, Leg, pieces_between
from torchdali._data.stream.shards import Shards
from torchdali._graph.source import NO_HANDOVER

# Fixed, because all the ranks of a job must agree on which pieces make up each shard.
_COMMON_SEED = 0x51EA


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


@dataclass(kw_only=True)
class StreamOrder(Order):
    """Its epochs are as long as those of a ``RecordOrder``.

    Attributes:
        by_files: deal out whole files. Their samples need not be counted for that.
        buffer: how many pieces are mixed at a time.
    """

    shards: Shards
    census: Census
    by_files: bool
    buffer: int

    def __post_init__(self) -> None:
        self.origin = Mark(epoch=self.handover.epoch - len(self.handover.rests))
        self._rests: dict[int, list[Leg]] = {}

    @property
    def needs_census(self) -> bool:
        return self._splits_blocks or bool(self.handover.rests)

    @property
    def _splits_blocks(self) -> bool:
        return self.num_shards > 1 and not self.by_files

    def _layout(self) -> Layout:
        return self.layout_of(self.census.total())

    def meta(self) -> ReaderMeta:
        if self.by_files and self.num_shards > 1:
            raise ValueError(
                'with shard_by="files" the shards differ in size, so there is no common epoch; '
                "give the iterator a `size` in place of `reader_name`"
            )
        return self._layout().meta(self.shard_id)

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
        if epoch < self.handover.epoch:
            if epoch not in self._rests:
                self._rests[epoch] = self._rest(epoch)
            return self._rests[epoch][number]
        key = self._key(epoch)
        if self._splits_blocks:
            pieces, is_last = self.census.pieces(), True
            share = self._share_of(self.census.total(), epoch)
            pieces = pieces_between(pieces[self._dealt(len(pieces), epoch)], *share)
        else:
            count = len(self.shards.paths)
            files = self._dealt(count, epoch)[slice(*self._share_of(count, epoch))]
            if key is not None:
                np.random.default_rng(key).shuffle(files)
            # Legs of equal length, for a short one would be poorly mixed.
            legs = -(-len(files) // (self.shards.files_at_once or count))
            pieces = self.census.pieces(np.array_split(files, legs)[number])
            is_last = number == legs - 1
        if key is not None:
            key = [*key, number + 1]
            pieces = np.random.default_rng(key).permutation(pieces)
        return Leg(pieces, is_last, self.buffer, key)

    def _rest(self, epoch: int) -> list[Leg]:
        """This rank's share of what the ranks of an earlier job have left of their legs."""
        layout, parts = self._layout(), []
        has_share = layout.length(self.shard_id, epoch) > 0
        for span in layout.spans(self.shard_id, self.seed, epoch) * has_share:
            rank = {"num_shards": span.num_shards, "shard_id": span.shard_id, "seed": span.seed}
            earlier = replace(self, **rank, handover=NO_HANDOVER)  # type: ignore[arg-type]
            first, number = 0, 0
            while first < span.stop:
                leg = earlier.leg(span.epoch, number)
                size = int(leg.pieces[:, COUNT].sum())
                if (start := max(span.start - first, 0)) < (stop := min(span.stop - first, size)):
                    parts.append(leg.between(start, stop))
                first, number = first + size, number + 1
        parts = parts or [Leg(np.empty((0, 4), np.int64), True, 1, None)]
        parts[-1].is_last = True
        return parts

    def after(self, mark: Mark, leg: Leg, size: int) -> Mark:
        """The round that follows one of so many samples, and any padding."""
        first, done = mark.first + size, mark.done + size
        if mark.round + 1 < leg.rounds:
            return Mark(first, mark.epoch, mark.leg, mark.round + 1, done)
        if not leg.is_last:
            return Mark(first, mark.epoch, mark.leg + 1, 0, done)
        if self._splits_blocks or mark.epoch < self.handover.epoch:
            padding = self._layout().length(self.shard_id, mark.epoch) - done
        elif done:
            padding = -done % self.batch_size * self.pad_last_batch
        else:
            raise no_samples(self.shards)
        return Mark(first + padding, mark.epoch + 1)

    def epoch_with(self, number: int) -> Mark:
        """The start of the epoch that has that sample, if that is known, or else of the first."""
        if self.census.size is None or (self.by_files and self.num_shards > 1):
            return self.origin
        epoch, place = self._layout().locate(self.shard_id, number)
        return Mark(number - place, epoch)
