"""The shape of a dataset's samples, and the images in them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import StackDataset, Subset

from torchdali._torch.loader.datasets import ImageIndex, Leaf, NotFusable, is_plain


def _members(dataset: Any) -> Any:
    """The tuples and dicts that ``StackDataset`` makes, with a dataset in place of each sample."""
    if is_plain(dataset, StackDataset) and isinstance(dataset.datasets, dict):
        return {key: _members(member) for key, member in dataset.datasets.items()}
    if is_plain(dataset, StackDataset):
        return tuple(map(_members, dataset.datasets))
    if is_plain(dataset, Subset) and type(inner := _members(dataset.dataset)) in (tuple, dict):
        return _filled(inner, (Subset(member, dataset.indices) for member in _flat(inner)), tuple)
    if type(dataset) in (tuple, dict):  # It would pass for a part of the sample's shape.
        raise NotFusable(f"{type(dataset).__name__} has its own way to make a sample")
    return dataset


def _flat(tree: Any) -> list[Any]:
    if type(tree) not in (tuple, dict):
        return [tree]
    parts = tree.values() if type(tree) is dict else tree
    return [leaf for part in parts for leaf in _flat(part)]


def _filled(tree: Any, leaves: Iterator[Any], sequence: type) -> Any:
    if type(tree) is dict:
        return {key: _filled(part, leaves, sequence) for key, part in tree.items()}
    if type(tree) is tuple:
        return sequence([_filled(part, leaves, sequence) for part in tree])
    return next(leaves)


def _has_same_files(first: ImageIndex, second: ImageIndex, count: int) -> bool:
    if first.layout or second.layout:
        return False
    with suppress(IndexError):  # That is the error of the batch that has the index.
        return np.array_equal(first.places(np.arange(count)), second.places(np.arange(count)))
    return False


class SampleTree:
    """A sample is an (image, target) pair, or any nesting of tuples and dicts of such pairs.

    Attributes:
        indexes: one for each pair.
        originals: those of them that do not have the same files as an earlier one.
        origins: for each pair, which of the originals has its files.
    """

    def __init__(self, dataset: Any, earlier: Sequence[Leaf]) -> None:
        self._shape = _members(dataset)
        self.indexes = [ImageIndex(member, earlier) for member in _flat(self._shape)]
        self.leaves = [leaf for index in self.indexes for leaf in index.leaves]
        self.originals: list[ImageIndex] = []
        self.origins: list[int] = []
        for index in self.indexes:
            same = [_has_same_files(other, index, len(dataset)) for other in self.originals]
            self.origins.append([*same, True].index(True))
            if not any(same):
                self.originals.append(index)

    @property
    def is_pair(self) -> bool:
        return type(self._shape) not in (tuple, dict)

    def sample(self, pairs: Sequence[Any]) -> Any:
        return _filled(self._shape, iter(pairs), tuple)

    def batch(self, pairs: Sequence[Any]) -> Any:
        """As torch collates them, which makes lists of tuples."""
        return _filled(self._shape, iter(pairs), list)
