"""Streams container files that have no table of contents. A block is a whole file."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from torchdali._data.stream.blocks import Block
from torchdali._data.stream.shards import UNCOUNTED, Shards
from torchdali._runtime.limits import Limits
from torchdali._runtime.strings import StringTable
from torchdali._storage import compression, remote, storage
from torchdali._storage.contents import Contents, HeldContents
from torchdali._storage.fetcher import Fetcher

HEAD_BYTES = 512
# To count the samples of a file without an index, all of it is held for a moment.
_BYTES_COUNTED_AT_ONCE = 1 << 30


class Located(NamedTuple):
    """Some samples of a file.

    Attributes:
        starts, sizes: a row for each, with a column for each of its parts. A missing one is at 0.
        names: as for a ``Block``.
    """

    starts: np.ndarray
    sizes: np.ndarray
    names: list[StringTable]

    def take(self, rows: slice) -> "Located":
        return Located(self.starts[rows], self.sizes[rows], [n.take(rows) for n in self.names])


class Containers(Shards):
    counts_quickly = False
    # How many bytes before each part of a sample describe it.
    header_bytes: ClassVar[int] = 0

    def __init__(
        self, paths: Sequence[str], index_paths: Sequence[str], fetcher: Fetcher, limits: Limits
    ) -> None:
        super().__init__(paths, fetcher, limits)
        self.index_paths = index_paths

    @abstractmethod
    def is_plain(self, head: bytes) -> bool:
        """Recognises the format's own first bytes, which may look compressed."""

    @abstractmethod
    def locate(self, contents: Contents, file: int) -> Located: ...

    @abstractmethod
    def block_of(self, file: int, samples: Located, data: np.ndarray, is_whole: bool) -> Block:
        """Of samples that lie in ``data``. Unless that is the whole file, none were looked at."""

    @abstractmethod
    def count_listed(self, file: int) -> int:
        """By its index file alone."""

    def vet(self, file: int, block: Block, others: Iterable[Block]) -> None:
        """May refuse the reader's arguments. The ``others`` are read only if they are asked for."""

    def compression_of(self, head: bytes) -> str | None:
        return None if self.is_plain(head) else compression.method_of(head)

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return [np.array([UNCOUNTED])] * len(files)

    def counted_layouts(self, known: Mapping[int, int]) -> list[np.ndarray]:
        files = [file for file in range(len(self.paths)) if file not in known]
        if self.index_paths:
            counts = storage.map_over(self.index_paths, self.count_listed, files)
        else:
            fitting = _BYTES_COUNTED_AT_ONCE // self.usual_block_bytes()
            threads = min(max(fitting, 1), remote.REQUESTS_AT_ONCE)
            counts = storage.concurrently(self._count, files, threads=threads)
        every = dict(zip(files, counts, strict=True)) | {**known}
        return [np.array([every[file]]) for file in range(len(self.paths))]

    def _count(self, file: int) -> int:
        return len(self.whole(file))

    def block_bytes(self, file: int) -> int:
        return self.fetcher.size(self.paths[file])

    def whole(self, file: int) -> Block:
        path = self.paths[file]
        stored = self.fetcher.whole(path, self.limits.max_sample_bytes)
        with HeldContents(path, stored, self.limits) as contents:
            if method := self.compression_of(bytes(stored[:HEAD_BYTES])):
                contents.start_copy(method)
            samples = self.locate(contents, file)
            return self.block_of(file, samples, np.frombuffer(contents.whole(), np.uint8), True)

    def load(self, file: int, block: int) -> Block:
        self.vet(file, found := self.whole(file), map(self.whole, self.sampled_files()))
        return found
