"""WebDataset archives as a stream."""

import numpy as np

from torchdali._data.stream.blocks import Block, Cells
from torchdali._data.stream.containers import Containers, Located
from torchdali._data.webdataset import tar
from torchdali._data.webdataset.archives import Archives, header_misfit, names_of
from torchdali._runtime.limits import Limits
from torchdali._storage.contents import Contents, HeldContents
from torchdali._storage.fetcher import Fetcher


class TarShards(Containers):
    header_bytes = tar.BLOCK

    def __init__(self, archives: Archives, fetcher: Fetcher, limits: Limits) -> None:
        super().__init__(archives.paths, archives.indexes, fetcher, limits)
        self._archives = archives

    def is_plain(self, head: bytes) -> bool:
        return tar.is_header(head)

    def count_listed(self, file: int) -> int:
        return self._archives.count_listed(file)

    def locate(self, contents: Contents, file: int) -> Located:
        is_held = isinstance(contents, HeldContents)
        sources, places, _ = self._archives.index(contents, file, checks_all=is_held)
        return Located(places[..., 0], places[..., 1], names_of(sources, places[..., 1]))

    def block_of(self, file: int, samples: Located, data: np.ndarray, is_whole: bool) -> Block:
        starts, sizes, names = samples
        columns = [
            Cells.within(data, starts[:, output], sizes[:, output, None] // dtype.itemsize, dtype)
            for output, dtype in enumerate(self._archives.dtypes)
        ]
        if not is_whole:
            fits = starts == 0
            fits[~fits] = tar.describe_sizes(data, starts[~fits] - tar.BLOCK, sizes[~fits])
            columns[0].blame(~fits.all(axis=1), header_misfit(self.index_paths[file]))
        return Block.of(columns, names, len(data))
