"""The order of one epoch: torch's own, and the same again after a restart."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from typing import Any

from torchdali._engine.saving.states import rank
from torchdali._torch.loader.state.identity import checksum_of_batch
from torchdali._torch.loader.state.randomness import (
    Randomness,
    Snapshot,
    global_snapshot,
    restore_globals,
)
from torchdali._torch.loader.state.reserve import Reserve
from torchdali._torch.loader.state.resharding import Rest
from torchdali._torch.loader.state.samplers import fingerprint_of_indices
from torchdali._torch.loader.state.streams import StreamStates

# A sampler may have no end.
_MOST_BATCHES_SEARCHED = 10_000


def _epoch_of(sampler: Any) -> int | None:
    epoch = getattr(sampler, "epoch", None)
    return epoch if isinstance(epoch, int) else None


class Order:
    """Gives what an iterable gives, and keeps track of how much of that the user has had.

    To resume, it replays the iterable from the random state that the epoch began with.

    Args:
        source: batches of indices, or for an ``IterableDataset`` its batches.
        saved: from ``state``.

    Attributes:
        skipped: how many indices came before the first batch that it gives.
        is_over: the user has seen the epoch end.
        loss: why the epoch cannot go on, if it cannot.
        worker_draws: of the processes that make the samples, if any.
        reserve: set if bad samples are replaced.
        streams: set for an ``IterableDataset``. If they resume, nothing is replayed.
    """

    def __init__(
        self, source: Any, randomness: Randomness, saved: dict[str, Any] | None, indexed: bool
    ) -> None:
        self.source, self._randomness, self._saved = source, randomness, saved
        self._indexed, self._rest = indexed, source if isinstance(source, Rest) else None
        self._start: Snapshot = saved["start"] if saved else randomness.snapshot()
        self._first_draw: Snapshot | None = saved["first_draw"] if saved else None
        self._epochs = saved["sampler_epochs"] if saved else [*map(_epoch_of, randomness.samplers)]
        self.delivered: int = saved["batches"] if saved else 0
        self.skipped, self.is_over = 0, False
        self._last: Any = None
        self._first_batch: int | None = None
        self._given: deque[Any] = deque()
        self._iterator: Iterator[Any] = iter(())
        self._has_drawn = False
        self._iterated: Snapshot | None = None
        self._peeked: deque[Any] = deque()
        self.loss: str | None = None
        self.worker_draws: list[Snapshot] = []
        self.reserve: Reserve | None = None
        self.streams: StreamStates | None = None
        self._is_first = True

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Make the iterator in here."""
        if self._saved is None:
            yield
            return
        before = global_snapshot()
        with self._randomness.replaying(self._start):
            for sampler, epoch in zip(self._randomness.samplers, self._epochs, strict=False):
                if hasattr(sampler, "set_epoch") and epoch not in (None, _epoch_of(sampler)):
                    sampler.set_epoch(epoch)
            yield
            self._draw_first()
        if first := self._saved["first_draw"]:  # A generator that stood before that draw makes it.
            after = global_snapshot()
            due = (name for name in after if first[name] in (before[name], after[name]))
            restore_globals({name: self._drawn[name] for name in due})

    def __iter__(self) -> Iterator[Any]:
        # Some samplers shuffle here, and how often torch comes here depends on the workers.
        saved = self._saved["iterated"] if self._saved else None
        with self._randomness.replaying(saved) if saved else nullcontext():
            before = self._randomness.snapshot()
            self._iterator = iter(self.source)
            # As text, since a sampler's own state may hold tensors.
            self._iterated = before if repr(before) != repr(self._randomness.snapshot()) else None
        return self

    def __next__(self) -> Any:
        self._draw_first()
        if self._peeked and isinstance(self._peeked[0], Exception):
            raise self._peeked.popleft()
        batch = self._peeked.popleft() if self._peeked else self._pull()
        if self._indexed:
            self._given.append(batch)
        return batch

    def _pull(self) -> Any:
        try:
            batch = next(self._iterator)
        except KeyboardInterrupt:
            # That ends a generator, which would pass for the end of the epoch.
            self.loss = "the epoch was interrupted while it drew a batch"
            raise
        if not self._indexed and self._is_first:
            self._first_batch, self._is_first = checksum_of_batch(batch), False
        if self._indexed and (type(batch) is list or isinstance(batch, Iterator)):
            batch = list(batch)  # A sampler may use its list again.
        if self.reserve is not None:
            self.reserve.note(batch)
        return batch

    def _peek(self) -> bool:
        try:
            self._peeked.append(self._pull())
        except StopIteration:
            return False
        except Exception as error:  # It is raised in its turn.
            self._peeked.append(error)
        return True

    def spares(self, size: int, taken: Iterable[Any] = ()) -> Iterator[list[Any]]:
        """Replacements for the batch that is due. Only this makes it look ahead of its reader."""
        assert self.reserve is not None
        for _ in range(_MOST_BATCHES_SEARCHED):
            if self.reserve.is_full or not self._peek():
                break

        def later() -> Iterator[Any]:
            yield from [*taken, *itertools.islice(self._given, 1, None)]
            for at in itertools.count():
                if at == len(self._peeked) and not self._peek():
                    return
                if not isinstance(self._peeked[at], Exception):
                    yield self._peeked[at]

        batches = itertools.islice(later(), _MOST_BATCHES_SEARCHED)
        return self.reserve.groups(self.delivered, size, batches)

    def take_back(self, kept: int) -> None:
        """The reader was interrupted, and holds only that many batches."""
        while len(self._given) > kept:
            self._peeked.appendleft(self._given.pop())

    def close(self) -> None:
        """Keep only what ``state`` needs."""
        self.source, self._iterator, self.reserve = (), iter(()), None
        self._peeked.clear()

    def _draw_first(self) -> None:
        """Most samplers are generators, and shuffle only when their first batch is taken."""
        if self._has_drawn:
            return
        self._has_drawn, saved = True, self._first_draw
        with self._randomness.replaying(saved) if saved else nullcontext():
            self._first_draw = saved or self._randomness.snapshot()
            if self._saved is None:
                return
            count = self._saved["rest"]["batches"] if self._rest is not None else 0
            if self.delivered and self.streams is not None and self.streams.is_resumed:
                count, self._is_first = self.delivered, False
                self._first_batch = self._saved["first_batch"]
            while count < self.delivered and self._peek():
                if isinstance(batch := self._peeked.pop(), Exception) and self._indexed:
                    raise batch
                if self.streams is not None:
                    self.streams.deliver()
                count, self._last = count + 1, batch if self._indexed else None
                self.skipped += len(batch) if self._indexed and isinstance(batch, Sized) else 1
            if not self.delivered:
                self._peek()
            self._drawn = global_snapshot()
        # Lightning gives every rank the state of the first.
        comparable = self._saved["rank"] == rank() and self.delivered > 0
        if comparable and self._saved["first_batch"] not in (None, self._first_batch):
            raise RuntimeError(
                "the epoch cannot be resumed, because the IterableDataset does not repeat its "
                "order; shuffle it with a seed, or with torch's, NumPy's or Python's generator"
            )
        differs = comparable and fingerprint_of_indices(self._last) != self._saved["last_batch"]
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
        if self.streams is not None:
            self.streams.deliver()
        self._last = self._given.popleft() if self._given else None

    def state(self, has_begun: bool = True) -> dict[str, Any]:
        return {
            "batches": self.delivered,
            "start": self._start,
            "first_draw": (self._first_draw or self._randomness.snapshot()) if has_begun else None,
            "iterated": self._iterated,
            "sampler_epochs": self._epochs if has_begun else [],
            "worker_draws": self.worker_draws,
            "rank": rank(),
            "last_batch": fingerprint_of_indices(self._last),
            "first_batch": self._first_batch,
            "rest": None if self._rest is None else self._rest.state(self.delivered),
        }
