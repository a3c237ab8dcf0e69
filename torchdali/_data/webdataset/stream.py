"""WebDataset archives as a stream."""

import numpy as np

from torchdali._data.stream.blocks import Block, Cells
from torchdali._data.stream.containers import Containers
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.archives import Archives, names_of
from torchdali._runtime.limits import Limits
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
        columns = [
            Cells.within(data, places[:, output, 0], places[:, output, 1:] // dtype.itemsize, dtype)
            for output, dtype in enumerate(types)
        ]
        return Block(columns, names_of(sources, places[..., 1]), len(data))
