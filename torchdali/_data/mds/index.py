"""Reads the index.json of a folder of MDS shards."""

import functools
import json
from typing import Any, NamedTuple

from torchdali._data.mds import hashes
from torchdali._data.stream.paths import file_in
from torchdali._storage import storage, urls

INDEX = "index.json"


class Columns(NamedTuple):
    """In the order in which a sample stores them. A size is None if it varies."""

    names: tuple[str, ...]
    encodings: tuple[str, ...]
    sizes: tuple[int | None, ...]


class Shard(NamedTuple):
    """``size`` is that of its contents, after any decompression. ``hash`` is of the stored file."""

    path: str
    samples: int
    size: int
    compression: str | None
    columns: Columns
    hash: hashes.Hash | None


# Thousands of shards share one.
_columns = functools.lru_cache(Columns)


def _count(value: Any) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 32:
        raise TypeError(f"{value!r:.40} is not a count")
    return value


def _shard(entry: dict[str, Any], folder: str, index: str) -> Shard:
    if (entry["format"], entry["version"]) != ("mds", 2):
        raise TypeError(f"a shard is {entry['format']}, version {entry['version']}")
    sizes = tuple(None if size is None else _count(size) for size in entry["column_sizes"])
    names, encodings = (tuple(map(str, entry[f"column_{key}"])) for key in ("names", "encodings"))
    if not len(names) == len(encodings) == len(sizes):
        raise TypeError("the lists that describe the columns differ in length")
    path, compression = file_in(folder, entry["raw_data"]["basename"], index), entry["compression"]
    # In its local folder, MosaicML's library replaces a shard by its contents.
    if compression and not (urls.local_path(path) and storage.exists(path)):
        path = file_in(folder, entry["zip_data"]["basename"], index)
        compression = str(compression).partition(":")[0]
    else:
        compression = None
    counts = _count(entry["samples"]), _count(entry["raw_data"]["bytes"])
    if 4 * counts[0] > counts[1]:
        raise TypeError(f"{counts[0]} samples do not fit into {counts[1]} bytes")
    listed = entry["zip_data" if compression else "raw_data"].get("hashes") or {}
    columns = _columns(names, encodings, sizes)
    return Shard(path, *counts, compression, columns, hashes.choose(listed, index))


def read_index(path: str) -> list[Shard]:
    """``path`` is the index, or its folder."""
    index = path if urls.file_name(path).endswith(".json") else storage.join(path, INDEX)
    contents = storage.read_bytes(index)
    try:
        entries = json.loads(contents)["shards"]
        return [_shard(entry, storage.parent(index), index) for entry in entries]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"{index} is not an index of MDS shards of version 2: {error!r}") from None
