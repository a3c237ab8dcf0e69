"""What the readers that stream have in common."""

import os
import zlib
from typing import Any, Literal

from torchdali._data.cache import default_budget
from torchdali._data.reader import Reader
from torchdali._data.stream.census import Census
from torchdali._data.stream.feed import StreamFeed
from torchdali._data.stream.loading import Loader
from torchdali._data.stream.order import Mark, StreamOrder
from torchdali._data.stream.rounds import Rounds
from torchdali._data.stream.shards import Shards
from torchdali._graph.arguments import Count, Path, Paths, Strings, as_tuple
from torchdali._graph.source import Feed, Setup
from torchdali._runtime.workspace import CPU
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.range_cache import RangeCache
from torchdali._storage.stores.scope import serving

_BUFFER_BYTES, _AHEAD_BYTES = 2 << 30, 512 << 20
# The first batch waits for a quarter of the buffer.
_MOST_BLOCKS = 64
# A round waits for its slowest block, so the blocks of two more have to be on their way.
_PART_AHEAD = 2


def most_blocks(shards: Shards) -> int:
    return _MOST_BLOCKS * shards.buffer_factor


def buffer_for(shards: Shards) -> int:
    """How many blocks are mixed by default."""
    return min(max(_BUFFER_BYTES // shards.usual_block_bytes(), 2), most_blocks(shards))


def _checked(saved: Any) -> dict[str, Any]:
    """A stream's part of a checkpoint."""
    try:
        numbers = [saved["buffer"] - 1, saved["shard_id"], *Mark(*saved["mark"])]
        numbers += saved["counts"] or []
        if all(isinstance(number, int) and number >= 0 for number in numbers):
            return saved
    except (TypeError, KeyError):
        pass
    raise ValueError("the checkpoint is damaged, or is from a reader that did not stream")


class StreamReader(Reader):
    shard_by: Literal["samples", "files"] = "samples"
    shuffle_blocks: Count | None = None
    disk_cache: Path | None = None
    disk_cache_bytes: int | None = None

    combines_shuffles = True

    def check(self) -> None:
        super().check()
        budget = self.disk_cache_bytes
        if budget is not None and (self.disk_cache is None or budget < 0):
            raise ValueError("`disk_cache_bytes` must not be negative, and needs `disk_cache`")

    def shards(self, setup: Setup, fetcher: Fetcher) -> Shards:
        raise NotImplementedError

    def find_shards(self, setup: Setup) -> Shards:
        folder = self.disk_cache
        cache = None if folder is None else RangeCache(os.fspath(folder), self.disk_cache_bytes)
        return self.shards(setup, Fetcher(setup.workspace, cache))

    def open(self, setup: Setup) -> Feed:
        with serving(setup.workspace):
            return self.stream_from(self.find_shards(setup), setup)

    def stream_from(self, shards: Shards, setup: Setup) -> Feed:
        if self.cache == "gpu":
            raise ValueError('a reader that streams has no cache="gpu"; use cache="host"')
        by_files, count = self.shard_by == "files", len(shards.paths)
        if by_files and count < self.num_shards:
            raise ValueError(f"{count} files cannot be split into {self.num_shards} shards")
        saved = None if setup.saved is None else _checked(setup.saved.get("stream"))
        fitting = _AHEAD_BYTES // shards.usual_block_bytes()
        buffer = self.shuffle_blocks or buffer_for(shards)
        buffer, settings = saved["buffer"] if saved else buffer, self.order_settings(setup)
        order = StreamOrder(
            **settings, shards=shards, census=Census(shards), by_files=by_files, buffer=buffer
        )
        order.census.restore(saved["counts"] if saved else None)
        # How many bad samples are too many depends on the size of the data set.
        if setup.skips_bad_samples and shards.counts_quickly:
            order.census.total()
        identity = zlib.crc32(order.census.pieces().tobytes()) if order.needs_census else None
        if saved and identity is not None and saved.get("blocks") not in (None, identity):
            raise ValueError("the checkpoint is from files with other numbers of samples")
        start = order.epoch_with(0)  # It refuses more shards than samples.
        # The mark of another rank, or of an earlier job, says nothing about this one's rounds.
        if saved and saved["shard_id"] == self.shard_id and setup.start.samples:
            start = Mark(*saved["mark"])
        budget = default_budget(CPU) if self.cache_bytes is None else self.cache_bytes
        loader = Loader(shards, setup.workspace, budget if self.cache else 0)
        ahead = max(min(fitting, most_blocks(shards) // _PART_AHEAD), 1)
        rounds = Rounds(order, loader, setup.workspace, ahead, start)
        return StreamFeed(rounds, setup.workspace, identity)


class ColumnReader(StreamReader):
    """Gives an output for each column of a table."""

    paths: Paths
    columns: Strings

    def output_count(self) -> int:
        return len(as_tuple(self.columns))

    def check(self) -> None:
        super().check()
        if not self.output_count():
            raise ValueError("`columns` must not be empty")
