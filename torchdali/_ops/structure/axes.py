"""Arguments that list axes, or have a value for each of them. Samples may differ in both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchdali._graph.call import Call
from torchdali._runtime.batch import Batch, owners_of, starts_of
from torchdali._runtime.errors import require, require_each


def ragged(call: Call, name: str, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """An argument's values for all samples end to end, and how many each sample has."""
    if (batch := call.per_sample(name)) is not None:
        return batch.data.numpy().astype(dtype), batch.sizes
    values = np.array(getattr(call.operator, name), dtype).reshape(1, -1)
    return values.repeat(call.batch_size, axis=0).ravel(), np.full(call.batch_size, values.size)


def named_axes(names: str, layout: str) -> list[int]:
    if not set(names) <= set(layout):
        raise ValueError(f"the axes {names!r} do not exist in the layout {layout!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"an axis occurs more than once in {names!r}")
    return [layout.index(name) for name in names]


def axis_index(axis: int, rank: int) -> int:
    """``axis`` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"`axis` {axis} is out of range: there are {rank} axes")
    return axis % rank


def numbered_axes(axes: Sequence[int], rank: int) -> list[int]:
    """``axes`` counted from the front."""
    if not all(-rank <= axis < rank for axis in axes):
        raise ValueError(f"the axes {list(axes)} do not exist in {rank}-D samples")
    indices = [axis % rank for axis in axes]
    if len(set(indices)) < len(indices):
        raise ValueError(f"an axis occurs more than once in {list(axes)}")
    return indices


class Axes:
    """Some axes of each sample, end to end. A sample for which none are listed has all.

    Attributes:
        counts: how many each sample has.
        owners: the sample of each.
        places: of each in a flattened array of shapes.
    """

    def __init__(self, axes: np.ndarray, counts: np.ndarray, rank: int) -> None:
        if not counts.all():
            has_none, listed = counts == 0, axes
            counts = np.where(has_none, rank, counts)
            is_listed = ~has_none.repeat(counts)
            axes = np.empty(len(is_listed), np.int64)
            axes[is_listed], axes[~is_listed] = listed, np.tile(np.arange(rank), has_none.sum())
        self.counts, self.owners = counts, owners_of(counts)
        self.require(
            (axes >= -rank) & (axes < rank),
            lambda mine: f"the axes {axes[mine].tolist()} do not exist in {rank}-D samples",
        )
        self.places = self.owners * rank + axes + rank * (axes < 0)
        self.require(
            np.bincount(self.places)[self.places] == 1,
            lambda mine: f"an axis occurs more than once in {axes[mine].tolist()}",
        )

    @classmethod
    def of_all_samples(cls, axes: Sequence[int], samples: int, rank: int) -> Axes:
        row = np.array(axes, np.int64).reshape(1, -1)
        return cls(row.repeat(samples, axis=0).ravel(), np.full(samples, row.size), rank)

    def require(self, valid: np.ndarray, reason: Callable[[np.ndarray], str]) -> None:
        """``reason`` gets a mask of the entries that belong to the first invalid sample."""
        require_each(valid, self.owners, lambda row: reason(self.owners == self.owners[row]))

    def of_input(self, batch: Batch, name: str) -> np.ndarray:
        """One value for each axis."""
        sizes, counts = batch.sizes, self.counts
        require(sizes == counts, lambda i: f"{name} needs {counts[i]} values, but has {sizes[i]}")
        return batch.elements()

    def of_argument(self, call: Call, name: str, dtype: Any) -> np.ndarray:
        """One value for each axis. A single value serves all the axes of its sample."""
        values, sizes = ragged(call, name, dtype)
        counts, owners = self.counts, self.owners
        if (is_complete := sizes == counts).all():
            return values
        require(
            is_complete | (sizes == 1),
            lambda i: f"`{name}` needs 1 or {counts[i]} values, but has {sizes[i]}",
        )
        within = (np.arange(len(owners)) - starts_of(counts)[owners]) * is_complete[owners]
        return values[starts_of(sizes)[owners] + within]
