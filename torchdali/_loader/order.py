"""The order of one epoch: torch's own, and the same again after a restart."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from torchdali._loader.randomness import Randomness, Snapshot


def rank() -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else 0


def _epoch_of(sampler: Any) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return epoch if isinstance(epoch, int) else None


def _fingerprint(indices: Any) -> int | None:
    try:
        numbers = [int(i) for i in (indices if isinstance(indices, Iterable) else [indices])]
    except (TypeError, ValueError):
        return None
    return zlib.crc32(repr(numbers).encode())


class Order:
    """Gives what an iterable gives, and keeps track of how much of that the user has had.

    To resume, it replays the iterable from the random state that the epoch began with.

    Args:
        source: batches of indices, or for an ``IterableDataset`` its batches.
        saved: from ``state``.

    Attributes:
        skipped: how many indices came before the first batch that it gives.
        is_over: the user has seen the epoch end.
    """

    def __init__(
        self, source: Any, randomness: Randomness, saved: dict[str, Any] | None, indexed: bool
    ) -> None:
        self.source, self._randomness, self._saved = source, randomness, saved
        self._indexed = indexed
        self._start: Snapshot = saved["start"] if saved else randomness.snapshot()
        self._first_draw: Snapshot | None = saved["first_draw"] if saved else None
        self._epochs = saved["sampler_epochs"] if saved else [*map(_epoch_of, randomness.samplers)]
        self.delivered: int = saved["batches"] if saved else 0
        self.skipped, self.is_over = 0, False
        self._last: Any = None
        self._given: deque[Any] = deque()
        self._iterator: Iterator[Any] = iter(())
        self._has_drawn = False

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Make the iterator in here."""
        if self._saved is None:
            yield
            return
        with self._randomness.replaying(self._start):
            for sampler, epoch in zip(self._randomness.samplers, self._epochs, strict=False):
                if hasattr(sampler, "set_epoch") and epoch not in (None, _epoch_of(sampler)):
                    sampler.set_epoch(epoch)
            yield
            self._draw_first()

    def __iter__(self) -> Iterator[Any]:
        self._iterator = iter(self.source)
        return self

    def __len__(self) -> int:
        return len(self.source)

    def __next__(self) -> Any:
        self._draw_first()
        batch = next(self._iterator)
        if self._indexed:
            self._given.append(batch)
        return batch

    def _draw_first(self) -> None:
        """Most samplers are generators, and shuffle only when their first batch is taken."""
        if self._has_drawn:
            return
        self._has_drawn, saved = True, self._first_draw
        with self._randomness.replaying(saved) if saved else nullcontext():
            self._first_draw = saved or self._randomness.snapshot()
            if self._saved is None:
                return
            count = 0
            for batch in itertools.islice(self._iterator, self.delivered):
                count, self._last = count + 1, batch
                self.skipped += len(batch) if self._indexed and isinstance(batch, Sized) else 1
            self._iterator = itertools.chain([*itertools.islice(self._iterator, 1)], self._iterator)
        # Lightning gives every rank the state of the first.
        comparable = self._indexed and self._saved["rank"] == rank()
        differs = comparable and _fingerprint(self._last) != self._saved["last_batch"]
        if differs or count < self.delivered:
            raise RuntimeError(
                "the epoch cannot be resumed, because the sampler does not repeat its order; give "
                "it a `generator`, or `state_dict` and `load_state_dict` methods"
            )

    @property
    def unused_state(self) -> dict[str, Any] | None:
        """The state that it resumed from, if the user has not asked for a batch since."""
        unused = self._saved and 0 < self._saved["batches"] == self.delivered and not self.is_over
        return self._saved if unused else None

    def entropy(self) -> int:
        """A seed for this epoch that costs no draw, which would change the order."""
        return zlib.crc32((self._start.get("generator") or self._start["torch"]).encode())

    def deliver(self) -> None:
        """Count one more batch as the user's, even if it fails."""
        self.delivered += 1
        self._last = self._given.popleft() if self._given else None

    def state(self, has_begun: bool = True) -> dict[str, Any]:
        return {
            "batches": self.delivered,
            "start": self._start,
            "first_draw": (self._first_draw or self._randomness.snapshot()) if has_begun else None,
            "sampler_epochs": self._epochs if has_begun else [],
            "rank": rank(),
            "last_batch": _fingerprint(self._last),
        }
