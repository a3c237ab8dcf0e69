"""Chooses between streaming container files and indexing them."""

from torchdali._data.reader import IndexedFeed
from torchdali._data.stream.containers import Containers
from torchdali._data.stream.cut import CutContainers
from torchdali._data.stream.reader import StreamReader, buffer_for, most_blocks
from torchdali._data.stream.shards import Shards
from torchdali._graph.source import Feed, Setup
from torchdali._storage import urls
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.scope import serving

# A stream holds several blocks in memory.
_LARGEST_STREAMED_UNASKED = 2 << 30
_FOR_STREAMS = "shard_by", "shuffle_blocks", "disk_cache"


class MayStream(StreamReader):
    """A reader that can also index its files, and then read single samples."""

    stream: bool | None = None

    def files(self) -> list[str]:
        raise NotImplementedError

    def containers(self, setup: Setup, fetcher: Fetcher) -> Containers:
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.stream is False and self.has(*_FOR_STREAMS):
            raise ValueError(f"`stream=False` excludes `{'`, `'.join(_FOR_STREAMS)}`")

    def shards(self, setup: Setup, fetcher: Fetcher) -> Shards:
        whole = self.containers(setup, fetcher)
        if not whole.index_paths or buffer_for(whole) == most_blocks(whole):
            return whole
        cut = CutContainers(whole)
        return cut if cut.usual_block_bytes() < whole.usual_block_bytes() else whole

    def _streams_well(self, shards: Shards) -> bool:
        """Whether it mixes well enough, even if each file has but one class."""
        if shards.usual_block_bytes() > _LARGEST_STREAMED_UNASKED:
            return False
        if isinstance(shards, CutContainers):
            return True
        is_wide = buffer_for(shards) >= min(len(shards.paths), most_blocks(shards) // 2)
        return is_wide or not (self.random_shuffle or self.shuffle_after_epoch)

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
                if self._streams_well(shards := self.find_shards(setup)):
                    return self.stream_from(shards, setup)
        return IndexedFeed(self, setup)
