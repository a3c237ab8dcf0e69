"""WebDataset archives as a stream."""

import numpy as np
import torch

from torchdali._data.stream.blocks import Block, Cells
from torchdali._data.stream.containers import Containers
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.archives import Archives
from torchdali._runtime.limits import Limits
from torchdali._runtime.strings import StringTable
from torchdali._storage.contents import HeldContents
from torchdali._storage.fetcher import Fetcher


class TarShards(Containers):
    def __init__(self, archives: Archives, fetcher: Fetcher, limits: Limits) -> None:
        super().__init__(archives.paths, archives.indexes, fetcher, limits)
        self._archives = archives

    def is_plain(self, head: bytes) -> bool:
        return tar.is_header(head)

    def count_listed(self, file: int) -> int:
        return self._archives.count_listed(file)

    def block_in(self, contents: HeldContents, file: int) -> Block:
        sources, places, _ = self._archives.index(contents, file, checks_all=True)
        data, types = np.frombuffer(contents.whole(), np.uint8), self._archives.dtypes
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
