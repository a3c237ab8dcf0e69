"""COCO annotations as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali._runtime.batch import Batch, indices_of, ragged_batch, starts_of
from torchdali._runtime.strings import StringTable


@dataclass
class Lists:
    """Lists of rows, each a run of one array."""

    rows: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, counts: np.ndarray | list[int]) -> Lists:
        counts = np.array(counts, np.int64)
        return cls(rows, starts_of(counts), counts)

    @classmethod
    def joined(cls, lists: Sequence[Any], dtype: type) -> Lists:
        """From lists or 1-D arrays of numbers."""
        rows: np.ndarray = np.concatenate([[], *lists], dtype=dtype, casting="unsafe")
        return cls.of(rows, [*map(len, lists)])

    def __getitem__(self, index: int) -> np.ndarray:
        return self.rows[self.starts[index] :][: self.counts[index]]

    def batch(self, indices: np.ndarray) -> Batch:
        counts = self.counts[indices]
        return ragged_batch(self.rows[indices_of(self.starts[indices], counts)], counts)


@dataclass
class CocoIndex:
    """Has an entry or a list for each image. What was not asked for is ``None``.

    Attributes:
        polygons: rows of an object's number, its first vertex and its end vertex.
        sizes: height and width.
        encoded_objects: the numbers of the objects that have a run-length mask.
        run_lengths: a list for each row of ``encoded_objects``, down the image's columns.
    """

    names: StringTable
    boxes: Lists
    labels: Lists
    ids: np.ndarray | None = None
    polygons: Lists | None = None
    vertices: Lists | None = None
    sizes: np.ndarray | None = None
    encoded_objects: Lists | None = None
    run_lengths: Lists | None = None
