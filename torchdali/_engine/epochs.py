"""Decides where an iterator's epochs end, as DALI's iterators do.

Readers never rewind. These classes only count what is taken from them.
"""

import copy
from enum import Enum
from typing import Any, ClassVar

from torchdali._data.sharding import Layout, ReaderMeta
from torchdali._graph.source import Handover
from torchdali._runtime.errors import ArgumentError


class LastBatchPolicy(Enum):
    """What to do when an epoch does not end on a whole batch."""

    FILL = 0
    """Return a whole batch, completed with padding or with samples of the next epoch."""
    DROP = 1
    """Leave it out."""
    PARTIAL = 2
    """Return only the samples that belong to the epoch."""


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


class SizedEpochs:
    """Epochs of a given number of samples over all pipelines, or without end if it is negative.

    Attributes:
        has_started: a step of this epoch has been asked for.
    """

    # What changes while it runs, as checkpoints name it.
    _counters: ClassVar[tuple[str, ...]] = ("size", "taken", "has_started")

    def __init__(
        self, size: int, batch_size: int, pipelines: int, policy: LastBatchPolicy, padded: bool
    ) -> None:
        self.size, self.taken, self.has_started = size, 0, False
        self._batch_size, self._step = batch_size, batch_size * pipelines
        self._policy = policy if size > 0 else LastBatchPolicy.FILL
        self.padded = padded
        self._kind = f"size={size}, {pipelines} pipeline(s), {self._policy.name}, padded={padded}"

    def state(self) -> dict[str, Any]:
        counters = {name.lstrip("_"): copy.copy(getattr(self, name)) for name in self._counters}
        return {"kind": self._kind, **counters}

    def require_fitting(self, state: dict[str, Any]) -> None:
        if state.get("kind") != self._kind:
            raise ArgumentError(
                f"the checkpoint is from another iterator: it had {state.get('kind')}, but this "
                f"one has {self._kind}"
            )
        if any(type(state.get(name)) is not type(own) for name, own in self.state().items()):
            raise ArgumentError("the checkpoint is damaged: its 'iterator' is invalid")

    def restore(self, state: dict[str, Any]) -> None:
        self.require_fitting(state)
        for name in self._counters:
            setattr(self, name, copy.copy(state[name.lstrip("_")]))

    def __len__(self) -> int:
        if self.size < 0:
            raise TypeError("the iterator has no length without `reader_name` or `size`")
        whole, rest = divmod(self.size, self._step)
        return whole + (rest > 0 and self._policy != LastBatchPolicy.DROP)

    @property
    def steps_left(self) -> int:
        return max(len(self) - self.taken // self._step, 0)

    @property
    def is_over(self) -> bool:
        return 0 <= self.size <= self.taken

    @property
    def ends_next(self) -> bool:
        return 0 <= self.size <= self.taken + self._step

    @property
    def drops_next(self) -> bool:
        """Whether the next batch is to be taken and thrown away."""
        return self._policy == LastBatchPolicy.DROP and self.taken + self._step > self.size

    def advance(self) -> None:
        self.taken += self._step

    def kept(self) -> list[int]:
        """Of the last step, how many samples to keep of each pipeline that has a part."""
        left = self.size - self.taken + self._step
        if self._policy != LastBatchPolicy.PARTIAL:
            left = self._step
        shares = (left - first for first in range(0, self._step, self._batch_size))
        return [min(share, self._batch_size) for share in shares if share > 0]

    @property
    def carries_over(self) -> bool:
        return self._policy == LastBatchPolicy.FILL and not self.padded

    def start_next(self) -> None:
        self.taken = self.taken % self.size if self.carries_over and self.size > 0 else 0

    def advice(self) -> str | None:
        """A warning, if the settings give epochs that the user would not expect."""
        if self._policy == LastBatchPolicy.DROP and self.size < self._step:
            return (
                f"every epoch is empty with {self.size} samples and steps of {self._step}. "
                "To avoid that, use LastBatchPolicy.PARTIAL"
            )
        if self.size < 0 or self.padded or self.size % self._step == 0:
            return None
        return (
            f"epochs will drift: {self.size} samples are not a whole number of steps of "
            f"{self._step}, so each epoch takes samples from the next. To avoid that, give the "
            "reader pad_last_batch=True and the iterator its reader_name"
        )


class ReaderEpochs(SizedEpochs):
    """Epochs of one shard for each pipeline. All ranks take the same number of steps."""

    _counters = (*SizedEpochs._counters, "_turns", "due", "read_ahead")

    def __init__(self, readers: list[ReaderMeta], batch_size: int, policy: LastBatchPolicy) -> None:
        meta = readers[0]
        for key in ("epoch_size", "number_of_shards", "pad_last_batch", "stick_to_shard"):
            if len(values := {dict(reader)[key] for reader in readers}) > 1:
                raise ArgumentError(f"the pipelines' readers differ in {key}: {values}")
        total, count = meta["epoch_size"], meta["number_of_shards"]
        self.shard_sizes = [total * (i + 1) // count - total * i // count for i in range(count)]
        self._shards = [reader["shard_id"] for reader in readers]
        self._turns = 0
        self.total, self.shard_count, self.sticks = total, count, meta["stick_to_shard"]
        # For the FILL policy without padding, by rank: what is due this epoch, and what of that
        # was already read in the last one.
        self.due, self.read_ahead = list(self.shard_sizes), [0] * count
        size = max(self.shard_sizes)
        if policy == LastBatchPolicy.DROP:
            size = total // count
        elif not meta["pad_last_batch"]:
            size = _round_up(size, batch_size)
        super().__init__(size, batch_size, 1, policy, meta["pad_last_batch"])
        self._whole_size = size
        # How many of an epoch's samples are taken only to be dropped, though they fill a batch.
        self._surplus = 0

    def drop_uneven_batch(self) -> None:
        """If only the larger shards begin another batch, let all ranks drop that batch."""
        if self._whole_size % self._step == 0:
            self._surplus = max(self.shard_sizes) - min(self.shard_sizes)
            self.size = self._whole_size = max(self.shard_sizes)

    def __len__(self) -> int:
        return (self.size - self._surplus) // self._step if self._surplus else super().__len__()

    @property
    def drops_next(self) -> bool:
        return super().drops_next or (self._surplus > 0 and self.ends_next)

    def unread(self) -> list[int]:
        """For every rank of the job, how many samples of this epoch the user has not had."""
        sizes = self.shard_sizes * 2
        turn = self._turns % self.shard_count
        return [max(size - self.taken, 0) for size in sizes[turn : turn + self.shard_count]]

    @property
    def current_shards(self) -> list[int]:
        """The one that each pipeline reads in this epoch."""
        return [(first + self._turns) % self.shard_count for first in self._shards]

    @current_shards.setter
    def current_shards(self, shards: list[int]) -> None:
        self._turns = (shards[0] - self._shards[0]) % self.shard_count
        self._shards = [shard - self._turns for shard in shards]

    def kept(self) -> list[int]:
        if self._policy != LastBatchPolicy.PARTIAL:
            return [self._step] * len(self._shards)
        return self.unpadded()

    def unpadded(self) -> list[int]:
        """Of the last step, how many of each pipeline's samples lie within its shard."""
        before = self.taken - self._step
        return [min(max(self.shard_sizes[s] - before, 0), self._step) for s in self.current_shards]

    def start_next(self) -> None:
        self._turns += not self.sticks
        if not self.carries_over:
            self.taken = 0
            return
        read = self.taken - min(self.read_ahead)
        pairs = zip(self.read_ahead, self.due, strict=True)
        self.read_ahead = [ahead + read - due for ahead, due in pairs]
        if not self.sticks:
            self._rotate_dues()
        pairs = zip(self.read_ahead, self.due, strict=True)
        self.size = _round_up(max(due - ahead for ahead, due in pairs), self._step)
        if self.size <= 0:  # A whole epoch was read ahead; skip it.
            self.read_ahead = [0] * len(self.due)
            self._rotate_dues()
            self.size = _round_up(max(self.due), self._step)
        self.taken = min(self.read_ahead)

    def _rotate_dues(self) -> None:
        self.due = self.due[-1:] + self.due[:-1]

    def advice(self) -> str | None:
        smallest, largest = min(self.shard_sizes), max(self.shard_sizes)
        shards = f"{smallest}" if smallest == largest else f"{smallest} or {largest}"
        setting = f"with shards of {shards} samples and batches of {self._step}"
        steady = "pad_last_batch=True on the reader"
        # Only then do the larger shards need one more batch than the smaller ones.
        uneven = smallest != largest and smallest % self._step == 0
        if uneven and self._policy != LastBatchPolicy.FILL:
            advice = f"{setting}. To avoid that, use LastBatchPolicy.FILL and {steady}"
            if self._policy == LastBatchPolicy.DROP:
                return f"epochs will drift {advice}"
            return (
                f"some epochs end with an empty batch {advice}, or to count every sample once, "
                "another batch size"
            )
        if self._policy == LastBatchPolicy.DROP and smallest < self._step:
            return f"every epoch is empty {setting}. To avoid that, use LastBatchPolicy.PARTIAL"
        if not self.padded and (smallest != largest or smallest % self._step):
            return (
                f"epochs will drift {setting}: each takes samples from the next. "
                f"To avoid that, set {steady}"
            )
        return None


class ReshardedEpochs(ReaderEpochs):
    """Those of a reader that has taken over from a job with another number of shards.

    The rest of an epoch counts as the end of a whole one, as it does after any other restart.
    ``_turns`` is the number of the reader's epoch. A rank has read ``read_ahead + taken`` of the
    ``due`` samples that it has in it.
    """

    def __init__(
        self,
        readers: list[ReaderMeta],
        batch_size: int,
        policy: LastBatchPolicy,
        handover: Handover,
    ) -> None:
        super().__init__(readers, batch_size, policy)
        shards = self.shard_count, self.sticks, self.padded
        self._layout = Layout(self.total, batch_size, *shards, handover)
        self._turns, self._whole_steps = self._layout.first_epoch, super().__len__()
        if handover.rests and not handover.rests[0]:  # It has ended, but the next has not begun.
            self.due, self.taken, self.has_started = [0] * self.shard_count, self.size, True
            self.read_ahead = [-self.taken] * self.shard_count
        else:
            self._begin([0] * self.shard_count)

    def _begin(self, read: list[int]) -> None:
        layout, step = self._layout, self._step
        self.due = [layout.count(rank, self._turns) for rank in range(self.shard_count)]
        most = max(due - ahead for due, ahead in zip(self.due, read, strict=True))
        self.size, self.taken = self._whole_size, 0
        if most > 0 and layout.is_rest(self._turns):
            drops = self._policy == LastBatchPolicy.DROP
            steps = min(self.due) // step if drops else -(-most // step)
            self.taken = max(self._whole_steps - steps, 0) * step
            self.size = self.taken + _round_up(most, step)
        elif self.carries_over:
            self.size = _round_up(most, step)
        self.read_ahead = [ahead - self.taken for ahead in read]
        if most <= 0:  # All of it was read ahead.
            self.start_next()

    def __len__(self) -> int:
        is_cut = self._layout.is_rest(self._turns) and self._policy == LastBatchPolicy.DROP
        return self._whole_steps if is_cut else super().__len__()

    @property
    def drops_next(self) -> bool:
        if self._policy == LastBatchPolicy.DROP and self._layout.is_rest(self._turns):
            return self.read_ahead[0] + self.taken + self._step > min(self.due)
        return super().drops_next

    def start_next(self) -> None:
        pairs = zip(self.read_ahead, self.due, strict=True)
        beyond = [ahead + self.taken - due for ahead, due in pairs]
        self._turns += 1
        self._begin(beyond if self.carries_over else [0] * self.shard_count)

    def drop_uneven_batch(self) -> None:
        size = self.size
        super().drop_uneven_batch()
        if self._layout.is_rest(self._turns):
            self.size = size

    @property
    def current_shards(self) -> list[int]:
        turns = 0 if self.sticks else self._turns
        return [(first + turns) % self.shard_count for first in self._shards]

    @current_shards.setter
    def current_shards(self, shards: list[int]) -> None:
        raise RuntimeError(
            "an iterator that moves on to the next shards by itself cannot resume with another "
            "`num_shards`; let its `reset` call that of its base class"
        )

    def _unread_at(self, taken: int, rank: int) -> int:
        due, read = self.due[rank], self.read_ahead[rank] + taken
        # A rank that would end with an empty batch keeps its last sample for that batch, which
        # holds copies of it.
        if 0 < read == due < self._layout.length(rank, self._turns):
            is_cut = self._policy == LastBatchPolicy.PARTIAL and self._step > 1
            return int(is_cut and self._layout.is_rest(self._turns))
        return max(due - read, 0)

    def unread(self) -> list[int]:
        return [self._unread_at(self.taken, rank) for rank in range(self.shard_count)]

    def unpadded(self) -> list[int]:
        before, now = self.taken - self._step, self.taken
        return [self._unread_at(before, rank) - self._unread_at(now, rank) for rank in self._shards]


def reader_epochs(
    readers: list[ReaderMeta], batch_size: int, policy: LastBatchPolicy, handover: Handover | None
) -> ReaderEpochs:
    if handover is None:
        return ReaderEpochs(readers, batch_size, policy)
    return ReshardedEpochs(readers, batch_size, policy, handover)
