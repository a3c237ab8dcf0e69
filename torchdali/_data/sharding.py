"""The order in which a reader visits the records of a data set."""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

# Fixed, because all the ranks of a job must agree on which records make up each shard.
_COMMON_SEED = 0x7D41


class ReaderMeta(TypedDict):
    epoch_size: int
    epoch_size_padded: int
    number_of_shards: int
    shard_id: int
    pad_last_batch: bool
    stick_to_shard: bool


@dataclass
class RecordOrder:
    """An endless sequence of record numbers, one shard after another.

    Attributes:
        shuffle: permute each shard anew whenever it is read.
        reshard_seed: if set, deal all records out to the shards anew for every epoch.
    """

    size: int
    batch_size: int
    shard_id: int
    num_shards: int
    stick_to_shard: bool
    pad_last_batch: bool
    shuffle: bool
    seed: int
    reshard_seed: int | None

    def __post_init__(self) -> None:
        if self.num_shards > self.size:
            raise ValueError(f"{self.size} samples cannot be split into {self.num_shards} shards")
        self._largest_shard = -(-self.size // self.num_shards)
        self._padded = -(-self._largest_shard // self.batch_size) * self.batch_size
        self._recent: dict[int, np.ndarray] = {}

    def meta(self) -> ReaderMeta:
        padded = self._largest_shard * self.num_shards if self.pad_last_batch else self.size
        return ReaderMeta(
            epoch_size=self.size,
            epoch_size_padded=padded,
            number_of_shards=self.num_shards,
            shard_id=self.shard_id,
            pad_last_batch=self.pad_last_batch,
            stick_to_shard=self.stick_to_shard,
        )

    def _start_of(self, shard: int) -> int:
        return self.size * shard // self.num_shards

    def _locate(self, number: int) -> tuple[int, int]:
        """The epoch that has the item with that number in the sequence, and its place there."""
        own_start = self._start_of(self.shard_id)
        if self.pad_last_batch:
            return divmod(number, self._padded)
        if self.stick_to_shard:
            return divmod(number, self._start_of(self.shard_id + 1) - own_start)
        rounds, rest = divmod(number, self.size)
        record = (own_start + rest) % self.size
        shard = ((record + 1) * self.num_shards - 1) // self.size
        epoch = rounds * self.num_shards + (shard - self.shard_id) % self.num_shards
        return epoch, record - self._start_of(shard)

    def _shard_in(self, epoch: int) -> np.ndarray:
        """Any thread may ask. The newest epoch is kept, and one that a stand-in was needed for."""
        recent = self._recent
        if (records := recent.get(epoch)) is None:
            records = self._deal(epoch)
            self._recent = dict(sorted(recent.items())[-1:]) | {epoch: records}
        return records

    def _deal(self, epoch: int) -> np.ndarray:
        shard = (self.shard_id + (0 if self.stick_to_shard else epoch)) % self.num_shards
        begin, end = self._start_of(shard), self._start_of(shard + 1)
        if self.reshard_seed is not None:
            dealer = np.random.default_rng([_COMMON_SEED, self.reshard_seed, epoch])
            records = dealer.permutation(self.size)[begin:end]
        elif self.shuffle and self.num_shards > 1:
            # Otherwise each rank would see only a few classes of a data set stored in order.
            records = np.random.default_rng(_COMMON_SEED).permutation(self.size)[begin:end]
        else:
            records = np.arange(begin, end)
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(records)
        return records

    def take(self, first: int, count: int) -> np.ndarray:
        """``count`` items of the sequence, from the one numbered ``first`` on."""
        parts, end = [], first + count
        while first < end:
            epoch, place = self._locate(first)
            records = self._shard_in(epoch)
            length = self._padded if self.pad_last_batch else len(records)
            places = np.arange(place, min(place + end - first, length))
            parts.append(records.take(places, mode="clip"))
            first += len(places)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def spares(self) -> int:
        return self._largest_shard - 1

    def stand_in(self, number: int, attempt: int) -> int:
        """Another record of the same shard. Further attempts visit all of it."""
        epoch, place = self._locate(number)
        records = self._shard_in(epoch)
        # Long strides get out of a damaged folder or archive at once.
        stride = len(records) * 5 // 13 + 1
        while math.gcd(stride, len(records)) > 1:
            stride += 1
        return int(records[(min(place, len(records) - 1) + attempt * stride) % len(records)])
