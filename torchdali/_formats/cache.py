"""Keeps the bytes of records, still compressed, in host or GPU memory."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from torchdali._codecs.jpeg_header import HEADER, parse_headers
from torchdali._codecs.resident import ResidentFiles
from torchdali._core import turns
from torchdali._core.batch import Batch
from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._core.workspace import CPU, Workspace, empty, scratch, synchronize
from torchdali._kernels.files import gather, padded

_SLAB_BYTES = 256 << 20
_ABSENT = -1

# Fetches records by number, laid out as ``_kernels.files`` does it.
Read = Callable[[np.ndarray], Batch]


@contextmanager
def blaming_rows_of(records: np.ndarray, some: np.ndarray) -> Iterator[None]:
    """An error about one of ``some`` becomes one about that record's first row in ``records``."""
    try:
        yield
    except SampleError as error:
        error.index = int(np.argmax(records == some[error.index]))
        raise


def default_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8


class RecordCache:
    """Keeps the records that are read first, until its budget is spent.

    Nothing is evicted: every record is wanted once per epoch, so no other choice would hit more.

    Args:
        budget: in bytes. By default a quarter of the free GPU memory, or an eighth of the host's.
        is_counted: whether its hits count as the path "read.cache".
    """

    def __init__(
        self,
        names: StringTable,
        on_gpu: bool,
        budget: int | None,
        workspace: Workspace,
        is_counted: bool = True,
    ) -> None:
        self._names, self._workspace = names, workspace
        self._on_gpu, self._is_counted = on_gpu, is_counted
        self._device = workspace.device if on_gpu else CPU
        self._budget = default_budget(self._device) if budget is None else budget
        self._slabs: list[torch.Tensor] = []
        self._slab_used = 0
        self.is_full = False
        self._absent = len(names)
        # For each record: its slab, its offset there, and its size.
        self._places = np.full((len(names), 3), _ABSENT)
        self._headers = np.zeros(len(names) if on_gpu else 0, HEADER)
        self._filling = threading.Lock()

    def holds(self, records: np.ndarray) -> np.ndarray:
        return self._places[records, 0] != _ABSENT

    def fetch(self, records: np.ndarray, read: Read) -> Batch:
        if self.is_full:
            return self._fetch(records, read)
        # While the cache fills, batches go one at a time, so that no record is stored twice.
        with turns.waiting(), self._filling:
            return self._fetch(records, read)

    def _fetch(self, records: np.ndarray, read: Read) -> Batch:
        places, buffers = self._places.take(records, axis=0), list(self._slabs)
        missing = np.flatnonzero(places[:, 0] == _ABSENT)
        if len(missing):
            unique, inverse = np.unique(records[missing], return_inverse=True)
            with blaming_rows_of(records, unique):
                data, offsets, sizes = self._load(unique, read)
            places[missing, 0] = len(buffers)
            places[missing, 1], places[missing, 2] = offsets[inverse], sizes[inverse]
            buffers.append(data)
            if not self.is_full:
                self._store(unique, data, offsets, sizes)
        if self._is_counted:
            self._workspace.count("read.cache", len(records) - len(missing))
        names = self._names.take(records)
        if self._on_gpu:
            return ResidentFiles(buffers, places, self._headers.take(records), names)
        addresses = np.array([buffer.data_ptr() for buffer in buffers])[places[:, 0]] + places[:, 1]
        data, offsets = gather(addresses, places[:, 2], self._workspace)
        return Batch(data, places[:, 2:], "", names, offsets)

    def _load(self, records: np.ndarray, read: Read) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        files = read(records)
        data = files.data
        if self._on_gpu:
            self._headers[records] = parse_headers(files)
            data = scratch(len(data), self._device)[: len(data)].copy_(data, non_blocking=True)
        return data, files.offsets, files.sizes

    def _store(
        self, records: np.ndarray, data: torch.Tensor, offsets: np.ndarray, sizes: np.ndarray
    ) -> None:
        """Copy as many of the records as the budget allows into the slabs."""
        ends, stored = offsets + padded(sizes), 0
        waiting = np.ones(len(records), bool)
        while waiting.any():
            room = len(self._slabs[-1]) - self._slab_used if self._slabs else -1
            fitting = waiting & (ends - stored <= room)
            if not fitting.any():
                expected = len(data) // len(records) * self._absent
                if not self._add_slab(int(ends[waiting].min()) - stored, expected):
                    self.is_full = True
                    return
                continue
            size = int(ends[fitting].max()) - stored
            self._slabs[-1][self._slab_used :][:size].copy_(data[stored : stored + size])
            # Other batches will read the slab from their own streams.
            synchronize(self._device)
            kept = records[fitting]
            self._places[kept, 0], self._places[kept, 2] = len(self._slabs) - 1, sizes[fitting]
            self._places[kept, 1] = offsets[fitting] - stored + self._slab_used
            self._slab_used, stored = self._slab_used + size, stored + size
            self._absent -= len(kept)
            waiting &= ~fitting
        self.is_full = not self._absent

    def _add_slab(self, needed: int, expected: int) -> bool:
        if needed > self._budget:
            return False
        size = min(self._budget, max(needed, min(_SLAB_BYTES, expected)))
        self._slabs.append(empty(size, torch.uint8, self._device))
        self._budget, self._slab_used = self._budget - size, 0
        return True
