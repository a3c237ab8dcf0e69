"""What the loader knows about torch's samplers."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms.patches import patch_of


def draw_seed(generator: torch.Generator | None) -> int:
    """The draw that torch's iterators and samplers make to seed themselves."""
    device = CPU if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def _permutation(count: int, generator: torch.Generator) -> np.ndarray:
    """Where CUDA is the default device, torch's loader needs a generator on that device."""
    return torch.randperm(count, generator=generator, device=generator.device).numpy(force=True)


def fingerprint_of_indices(indices: Any) -> int | None:
    try:
        numbers = [int(i) for i in (indices if isinstance(indices, Iterable) else [indices])]
    except (TypeError, ValueError):
        return None
    return zlib.crc32(repr(numbers).encode())


def is_accelerates(batches: Any) -> bool:
    """Whether it is one of accelerate's wrappers of a batch sampler."""
    return type(batches).__module__.startswith("accelerate.") and hasattr(batches, "batch_sampler")


def follows_the_loop(batches: Any) -> bool:
    """Whether a user's code chooses the indices, which may then depend on the steps before."""
    while is_accelerates(batches):
        batches = batches.batch_sampler
    source = batches.sampler if type(batches) is BatchSampler else batches
    if isinstance(source, list | tuple | range | np.ndarray | torch.Tensor):
        return False
    module = getattr(getattr(type(source), "__iter__", None), "__module__", "")
    return not module.startswith(("torch.", "lightning.", "lightning_fabric.", "accelerate."))


class ArrayBatches:
    """The batches of one of torch's own samplers, as slices of one array, which is much faster.

    ``RandomSampler`` makes one more draw when it runs out. Reading far ahead must not cause that
    in an epoch that the user leaves early, or the order of the next would not be torch's.
    """

    def __init__(self, batches: Any) -> None:
        self._sampler = batches.sampler
        self._size, self._drops = batches.batch_size, batches.drop_last
        self._owed_draw: torch.Generator | None = None

    @staticmethod
    def suits(batches: Any) -> bool:
        sampler: Any = batches.sampler if type(batches) is BatchSampler else None
        if patch_of(BatchSampler, RandomSampler):
            return False
        if type(sampler) is RandomSampler:
            return not sampler.replacement and len(sampler) == len(sampler.data_source)
        return type(sampler) in (SequentialSampler, DistributedSampler)

    def _indices(self) -> np.ndarray:
        sampler = self._sampler
        if not isinstance(sampler, RandomSampler):
            return np.fromiter(sampler, np.int64, len(sampler))
        self._owed_draw = sampler.generator
        generator = sampler.generator or torch.Generator().manual_seed(draw_seed(None))
        return _permutation(len(sampler), generator)

    def __iter__(self) -> Iterator[np.ndarray]:
        indices = self._indices()
        end = len(indices) - (len(indices) % self._size if self._drops else 0)
        for start in range(0, end, self._size):
            yield indices[start : start + self._size]

    def catch_up(self, requested: int) -> None:
        """Leave a user's generator as torch's loader would after asking for that many batches."""
        if self._owed_draw is not None and requested > len(self._sampler) // self._size:
            _permutation(len(self._sampler), self._owed_draw)
            self._owed_draw = None
