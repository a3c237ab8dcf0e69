"""Decides where an iterator's epochs end, as DALI's iterators do.

Readers never rewind. These classes only count what is taken from them.
"""

import copy
from enum import Enum
from typing import Any, ClassVar

from torchdali._data.sharding import ReaderMeta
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
        self._padded = padded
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
    def is_over(self) -> bool:
        return 0 <= self.size <= self.taken

    @property
    def drops_next(self) -> bool:
        """Whether the next batch is to be taken and thrown away."""
        return self._policy == LastBatchPolicy.DROP and self.taken + self._step > self.size

    def advance(self) -> list[int]:
        """Count one step. Returns how many samples to keep of each pipeline that has a part."""
        left, self.taken = self.size - self.taken, self.taken + self._step
        if self._policy != LastBatchPolicy.PARTIAL:
            left = self._step
        shares = (left - first for first in range(0, self._step, self._batch_size))
        return [min(share, self._batch_size) for share in shares if share > 0]

    @property
    def _carries_over(self) -> bool:
        return self._policy == LastBatchPolicy.FILL and not self._padded

    def start_next(self) -> None:
        self.taken = self.taken % self.size if self._carries_over and self.size > 0 else 0

    def advice(self) -> str | None:
        """A warning, if the settings give epochs that the user would not expect."""
        if self._policy == LastBatchPolicy.DROP and self.size < self._step:
            return (
                f"every epoch is empty with {self.size} samples and steps of {self._step}. "
                "To avoid that, use LastBatchPolicy.PARTIAL"
            )
        if self.size < 0 or self._padded or self.size % self._step == 0:
            return None
        return (
            f"epochs will drift: {self.size} samples are not a whole number of steps of "
            f"{self._step}, so each epoch takes samples from the next. To avoid that, give the "
            "reader pad_last_batch=True and the iterator its reader_name"
        )


class ReaderEpochs(SizedEpochs):
    """Epochs of one shard for each pipeline. All ranks take the same number of steps."""

    _counters = (*SizedEpochs._counters, "_turns", "_due", "_read_ahead")

    def __init__(self, readers: list[ReaderMeta], batch_size: int, policy: LastBatchPolicy) -> None:
        meta = readers[0]
        for key in ("epoch_size", "number_of_shards", "pad_last_batch", "stick_to_shard"):
            if len(values := {dict(reader)[key] for reader in readers}) > 1:
                raise ArgumentError(f"the pipelines' readers differ in {key}: {values}")
        total, count = meta["epoch_size"], meta["number_of_shards"]
        self._shard_sizes = [total * (i + 1) // count - total * i // count for i in range(count)]
        self._shards = [reader["shard_id"] for reader in readers]
        self._turns = 0
        self._rotates = not meta["stick_to_shard"]
        # For the FILL policy without padding, by rank: what is due this epoch, and what of that
        # was already read in the last one.
        self._due, self._read_ahead = list(self._shard_sizes), [0] * count
        size = max(self._shard_sizes)
        if policy == LastBatchPolicy.DROP:
            size = total // count
        elif not meta["pad_last_batch"]:
            size = _round_up(size, batch_size)
        super().__init__(size, batch_size, 1, policy, meta["pad_last_batch"])

    def advance(self) -> list[int]:
        taken, self.taken = self.taken, self.taken + self._step
        if self._policy != LastBatchPolicy.PARTIAL:
            return [self._step] * len(self._shards)
        sizes = (self._shard_sizes[(s + self._turns) % len(self._due)] for s in self._shards)
        return [min(max(size - taken, 0), self._step) for size in sizes]

    def start_next(self) -> None:
        self._turns += self._rotates
        if not self._carries_over:
            self.taken = 0
            return
        read = self.taken - min(self._read_ahead)
        pairs = zip(self._read_ahead, self._due, strict=True)
        self._read_ahead = [ahead + read - due for ahead, due in pairs]
        if self._rotates:
            self._rotate_dues()
        pairs = zip(self._read_ahead, self._due, strict=True)
        self.size = _round_up(max(due - ahead for ahead, due in pairs), self._step)
        if self.size <= 0:  # A whole epoch was read ahead; skip it.
            self._read_ahead = [0] * len(self._due)
            self._rotate_dues()
            self.size = _round_up(max(self._due), self._step)
        self.taken = min(self._read_ahead)

    def _rotate_dues(self) -> None:
        self._due = self._due[-1:] + self._due[:-1]

    def advice(self) -> str | None:
        smallest, largest = min(self._shard_sizes), max(self._shard_sizes)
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
        if not self._padded and (smallest != largest or smallest % self._step):
            return (
                f"epochs will drift {setting}: each takes samples from the next. "
                f"To avoid that, set {steady}"
            )
        return None
