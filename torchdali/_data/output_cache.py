"""Keeps the encoded images of a container on the GPU, and its other outputs on the host."""

import functools
import threading
from collections.abc import Callable

import numpy as np
import torch

from torchdali._data.cache import RecordCache, default_budget
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import blaming_rows_of
from torchdali._runtime.strings import LazyNames, StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.batches import UNKNOWN
from torchdali._storage.files import gather


class OutputCache:
    """The images are the output of 1-D bytes that is largest in the first batch.

    Args:
        budget: for the images. The other outputs share the default budget of a host cache.
    """

    def __init__(self, names: StringTable, budget: int | None, workspace: Workspace) -> None:
        self._names, self._budget, self._workspace = names, budget, workspace
        self._columns: list[_Column] = []
        self._stamps = np.full(len(names), UNKNOWN)
        self._starting = threading.Lock()

    def _columns_for(self, records: np.ndarray, stamps: np.ndarray) -> list["_Column"]:
        """If a container has been touched, everything is dropped and the cache starts again."""
        with self._starting:
            earlier = self._stamps.take(records)
            if ((earlier != stamps) & (earlier != UNKNOWN)).any():
                self._columns, self._stamps[:] = [], UNKNOWN
            self._stamps[records] = stamps
            return self._columns

    def fetch(
        self, records: np.ndarray, parse: Callable[[np.ndarray], list[Batch]], stamps: np.ndarray
    ) -> list[Batch]:
        """``parse`` gives the outputs of the records that are not kept."""
        columns = self._columns_for(records, stamps)
        kept = [column.cache.holds(records) for column in columns]
        missing = np.unique(records[~np.all(kept, axis=0)] if kept else records)
        if not len(missing):
            return [column.fetch(records, missing, None) for column in columns]
        with blaming_rows_of(records, missing):
            outputs = parse(missing)
        with self._starting:
            # In place, so that what was read before a new start does not get into it.
            columns[:] = columns or self._make_columns(outputs)
        pairs = zip(columns, outputs, strict=True)
        return [column.fetch(records, missing, output) for column, output in pairs]

    def _make_columns(self, outputs: list[Batch]) -> list["_Column"]:
        sizes = [o.sizes.sum() if (o.dtype, o.ndim) == (torch.uint8, 1) else -1 for o in outputs]
        if max(sizes) < 0:
            raise ValueError('cache="gpu" is for encoded images; use cache="host"')
        images, share = int(np.argmax(sizes)), default_budget(CPU) // len(outputs)
        return [
            _Column(output, RecordCache(self._names, True, self._budget, self._workspace))
            if index == images
            else _Column(output, RecordCache(self._names, False, share, self._workspace, False))
            for index, output in enumerate(outputs)
        ]


class _Column:
    """One output, kept as bytes."""

    def __init__(self, like: Batch, cache: RecordCache) -> None:
        self.cache, self._dtype, self._layout = cache, like.dtype, like.layout
        self._shapes = np.zeros((len(cache.names), like.ndim), np.int64)
        # Only if the format names this output apart from its record.
        self._sources = None if like.sources is None else np.full(len(cache.names), "", object)

    def fetch(self, records: np.ndarray, missing: np.ndarray, parsed: Batch | None) -> Batch:
        if parsed is not None:
            if (parsed.dtype, parsed.ndim) != (self._dtype, self._shapes.shape[1]):
                raise ValueError('with cache="gpu", an output must keep its type and its rank')
            self._shapes[missing] = parsed.shapes
            if self._sources is not None:
                self._sources[missing] = list(parsed.sources or [""])
        read = functools.partial(self._as_bytes, missing, parsed)
        batch = self.cache.fetch(records, read, np.ones(len(records), np.int64))
        if not self.cache.on_gpu:
            data, offsets = batch.data.view(self._dtype), batch.offsets // self._dtype.itemsize
            batch = Batch(data, self._shapes[records], self._layout, batch.sources, offsets)
        if self._sources is not None:
            batch.sources = LazyNames(self._sources.item, records)
        return batch

    def _as_bytes(self, missing: np.ndarray, parsed: Batch | None, wanted: np.ndarray) -> Batch:
        """What is to be kept goes without the bytes that lie between its samples."""
        assert parsed is not None, "nothing is evicted"
        some = parsed.take(missing.searchsorted(wanted))
        if self.cache.on_gpu and self.cache.is_full:
            return some
        sizes = some.sizes * self._dtype.itemsize
        data, offsets = gather(some.addresses, sizes, self.cache.workspace)
        return Batch(data, sizes[:, None], "", None, offsets)
