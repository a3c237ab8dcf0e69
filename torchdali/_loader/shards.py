"""One rank's share of a dataset, for a trainer whose ranks must stay in step."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DistributedSampler, default_collate

from torchdali._loader.loader import DataLoader


@dataclass
class Share:
    """Where a loader runs, and how."""

    rank: int
    ranks: int
    device: torch.device
    batch_size: int | None
    num_threads: int | None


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
        batches += [[0]] * (self._steps - len(batches))
        self.loader: DataLoader[Any] = DataLoader(dataset, batch_sampler=batches, **settings)

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self.loader)
        yield from itertools.islice(batches, self._real_steps)
        for batch in batches:
            yield _emptied(batch, self.loader.collate_fn is default_collate)


def _emptied(value: Any, is_default: bool) -> Any:
    """A batch of one sample, without that sample."""
    if isinstance(value, torch.Tensor):
        return value[:0] if value.ndim else value
    if isinstance(value, Mapping):
        return {key: _emptied(item, is_default) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    # torch's own function only leaves strings in lists; its other lists are a sample's parts.
    if len(value) == 1 and (isinstance(value[0], str | bytes) or not is_default):
        return value[:0]
    items = [_emptied(item, is_default) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
