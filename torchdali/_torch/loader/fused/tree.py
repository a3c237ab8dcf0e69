"""The shape of a dataset's samples, and the images in them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils._pytree import tree_flatten, tree_map, tree_structure
from torch.utils.data import StackDataset, Subset

from torchdali._torch.loader.datasets import ImageIndex, Leaf, NotFusable, is_plain


def _is_leaf(value: Any) -> bool:
    return tree_structure(value).is_leaf()


def _members(dataset: Any, sequence: type) -> Any:
    """The sequences and dicts that ``StackDataset`` makes, with a dataset for each sample."""
    if is_plain(dataset, StackDataset) and isinstance(dataset.datasets, dict):
        return {key: _members(member, sequence) for key, member in dataset.datasets.items()}
    if is_plain(dataset, StackDataset):
        return sequence(_members(member, sequence) for member in dataset.datasets)
    if is_plain(dataset, Subset) and not _is_leaf(inner := _members(dataset.dataset, sequence)):
        return tree_map(lambda member: Subset(member, dataset.indices), inner)
    if not _is_leaf(dataset):  # It would pass for a part of the sample's shape.
        raise NotFusable(f"{type(dataset).__name__} has its own way to make a sample")
    return dataset


def _has_same_files(first: ImageIndex, second: ImageIndex, count: int) -> bool:
    if first.layout or second.layout:
        return False
    with suppress(IndexError):  # That is the error of the batch that has the index.
        return np.array_equal(first.places(np.arange(count)), second.places(np.arange(count)))
    return False


class SampleTree:
    """A sample is an (image, target) pair, or any nesting of tuples and dicts of such pairs.

    Attributes:
        batch: makes the collated batch from a collated pair for each of the indexes.
        indexes: one for each pair.
        originals: those of them that do not have the same files as an earlier one.
        origins: for each pair, which of the originals has its files.
    """

    def __init__(self, dataset: Any, earlier: Sequence[Leaf]) -> None:
        members, self._sample = tree_flatten(_members(dataset, tuple))
        # torch's collating makes lists of tuples.
        self.batch = tree_structure(_members(dataset, list)).unflatten
        self.is_pair = self._sample.is_leaf()
        self.indexes = [ImageIndex(member, earlier) for member in members]
        self.leaves = [leaf for index in self.indexes for leaf in index.leaves]
        self.originals: list[ImageIndex] = []
        self.origins: list[int] = []
        for index in self.indexes:
            same = [_has_same_files(other, index, len(dataset)) for other in self.originals]
            self.origins.append([*same, True].index(True))
            if not any(same):
                self.originals.append(index)

    def samples(self, columns: list[list[Any]]) -> list[Any]:
        """From a list of pairs for each of the indexes."""
        if self.is_pair:
            return columns[0]
        return [self._sample.unflatten(pairs) for pairs in zip(*columns, strict=True)]
