"""A block is a run of samples that is read at once: a row group, a record batch or an archive."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._runtime.dtypes import type_name
from torchdali._runtime.strings import LazyNames, StringTable


class Damaged(ValueError):
    """A block cannot be read, which makes its samples bad ones. Other blocks may be sound."""


class Lost(str):
    """Why a row is a bad sample, if that is damage to its file."""


class Kind(NamedTuple):
    """What all the samples of an output have in common."""

    dtype: torch.dtype
    ndim: int
    layout: str = ""

    def __str__(self) -> str:
        return f"{self.ndim}-D {type_name(self.dtype)}"


@functools.cache
def torch_type_of(numpy_type: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, numpy_type)).dtype


@dataclass
class Cells:
    """One output of some samples, where they lie in memory.

    Attributes:
        owner: keeps that memory alive.
        faults: why a row is a bad sample, for those that are.
    """

    dtype: torch.dtype
    addresses: np.ndarray
    shapes: np.ndarray
    owner: Any
    layout: str = ""
    faults: dict[int, str] = field(default_factory=dict)

    @classmethod
    def within(
        cls, data: np.ndarray, starts: np.ndarray, shapes: np.ndarray, dtype: Any = None
    ) -> "Cells":
        """Runs of the elements of ``data``. The caller keeps them within it.

        Args:
            dtype: to take them as, of torch or NumPy. They are only copied, so may be unaligned.
        """
        if not isinstance(dtype, torch.dtype):
            dtype = torch_type_of(data.dtype if dtype is None else dtype)
        return cls(dtype, data.ctypes.data + starts.astype(np.int64) * data.itemsize, shapes, data)

    @classmethod
    def scalars(cls, values: np.ndarray) -> "Cells":
        return cls.within(values, np.arange(len(values)), np.empty((len(values), 0), np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        firsts = accumulate((len(part.shapes) for part in parts), initial=0)
        faults = {
            first + row: reason
            for first, part in zip(firsts, parts, strict=False)
            for row, reason in part.faults.items()
        }
        addresses = np.concatenate([part.addresses for part in parts])
        shapes = np.concatenate([part.shapes for part in parts])
        return cls(parts[0].dtype, addresses, shapes, parts, parts[0].layout, faults)

    def lost(self, count: int, reason: str) -> "Cells":
        """So many bad samples of the same kind."""
        shapes = np.zeros((count, self.shapes.shape[1]), np.int64)
        faults: dict[int, str] = dict.fromkeys(range(count), Lost(reason))
        return Cells(self.dtype, np.zeros(count, np.int64), shapes, None, self.layout, faults)

    def blame(self, is_bad: np.ndarray, reason: str) -> None:
        self.faults = dict.fromkeys(np.flatnonzero(is_bad).tolist(), reason) | self.faults


class Block:
    """
    Args:
        table: a row for each sample: whether it is bad, then each output's address and shape.
        names: the ``source_info`` of the samples, for all outputs or for each.
        owner: keeps their memory alive.
        faults: for each output, as in ``Cells``.
    """

    def __init__(
        self,
        kinds: list[Kind],
        table: np.ndarray,
        names: Sequence[StringTable],
        nbytes: int,
        owner: Any,
        faults: Sequence[dict[int, str]] = (),
    ) -> None:
        self.kinds, self.table, self.address = kinds, table, table.ctypes.data
        self.names, self.nbytes, self._owner, self.faults = names, nbytes, owner, faults

    @classmethod
    def of(cls, columns: Sequence[Cells], names: Sequence[StringTable], nbytes: int) -> "Block":
        kinds = [Kind(cells.dtype, cells.shapes.shape[1], cells.layout) for cells in columns]
        is_bad, faults = np.zeros(len(columns[0].shapes), np.int64), [c.faults for c in columns]
        is_bad[[row for own in faults for row in own]] = 1
        parts = (part for cells in columns for part in (cells.addresses, cells.shapes))
        table = np.ascontiguousarray(np.column_stack([is_bad, *parts]), np.int64)
        return cls(kinds, table, names, nbytes, [cells.owner for cells in columns], faults)

    def __len__(self) -> int:
        return len(self.table)


# Most blocks are alike in size, and NumPy would give up the GIL to count.
_numbers_below = functools.lru_cache(4)(np.arange)


def row_names(path: str, first: int, count: int) -> StringTable:
    return LazyNames(lambda row: f"{path} at row {first + row}", _numbers_below(count))
