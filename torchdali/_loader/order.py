"""The order of one epoch: torch's own, and the same again after a restart."""

import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from torchdali._core.workspace import CPU
from torchdali._loader.randomness import Randomness, Snapshot


def rank() -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if distributed else 0


def draw_seed(generator: torch.Generator | None) -> int:
    """The draw that torch's iterators and samplers make to seed themselves."""
    return int(torch.empty((), dtype=torch.int64, device=CPU).random_(generator=generator))


def follows_the_loop(batches: Any) -> bool:
    """Whether a user's code chooses the indices, which may then depend on the steps before."""
    source = batches.sampler if type(batches) is BatchSampler else batches
    if isinstance(source, list | tuple | range | np.ndarray | torch.Tensor):
        return False
    module = getattr(getattr(type(source), "__iter__", None), "__module__", "")
    return not module.startswith(("torch.", "lightning.", "lightning_fabric."))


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
        self._epochs = saved["sampler_epochs"] if saved else self._sampler_epochs()
        self.delivered: int = saved["batches"] if saved else 0
        self.skipped, self.is_over = 0, False
        self._last: Any = None
        self._given: deque[Any] = deque()
        self._iterator: Iterator[Any] = iter(())
        self._has_drawn = False

    def _sampler_epochs(self) -> list[int | None]:
        epochs = (getattr(sampler, "epoch", None) for sampler in self._randomness.samplers)
        return [epoch if isinstance(epoch, int) else None for epoch in epochs]

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Make the iterator in here."""
        if self._saved is None:
            yield
            return
        with self._randomness.replaying(self._start):
            for sampler, epoch in zip(self._randomness.samplers, self._epochs, strict=False):
                if epoch not in (None, getattr(sampler, "epoch", None)) and hasattr(
                    sampler, "set_epoch"
                ):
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
                self.skipped += (
                    len(self._last) if self._indexed and hasattr(self._last, "__len__") else 1
                )
            self._iterator = itertools.chain([*itertools.islice(self._iterator, 1)], self._iterator)
        # Lightning gives every rank the state of the first.
        comparable = self._indexed and self._saved["rank"] == rank()
        if count < self.delivered or (
            comparable and _fingerprint(self._last) != self._saved["last_batch"]
        ):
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


class ArrayBatches:
    """The batches of one of torch's own samplers, as slices of one array, which is much faster.

    ``RandomSampler`` makes one more draw when it runs out. Reading far ahead must not cause that
    in an epoch that the user leaves early, or the order of the next would not be torch's.
    """

    def __init__(self, batches: Any) -> None:
        self._sampler, self._size, self._drops = (
            batches.sampler,
            batches.batch_size,
            batches.drop_last,
        )
        self._owed_draw: torch.Generator | None = None

    @staticmethod
    def suits(batches: Any) -> bool:
        sampler: Any = batches.sampler if type(batches) is BatchSampler else None
        if type(sampler) is RandomSampler:
            return not sampler.replacement and len(sampler) == len(sampler.data_source)
        return type(sampler) in (SequentialSampler, DistributedSampler)

    def _indices(self) -> np.ndarray:
        sampler = self._sampler
        if not isinstance(sampler, RandomSampler):
            return np.fromiter(sampler, np.int64, len(sampler))
        self._owed_draw = sampler.generator
        generator = sampler.generator or torch.Generator().manual_seed(draw_seed(None))
        return torch.randperm(len(sampler), generator=generator, device=CPU).numpy()

    def __iter__(self) -> Iterator[np.ndarray]:
        indices = self._indices()
        end = len(indices) - (len(indices) % self._size if self._drops else 0)
        for start in range(0, end, self._size):
            yield indices[start : start + self._size]

    def catch_up(self, requested: int) -> None:
        """Leave a user's generator as torch's loader would after asking for that many batches."""
        if self._owed_draw is not None and requested > len(self._sampler) // self._size:
            torch.randperm(len(self._sampler), generator=self._owed_draw, device=CPU)
            self._owed_draw = None
