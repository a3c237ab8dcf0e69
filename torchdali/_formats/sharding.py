"""The order in which a reader visits the records of a data set."""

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

    Its whole state is ``epoch`` and ``position``.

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
    epoch: int = 0
    position: int = 0

    def __post_init__(self) -> None:
        if self.num_shards > self.size:
            raise ValueError(f"{self.size} samples cannot be split into {self.num_shards} shards")
        self._largest_shard = -(-self.size // self.num_shards)
        self._records = self._epoch_records()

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

    def _epoch_records(self) -> np.ndarray:
        shard = (self.shard_id + (0 if self.stick_to_shard else self.epoch)) % self.num_shards
        begin, end = (self.size * edge // self.num_shards for edge in (shard, shard + 1))
        if self.reshard_seed is not None:
            dealer = np.random.default_rng([_COMMON_SEED, self.reshard_seed, self.epoch])
            records = dealer.permutation(self.size)[begin:end]
        elif self.shuffle and self.num_shards > 1:
            # Otherwise each rank would see only a few classes of a data set stored in order.
            records = np.random.default_rng(_COMMON_SEED).permutation(self.size)[begin:end]
        else:
            records = np.arange(begin, end)
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(records)
        if self.pad_last_batch:
            padded = -(-self._largest_shard // self.batch_size) * self.batch_size
            records = np.pad(records, (0, padded - len(records)), "edge")
        return records

    def take(self, count: int) -> np.ndarray:
        parts = []
        while count:
            if self.position == len(self._records):
                self.epoch, self.position = self.epoch + 1, 0
                self._records = self._epoch_records()
            parts.append(self._records[self.position : self.position + count])
            self.position += len(parts[-1])
            count -= len(parts[-1])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
