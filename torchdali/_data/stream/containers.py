"""Streams container files that have no table of contents. A block is a whole file."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from torchdali._data.reader import IndexedFeed
from torchdali._data.stream.blocks import Block
from torchdali._data.stream.reader import StreamReader
from torchdali._data.stream.shards import UNCOUNTED, Shards
from torchdali._graph.source import Feed, Setup
from torchdali._runtime.limits import Limits
from torchdali._storage import compression, remote, storage, urls
from torchdali._storage.contents import HeldContents
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.scope import serving

_HEAD_BYTES = 512
# To count the samples of a file without an index, all of it is held for a moment.
_BYTES_COUNTED_AT_ONCE = 1 << 30
# A stream holds several files in memory.
_LARGEST_STREAMED_UNASKED = 2 << 30
_FOR_STREAMS = "shard_by", "shuffle_blocks", "disk_cache"


class Containers(Shards):
    counts_quickly = False

    def __init__(
        self, paths: Sequence[str], index_paths: Sequence[str], fetcher: Fetcher, limits: Limits
    ) -> None:
        super().__init__(paths, fetcher, limits)
        self.index_paths = index_paths
        self._counts: list[int] | None = None

    @abstractmethod
    def is_plain(self, head: bytes) -> bool:
        """Recognises the format's own first bytes, which may look compressed."""

    @abstractmethod
    def block_in(self, contents: HeldContents, file: int) -> Block: ...

    @abstractmethod
    def count_listed(self, file: int) -> int:
        """By its index file alone."""

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return [np.array([UNCOUNTED])] * len(files)

    def counted_layouts(self) -> list[np.ndarray]:
        files = range(len(self.paths))
        if self.index_paths:
            counts = storage.map_over(self.index_paths, self.count_listed, files)
        else:
            fitting = _BYTES_COUNTED_AT_ONCE // self.usual_block_bytes()
            threads = min(max(fitting, 1), remote.REQUESTS_AT_ONCE)
            counts = storage.concurrently(lambda f: len(self.load(f, 0)), files, threads=threads)
        self._counts = counts
        return [np.array([count]) for count in counts]

    def block_bytes(self, file: int) -> int:
        return self.fetcher.size(self.paths[file])

    def load(self, file: int, block: int) -> Block:
        path = self.paths[file]
        stored = self.fetcher.whole(path, self.limits.max_sample_bytes)
        head = bytes(stored[:_HEAD_BYTES])
        with HeldContents(path, stored, self.limits) as contents:
            if not self.is_plain(head) and (method := compression.method_of(head)):
                contents.start_copy(method)
            found = self.block_in(contents, file)
        if self._counts is not None and self._counts[file] != len(found):
            raise ValueError(
                f"{path} has {len(found)} samples, but {self._counts[file]} were counted; if its "
                "index leaves some out, such as links, give no index or set `stream=False`"
            )
        return found


class MayStream(StreamReader):
    """A reader that can also index its files, and then read single samples."""

    stream: bool | None = None

    def files(self) -> list[str]:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.stream is False and self.has(*_FOR_STREAMS):
            raise ValueError(f"`stream=False` excludes `{'`, `'.join(_FOR_STREAMS)}`")

    def open(self, setup: Setup) -> Feed:
        is_wanted = self.stream or self.has(*_FOR_STREAMS)
        if setup.saved is not None:  # The two ways give different orders.
            if self.stream is False and "stream" in setup.saved:
                raise ValueError("the checkpoint is from a reader that streamed")
            is_wanted = is_wanted or "stream" in setup.saved
        if is_wanted:
            return super().open(setup)
        is_open = self.stream is None and setup.saved is None and self.cache is None
        if is_open and len(paths := self.files()) > 1 and not any(map(urls.local_path, paths)):
            with serving(setup.workspace):
                shards = self.find_shards(setup)
                if shards.usual_block_bytes() <= _LARGEST_STREAMED_UNASKED:
                    return self.stream_from(shards, setup)
        return IndexedFeed(self, setup)
