"""WebDataset archives as a stream. A block is a whole archive."""

from collections.abc import Sequence

import numpy as np
import torch

from torchdali._data.stream.blocks import Block, Cells
from torchdali._data.stream.shards import UNCOUNTED, Shards
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.archives import Archives
from torchdali._runtime.limits import Limits
from torchdali._runtime.strings import StringTable
from torchdali._storage import compression, storage
from torchdali._storage.contents import HeldContents
from torchdali._storage.fetcher import Fetcher

# To count the samples of an archive without an index, all of it is held for a moment.
_BYTES_COUNTED_AT_ONCE = 1 << 30


class TarShards(Shards):
    counts_quickly = False

    def __init__(self, archives: Archives, fetcher: Fetcher, limits: Limits) -> None:
        super().__init__(archives.paths, fetcher, limits)
        self._archives = archives
        self._counts: list[int] | None = None

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return [np.array([UNCOUNTED])] * len(files)

    def counted_layouts(self) -> list[np.ndarray]:
        files = range(len(self.paths))
        if self._archives.indexes:
            counts = self.each(self._archives.count_listed, files)
        else:
            threads = min(max(_BYTES_COUNTED_AT_ONCE // self.usual_block_bytes(), 1), 32)
            counts = storage.concurrently(lambda f: len(self.load(f, 0)), files, threads=threads)
        self._counts = counts
        return [np.array([count]) for count in counts]

    def block_bytes(self, file: int) -> int:
        return self.fetcher.size(self.paths[file])

    def load(self, file: int, block: int) -> Block:
        path = self.paths[file]
        stored = self.fetcher.whole(path, self.limits.max_sample_bytes)
        head = bytes(stored[: tar.BLOCK])
        with HeldContents(path, stored, self.limits) as contents:
            if not tar.is_header(head) and (method := compression.method_of(head)):
                contents.start_copy(method)
            sources, places, _ = self._archives.index(contents, file, checks_all=True)
            data = np.frombuffer(contents.whole(), np.uint8)
        if self._counts is not None and self._counts[file] != len(places):
            raise ValueError(
                f"{path} has {len(places)} samples, but {self._counts[file]} were counted. If it "
                "has links, which an index leaves out, leave `index_paths` out"
            )
        types = self._archives.dtypes
        columns = [_cells(data, places[:, output], dtype) for output, dtype in enumerate(types)]
        return Block(columns, _names(sources, places), len(data))


def _cells(data: np.ndarray, places: np.ndarray, dtype: torch.dtype) -> Cells:
    cells = Cells.within(data, places[:, 0], places[:, 1:] // dtype.itemsize)
    cells.dtype = dtype
    return cells


def _names(sources: StringTable, places: np.ndarray) -> list[StringTable]:
    """A sample is named after its largest component."""
    count = places.shape[1]
    own = sources.take(np.arange(0, len(sources), count) + places[..., 1].argmax(axis=1))
    return [own, *(sources.take(slice(output, None, count)) for output in range(count))]
