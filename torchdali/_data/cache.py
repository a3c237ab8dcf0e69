"""Keeps the bytes of records, still compressed, in host or GPU memory."""

import threading
from collections.abc import Callable

import numpy as np
import torch

from torchdali._image.decode.resident import ResidentFiles
from torchdali._image.decode.router import HEADER, parse_headers
from torchdali._kernels import cuda
from torchdali._runtime import hardware
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import blaming_rows_of
from torchdali._runtime.memory import empty
from torchdali._runtime.memory.scratch import scratch
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.batches import UNKNOWN
from torchdali._storage.files import gather, padded

_SLAB_BYTES = 256 << 20
_ABSENT = -1

# Fetches records by number, laid out as ``_storage.files`` does it.
Read = Callable[[np.ndarray], Batch]
# The places and the headers of some records.
_Rows = tuple[np.ndarray, np.ndarray]


def default_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return hardware.host_bytes() // 8


class RecordCache:
    """Keeps the records that are read first, until its budget is spent.

    Nothing is evicted: every record is wanted once per epoch, so no other choice would hit more.
    A record whose stamp has changed is read again, and takes new room.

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
        self.names, self.workspace = names, workspace
        self.on_gpu, self._is_counted = on_gpu, is_counted
        self._device = workspace.device if on_gpu and cuda.is_available(workspace.device) else CPU
        self._budget = default_budget(self._device) if budget is None else budget
        self._slabs: list[torch.Tensor] = []
        self._slab_used = 0
        self._is_spent = False
        self._absent = len(names)
        # For each record: its slab, its offset there, and its size.
        self._places = np.full((len(names), 3), _ABSENT)
        self._headers = np.zeros(len(names) if on_gpu else 0, HEADER)
        self._stamps = np.full(len(names), UNKNOWN)
        # The second is only held for a moment, so that a record's rows always belong together.
        self._filling, self._rows = threading.Lock(), threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._is_spent or not self._absent

    def holds(self, records: np.ndarray) -> np.ndarray:
        return self._places[records, 0] != _ABSENT

    def fetch(self, records: np.ndarray, read: Read, stamps: np.ndarray) -> Batch:
        """The ``stamps`` are from before the call, so bytes are never older than theirs."""
        kept = self._look_up(records, stamps)
        if self._is_spent or not ((kept[0][:, 0] == _ABSENT) & (stamps != UNKNOWN)).any():
            return self._fetch(records, read, None, kept)
        # While the cache fills, batches go one at a time, so that no record is stored twice.
        with python_lock.released(), self._filling:
            return self._fetch(records, read, stamps, self._look_up(records, stamps))

    def wants_stamps(self, records: np.ndarray) -> np.ndarray:
        """Which of the records are kept, or could be."""
        return self.holds(records) | (not self._is_spent)

    def _look_up(self, records: np.ndarray, stamps: np.ndarray) -> _Rows:
        """A record that is out of date counts as absent."""
        with self._rows:
            places, kept_stamps = self._places.take(records, axis=0), self._stamps.take(records)
            headers = self._headers.take(records) if self.on_gpu else self._headers
        places[kept_stamps != stamps] = _ABSENT
        return places, headers

    def _fetch(
        self, records: np.ndarray, read: Read, stamps_to_store: np.ndarray | None, kept: _Rows
    ) -> Batch:
        places, headers = kept
        buffers, missing = list(self._slabs), np.flatnonzero(places[:, 0] == _ABSENT)
        if len(missing):
            unique, firsts, inverse = np.unique(records[missing], True, True)
            with blaming_rows_of(records, unique):
                fresh, fresh_headers = self._load(unique, read)
            places[missing, 0] = len(buffers)
            places[missing, 1], places[missing, 2] = fresh.offsets[inverse], fresh.sizes[inverse]
            if self.on_gpu:
                headers[missing] = fresh_headers[inverse]
            buffers.append(fresh.data)
            if stamps_to_store is not None and not self._is_spent:
                self._store(unique, stamps_to_store[missing[firsts]], fresh, fresh_headers)
        if self._is_counted:
            self.workspace.paths.add("read.cache", len(records) - len(missing))
        names = self.names.take(records)
        if self.on_gpu:
            return ResidentFiles(buffers, places, headers, names)
        addresses = np.array([buffer.data_ptr() for buffer in buffers])[places[:, 0]] + places[:, 1]
        data, offsets = gather(addresses, places[:, 2], self.workspace)
        return Batch(data, places[:, 2:], "", names, offsets)

    def _load(self, records: np.ndarray, read: Read) -> tuple[Batch, np.ndarray]:
        """The records on the cache's device, and their headers."""
        files = read(records)
        if not self.on_gpu:
            return files, self._headers
        headers, size = parse_headers(files), len(files.data)
        data = scratch(size, self._device)[:size].copy_(files.data, non_blocking=True)
        return files.with_data(data), headers

    def _store(
        self, records: np.ndarray, stamps: np.ndarray, fresh: Batch, headers: np.ndarray
    ) -> None:
        """Copy as many of the records as the budget allows into the slabs."""
        data, offsets, sizes = fresh.data, fresh.offsets, fresh.sizes
        ends, stored = offsets + padded(sizes), 0
        waiting = np.ones(len(records), bool)
        while waiting.any():
            room = len(self._slabs[-1]) - self._slab_used if self._slabs else -1
            fitting = waiting & (ends - stored <= room)
            if not fitting.any():
                expected = len(data) // len(records) * max(self._absent, len(records))
                if not self._add_slab(int(ends[waiting].min()) - stored, expected):
                    self._is_spent = True
                    return
                continue
            size = int(ends[fitting].max()) - stored
            self._slabs[-1][self._slab_used :][:size].copy_(data[stored : stored + size])
            # Other batches will read the slab from their own streams.
            synchronize(self._device)
            is_kept = fitting & (stamps != UNKNOWN)
            kept = records[is_kept]
            self._absent -= int((~self.holds(kept)).sum())
            with self._rows:
                self._places[kept, 0], self._places[kept, 2] = len(self._slabs) - 1, sizes[is_kept]
                self._places[kept, 1] = offsets[is_kept] - stored + self._slab_used
                self._stamps[kept] = stamps[is_kept]
                if self.on_gpu:
                    self._headers[kept] = headers[is_kept]
            self._slab_used, stored = self._slab_used + size, stored + size
            waiting &= ~fitting

    def _add_slab(self, needed: int, expected: int) -> bool:
        if needed > self._budget:
            return False
        size = min(self._budget, max(needed, min(_SLAB_BYTES, expected)))
        self._slabs.append(empty(size, torch.uint8, self._device))
        self._budget, self._slab_used = self._budget - size, 0
        return True
