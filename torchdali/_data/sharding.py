"""The order in which a reader visits the records of a data set."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from torchdali._graph.source import NO_HANDOVER, Handover, Span

# Fixed, because all the ranks of a job must agree on which records make up each shard.
_COMMON_SEED = 0x7D41


class ReaderMeta(TypedDict):
    epoch_size: int
    epoch_size_padded: int
    number_of_shards: int
    shard_id: int
    pad_last_batch: bool
    stick_to_shard: bool


def cut(spans: Iterable[Span], start: int, stop: int) -> list[Span]:
    """That part of the spans, if they are laid end to end."""
    parts = []
    for span in spans:
        length = span.stop - span.start
        if (first := max(start, 0)) < (end := min(stop, length)):
            parts.append(span._replace(start=span.start + first, stop=span.start + end))
        start, stop = start - length, stop - length
    return parts


@dataclass
class Layout:
    """Where the epochs of every rank begin and end, whatever the order of their samples.

    Each rank gives an endless sequence: its share of each of the handover's rests, and then one
    whole shard after another.
    """

    size: int
    batch_size: int
    num_shards: int
    stick_to_shard: bool
    pad_last_batch: bool
    handover: Handover = NO_HANDOVER

    def __post_init__(self) -> None:
        if self.num_shards > self.size:
            raise ValueError(f"{self.size} samples cannot be split into {self.num_shards} shards")
        self.largest_shard = -(-self.size // self.num_shards)
        rests, whole, _ = self.handover
        self.first_epoch = whole - len(rests)
        self._rest_sizes = [sum(span.stop - span.start for span in rest) for rest in rests]

    def meta(self, shard_id: int) -> ReaderMeta:
        padded = self.largest_shard * self.num_shards if self.pad_last_batch else self.size
        return ReaderMeta(
            epoch_size=self.size,
            epoch_size_padded=padded,
            number_of_shards=self.num_shards,
            shard_id=shard_id,
            pad_last_batch=self.pad_last_batch,
            stick_to_shard=self.stick_to_shard,
        )

    def is_rest(self, epoch: int) -> bool:
        return epoch < self.handover.epoch

    def total(self, epoch: int) -> int:
        return self._rest_sizes[epoch - self.first_epoch] if self.is_rest(epoch) else self.size

    def bounds(self, shard_id: int, epoch: int) -> tuple[int, int]:
        """Of a rank's part of the data set, or of the rest, in that epoch."""
        turns = 0 if self.stick_to_shard or self.is_rest(epoch) else epoch
        part, total = (shard_id + turns) % self.num_shards, self.total(epoch)
        return total * part // self.num_shards, total * (part + 1) // self.num_shards

    def count(self, shard_id: int, epoch: int) -> int:
        """How many samples a rank has in that epoch, without padding."""
        begin, end = self.bounds(shard_id, epoch)
        return end - begin

    def length(self, shard_id: int, epoch: int) -> int:
        """The same with padding. The places after the last sample repeat it."""
        if self.pad_last_batch or (self.handover.pads and self.is_rest(epoch)):
            return -(-self.total(epoch) // (self.num_shards * self.batch_size)) * self.batch_size
        return self.count(shard_id, epoch)

    def locate(self, shard_id: int, number: int) -> tuple[int, int]:
        """The epoch that has the item with that number in a rank's sequence, and its place."""
        whole = self.handover.epoch
        for epoch in range(self.first_epoch, whole):
            if number < (length := self.length(shard_id, epoch)):
                return epoch, number
            number -= length
        if self.pad_last_batch or self.stick_to_shard:
            epochs, place = divmod(number, self.length(shard_id, whole))
            return whole + epochs, place
        rounds, beyond = divmod(number, self.size)
        record = (self.bounds(shard_id, whole)[0] + beyond) % self.size
        shard = ((record + 1) * self.num_shards - 1) // self.size
        epoch = whole + rounds * self.num_shards + (shard - shard_id - whole) % self.num_shards
        return epoch, record - self.bounds(shard_id, epoch)[0]

    def spans(self, shard_id: int, seed: int, epoch: int) -> list[Span]:
        """What a rank reads in that epoch.

        A rest may have fewer samples than there are ranks. A rank that gets none pads with the
        rest's last sample, which is then its only span, although its ``count`` is 0.
        """
        begin, end = self.bounds(shard_id, epoch)
        if not self.is_rest(epoch):
            return [Span(self.num_shards, shard_id, seed, epoch, 0, end - begin)]
        if begin == end:
            begin, end = self.total(epoch) - 1, self.total(epoch)
        return cut(self.handover.rests[epoch - self.first_epoch], begin, end)

    def of_span(self, span: Span) -> "Layout":
        """That of the job that the span is from."""
        return replace(self, num_shards=span.num_shards, handover=NO_HANDOVER)


@dataclass
class Order:
    """What decides one rank's sequence, besides the data set.

    Attributes:
        shuffle: permute each shard anew whenever it is read.
        reshard_seed: if set, deal all records out to the shards anew for every epoch.
    """

    batch_size: int
    shard_id: int
    num_shards: int
    stick_to_shard: bool
    pad_last_batch: bool
    shuffle: bool
    seed: int
    reshard_seed: int | None
    handover: Handover = NO_HANDOVER

    def layout_of(self, size: int) -> Layout:
        shards = self.num_shards, self.stick_to_shard, self.pad_last_batch
        return Layout(size, self.batch_size, *shards, self.handover)


@dataclass(kw_only=True)
class RecordOrder(Order):
    """One rank's sequence as record numbers."""

    size: int

    def __post_init__(self) -> None:
        self.layout = self.layout_of(self.size)
        self._recent: dict[int, np.ndarray] = {}

    def meta(self) -> ReaderMeta:
        return self.layout.meta(self.shard_id)

    def _shard_in(self, epoch: int) -> np.ndarray:
        """Any thread may ask. The newest epoch is kept, and one that a stand-in was needed for."""
        recent = self._recent
        if (records := recent.get(epoch)) is None:
            records = self._deal(epoch)
            self._recent = dict(sorted(recent.items())[-1:]) | {epoch: records}
        return records

    def _deal(self, epoch: int) -> np.ndarray:
        @functools.lru_cache(1)  # The spans of a rest share it.
        def permutation(*seed: int) -> np.ndarray:
            return np.random.default_rng(seed).permutation(self.size)

        parts = []
        for span in self.layout.spans(self.shard_id, self.seed, epoch):
            begin, end = self.layout.of_span(span).bounds(span.shard_id, span.epoch)
            if self.reshard_seed is not None:
                records = permutation(_COMMON_SEED, self.reshard_seed, span.epoch)[begin:end].copy()
            elif self.shuffle and span.num_shards > 1:
                # Otherwise each rank would see only a few classes of a data set stored in order.
                records = permutation(_COMMON_SEED)[begin:end].copy()
            else:
                records = np.arange(begin, end)
            if self.shuffle:
                np.random.default_rng([span.seed, span.epoch]).shuffle(records)
            parts.append(records[span.start : span.stop])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def take(self, first: int, count: int) -> np.ndarray:
        """``count`` items of the sequence, from the one numbered ``first`` on."""
        parts, end = [], first + count
        while first < end:
            epoch, place = self.layout.locate(self.shard_id, first)
            length = self.layout.length(self.shard_id, epoch)
            places = np.arange(place, min(place + end - first, length))
            parts.append(self._shard_in(epoch).take(places, mode="clip"))
            first += len(places)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @property
    def spares(self) -> int:
        return self.layout.largest_shard - 1

    def stand_in(self, number: int, attempt: int) -> int:
        """Another record of the same shard. Further attempts visit all of it."""
        epoch, place = self.layout.locate(self.shard_id, number)
        # A share of a rest may be too small to have a good sample.
        records = self._shard_in(max(epoch, self.handover.epoch))
        return int(records[spare_place(min(place, len(records) - 1), attempt, len(records))])


def spare_place(place: int, attempt: int, count: int) -> int:
    """Another of so many places. Further attempts visit all of them."""
    # Long strides get out of a damaged folder or archive at once.
    stride = count * 5 // 13 + 1
    while math.gcd(stride, count) > 1:
        stride += 1
    return (place + attempt * stride) % count
