"""One rank's share of a dataset, for a trainer whose ranks must stay in step."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DistributedSampler, default_collate

from torchdali._torch.loader.loader import DataLoader
from torchdali._torch.loader.workers.collating import take_rows


@dataclass
class Share:
    """Where a loader runs, and how.

    Attributes:
        is_past: it is that of an earlier job, whose number of ranks a pipeline may not know of.
    """

    rank: int
    ranks: int
    device: torch.device
    batch_size: int | None
    num_threads: int | None
    is_past: bool = False


class EpochSampler(DistributedSampler[int]):
    """Makes a loader's augmentations, like its order, follow from the seed and the epoch."""

    def __init__(self, *settings: Any) -> None:
        super().__init__(*settings)
        self.generator = torch.Generator()

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self.generator.manual_seed(self.seed + epoch)


class ExactShard:
    """Each sample of a dataset on exactly one rank, in the same number of steps on all ranks.

    It is not a ``DataLoader``, to which a trainer would add a sampler that repeats samples.
    """

    def __init__(self, dataset: Any, share: Share, batch_size: int, **settings: Any) -> None:
        own = range(share.rank, len(dataset), share.ranks)
        self._steps = len(range(0, len(dataset), share.ranks * batch_size))
        batches = [list(own[at : at + batch_size]) for at in range(0, len(own), batch_size)]
        if len(batches) < self._steps and batches and (half := len(batches[-1]) // 2):
            batches[-1:] = [batches[-1][:-half], batches[-1][-half:]]
        self._real_steps = len(batches)
        # With nothing to split, the last step is an empty batch, cut from a real one.
        batches += [[own[0] if own else 0]] * (self._steps - len(batches))
        self.loader: DataLoader[Any] = DataLoader(dataset, batch_sampler=batches, **settings)

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        # Unlike a generator, it goes on after an error.
        return map(self._step, itertools.count(), self.loader)

    def _step(self, number: int, batch: Any) -> Any:
        is_real = number < self._real_steps
        return batch if is_real else take_rows(batch, [], self.loader.collate_fn is default_collate)

    @property
    def skipped(self) -> list[tuple[str, str]]:
        return self.loader.skipped
