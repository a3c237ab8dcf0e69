"""The reader of MDS shards. A block is a whole shard."""

from collections.abc import Sequence

import numpy as np

from torchdali._data.arrow.columns import arrow, reading
from torchdali._data.containers.reader import as_paths
from torchdali._data.containers.records import join_ranges
from torchdali._data.mds import hashes
from torchdali._data.mds.encodings import Decode, decoder_of
from torchdali._data.mds.index import Columns, Shard, read_index
from torchdali._data.stream.blocks import Block, Damaged, row_names
from torchdali._data.stream.reader import ColumnReader
from torchdali._data.stream.shards import Shards
from torchdali._graph.arguments import as_tuple, suggestion
from torchdali._graph.source import Setup
from torchdali._runtime.limits import Limits, too_many_bytes
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.resource import Bytes

_CODECS = {"br": "brotli", "bz2": "bz2", "gz": "gzip", "snappy": "snappy", "zstd": "zstd"}
_WORD = np.dtype("<u4")


def _decoders(shard: Shard, wanted: Sequence[str]) -> list[tuple[int, Decode]]:
    names, encodings, _ = shard.columns
    chosen = []
    for name in wanted:
        if name not in names:
            raise ValueError(f"{shard.path} has no column {name!r}. {suggestion(name, names)}")
        if (decode := decoder_of(encoding := encodings[column := names.index(name)])) is None:
            raise ValueError(
                f"the column {name!r} of {shard.path} has the encoding {encoding!r}, which is not "
                "supported"
            )
        chosen.append((column, decode))
    return chosen


def _decompressed(data: Bytes, shard: Shard) -> Bytes:
    if (codec := _CODECS.get(shard.compression or "")) is None:
        raise ValueError(f"{shard.path} is compressed with the unknown {shard.compression!r}")
    pa = arrow()
    with reading(shard.path):
        if codec == "snappy":
            return memoryview(pa.decompress(data, shard.size, codec))
        return pa.input_stream(pa.py_buffer(data), compression=codec).read(shard.size + 1)


def _places(data: np.ndarray, count: int, columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The start and the size of every cell. A sample starts with those sizes that vary."""
    words = data[: (count + 2) * _WORD.itemsize]
    if len(words) < (count + 2) * _WORD.itemsize or words.view(_WORD)[0] != count:
        raise ValueError(f"it does not have the {count} samples that its index lists")
    edges, varies = words.view(_WORD)[1:].astype(np.int64), [not size for size in columns.sizes]
    head = sum(varies) * _WORD.itemsize
    if (np.diff(edges) < head).any() or edges[-1] != len(data):
        raise ValueError("the offsets of its samples are out of order")
    sizes = np.tile(np.array([size or 0 for size in columns.sizes], np.int64), (count, 1))
    sizes[:, varies] = join_ranges(data, edges[:-1], head).view(_WORD).reshape(count, sum(varies))
    ends = edges[:-1, None] + head + sizes.cumsum(axis=1)
    if (is_wrong := ends[:, -1] != edges[1:]).any():
        raise ValueError(f"the cells of sample {is_wrong.argmax()} do not add up to its size")
    return ends - sizes, sizes


class MdsShards(Shards):
    def __init__(
        self, shards: list[Shard], wanted: Sequence[str], fetcher: Fetcher, limits: Limits
    ) -> None:
        super().__init__([shard.path for shard in shards], fetcher, limits)
        self._shards = shards
        examples = {shard.columns: shard for shard in shards}
        self._decoders = {columns: _decoders(shard, wanted) for columns, shard in examples.items()}

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return [np.array([self._shards[file].samples]) for file in files]

    def block_bytes(self, file: int) -> int:
        return self._shards[file].size

    def load(self, file: int, block: int) -> Block:
        shard, path, limit = self._shards[file], self.paths[file], self.limits.max_sample_bytes
        if shard.size > limit:
            raise ValueError(too_many_bytes(path, shard.size, limit))
        stored = self.fetcher.whole(path, limit)
        if shard.hash and not hashes.matches(stored, shard.hash):
            raise Damaged(f"{path} is damaged: its {shard.hash[0]} hash is not that in its index")
        data = np.frombuffer(
            _decompressed(stored, shard) if shard.compression else stored, np.uint8
        )
        try:
            if len(data) != shard.size:
                raise ValueError(f"it has {len(data)} bytes, but its index says {shard.size}")
            starts, sizes = _places(data, shard.samples, shard.columns)
            decoders = self._decoders[shard.columns]
            cells = [decode(data, starts[:, at], sizes[:, at]) for at, decode in decoders]
        except ValueError as error:
            raise Damaged(f"cannot read {path}: {error}") from None
        return Block.of(cells, [row_names(path, 0, shard.samples)], len(data))


class Mds(ColumnReader, path="readers.MDS"):
    """Streams the MDS shards of MosaicML's ``streaming``. Returns an output for each column.

    Bytes, strings, JSON, JPEG and PNG come as 1-D uint8, and "pil" as HWC pixels. Numbers and
    arrays keep their types. The other arguments are as in ``readers.parquet``, with shards in place
    of row groups.

    Args:
        paths: folders that each have an ``index.json``, or those files.
        columns: their names.
    """

    def shards(self, setup: Setup, fetcher: Fetcher) -> Shards:
        paths = as_paths(self.paths)
        if not (shards := [shard for path in paths for shard in read_index(path)]):
            raise ValueError(f"the index of {paths[0]} lists no shards")
        return MdsShards(shards, as_tuple(self.columns), fetcher, setup.workspace.limits)
