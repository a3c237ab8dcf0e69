"""Keeps a loader's files in host or GPU memory from one epoch to the next."""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torchdali._data.cache import RecordCache
from torchdali._kernels import cuda
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.batches import UNKNOWN, local_stamps
from torchdali._torch.capture.cached import Catalogue

_NO_NUMBER = -1


def check_cache(place: Any, budget: Any) -> None:
    if place not in ("gpu", "host", None):
        raise ValueError(f'`cache` must be "gpu", "host" or None, but is {place!r}')
    if budget is not None and not (place and hasattr(budget, "__index__") and budget >= 0):
        raise ValueError(
            f"`cache_bytes` must be an integer of 0 or more, and needs `cache`, but is {budget!r}"
        )


class FileCache(RecordCache):
    """A reader's cache for files that are not listed beforehand. It numbers them as they come."""

    def __init__(self, place: str, budget: int | None, workspace: Workspace) -> None:
        on_gpu = place == "gpu" and cuda.is_available(workspace.device)
        super().__init__(StringTable.of([]), on_gpu, budget, workspace)
        self._numbers: dict[Any, int] = {}

    def read(
        self, read: Callable[[Any, Workspace], Batch], sources: np.ndarray, workspace: Workspace
    ) -> Batch:
        """What ``read`` gives for paths and buffers. Only the files with a path are kept."""
        paths = [own if isinstance(own, str | os.PathLike) else "" for own in sources.tolist()]
        if not any(paths):
            return read(sources, workspace)
        names, (records, is_wanted) = StringTable.of(paths), self._number(paths)
        stamps = np.full(len(paths), UNKNOWN)
        stamps[is_wanted] = local_stamps(names.take(is_wanted), workspace)
        batch = self.fetch(
            records, lambda some: read(sources[_rows(records, some)], workspace), stamps
        )
        batch.sources = names
        return batch

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """What the workers of a captured dataset know of this cache.

        It passes sockets between processes, which Windows cannot do in that way.
        """
        return None if sys.platform == "win32" else Catalogue(self._bytes_of)

    def captured(self, read: Callable[[np.ndarray], Batch], keys: np.ndarray) -> Batch:
        """The files with these keys. ``read`` gives any rows that are not in the catalogue."""
        if self.catalogue is None or not keys.any():
            return read(np.arange(len(keys)))
        records, is_wanted = self._number(keys.tolist())
        is_new = is_wanted & ~self.holds(records)
        # A file that changes gets another key, so one stamp will do for all.
        stamps = np.where(is_wanted, UNKNOWN + 1, UNKNOWN)
        batch = self.fetch(records, lambda some: read(_rows(records, some)), stamps)
        self.catalogue.add(keys[is_new & self.holds(records)].tolist())
        batch.sources = None
        return batch

    def _bytes_of(self, key: int) -> torch.Tensor:
        slab, offset, size = self._places[self._numbers[key]].tolist()
        return self._slabs[slab][offset : offset + size].cpu()

    def _number(self, keys: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """A record for each key, and whether it is kept or could be. An empty key is never kept."""
        numbers = self._numbers
        with self._rows:
            records = np.array([numbers.get(key, _NO_NUMBER) for key in keys])
            for row in np.flatnonzero(records == _NO_NUMBER).tolist() * (not self._is_spent):
                if keys[row]:
                    records[row] = numbers.setdefault(keys[row], len(numbers))
            # The others borrow numbers. Without a stamp they neither match nor change a record.
            borrows = records == _NO_NUMBER
            end = len(numbers) + int(borrows.sum())
            records[borrows] = np.arange(len(numbers), end)
            if end > len(self._stamps):
                self._grow(2 * end - len(self._stamps))
        return records, ~borrows & self.wants_stamps(records)

    def _grow(self, count: int) -> None:
        blank = RecordCache(_blank_names(count), self.on_gpu, 0, self.workspace)
        for table in "_places", "_headers", "_stamps":
            setattr(self, table, np.concatenate([getattr(self, table), getattr(blank, table)]))
        self.names = _blank_names(len(self._stamps))
        self._absent += count


def _blank_names(count: int) -> StringTable:
    return StringTable(b"\0", np.zeros(count, np.int64))


def _rows(records: np.ndarray, some: np.ndarray) -> np.ndarray:
    """Where each of ``some`` is among the records."""
    order = records.argsort()
    return order[records.searchsorted(some, sorter=order)]
