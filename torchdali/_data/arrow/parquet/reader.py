"""The reader of Parquet files."""

import functools
import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchdali._data.arrow.columns import Column, arrow, reading
from torchdali._data.arrow.parquet.chunks import NO_FILE, Groups, Search, is_plain, search_all
from torchdali._data.arrow.parquet.footer import MAGIC, Footer, Leaf, Schema
from torchdali._data.arrow.tables import Head, Open, TableReader, Tables
from torchdali._data.containers.reader import as_paths
from torchdali._data.stream.blocks import Block, Cells, Damaged
from torchdali._data.stream.held import Held
from torchdali._data.stream.in_files import InFiles
from torchdali._data.stream.paths import expand, files_under
from torchdali._data.stream.shards import Place, Shards
from torchdali._graph.source import Setup
from torchdali._storage import storage
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.local import version_of
from torchdali._storage.stores.resource import Bytes

_TRAILER_BYTES = 8
EXTENSIONS = ".parquet", ".parq", ".pq"
# Such a file is read whole with its footer, which saves a request.
_SMALL_FILE_BYTES = 1 << 20
# Values from a dictionary may grow without limit, so the rows are decoded in runs.
_LEAST_ROWS_AT_ONCE = 1024
# After values could not stay in their files, because they had shrunk or were not cached.
_TURNS_BETWEEN_TRIES = 8


class _File(io.RawIOBase):
    """pyarrow asks for each column of a row group in one read, and takes it without a copy.

    Attributes:
        failure: of the storage. It must not pass for damage.
    """

    def __init__(self, fetcher: Fetcher, path: str, held: Held) -> None:
        self._fetcher, self._path, self._size = fetcher, path, fetcher.size(path)
        self._held, self._position = held, 0
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = min(max(offset + (0, self._position, self._size)[whence], 0), self._size)
        return self._position

    def read_buffer(self, count: int) -> Bytes:
        start, end = self._position, min(self._position + count, self._size)
        self._position = end
        if found := self._held.find(start, end - start):
            part, offset = found
            return part.data[offset : offset + end - start]
        try:
            return self._fetcher.read(self._path, start, end)
        except Exception as error:
            self.failure = error
            raise

    def read(self, count: int = -1) -> bytes:
        return bytes(self.read_buffer(self._size if count < 0 else count))


class _Details(NamedTuple):
    """
    Attributes:
        chunks: for each row group, those of the leaves that are read.
        whole: the file, if it has come with its footer and has not been used yet.
    """

    footer: Footer
    plain: list[Leaf | None]
    chunks: np.ndarray
    whole: list[bytes]


def _groups(head: Head, parts: list[int]) -> Groups:
    return [(int(head.counts[part]), head.details.chunks[part].tolist()) for part in parts]


class ParquetFiles(Tables):
    files_at_once = 128
    # Footers are alike, so the last one tells how much to ask for.
    _tail_bytes = 16 << 10
    _turns_to_wait = 0
    _last_schema: tuple[tuple[bytes, ...], Schema] | None = None

    def _footer(self, path: str) -> tuple[bytes, list[bytes]]:
        """Also returns the whole file, if that has come with it."""
        tail = bytes(self.fetcher.edge(path, -self._tail_bytes))
        length, size = (
            int.from_bytes(tail[-8:-4], "little") + _TRAILER_BYTES,
            self.fetcher.size(path),
        )
        if tail.endswith(b"PARE"):
            raise ValueError(f"{path} is encrypted, which is not supported")
        if not tail.endswith(MAGIC) or length + len(MAGIC) > size:
            raise ValueError(f"{path} is cut off or is no Parquet file: it has no footer")
        if length > self.limits.max_sample_bytes:
            raise ValueError(f"{path} is damaged: its footer claims {length} bytes")
        if length > len(tail):
            self._tail_bytes = length * 5 // 4
            tail = self.fetcher.peek(path, size - length, size - len(tail)) + tail
        if size <= _SMALL_FILE_BYTES and storage.is_url(path) and not self.fetcher.has_cache:
            self._tail_bytes = max(self._tail_bytes, size + size // 4)
        return tail[-length:], [tail] * (len(tail) == size)

    def read_head(self, path: str) -> Head:
        data, whole = self._footer(path)
        footer, known = Footer(path, data), self._last_schema
        if known is None or known[0] != footer.schema_bytes:
            known = self._last_schema = footer.schema_bytes, footer.schema(self.wanted)
        counts, sizes, chunks = footer.row_groups(schema := known[1])
        starts, stored, plain = chunks[..., 0], chunks[..., 1], chunks[..., 2]
        most = min(size := self.fetcher.size(path), self.limits.max_sample_bytes)
        # Nothing is read for a chunk that cannot be right, so pyarrow will judge it.
        is_false = (chunks < 0).any(axis=2) | (stored > most) | (starts > size - stored)
        chunks[is_false | (plain > self.limits.max_sample_bytes)] = -1
        return Head(schema.columns, counts, sizes, _Details(footer, schema.plain, chunks, whole))

    def _read_local(self, places: list[Place], threads: int, stays: bool) -> dict[Place, Block]:
        """``stays``: leave large strings in their files."""
        fetcher, limit, searches, blocks = self.fetcher, self.limits.max_sample_bytes, [], {}
        for file, block in places:
            path, groups = self.paths[file], _groups(head := self.head(file), head.parts_of(block))
            if not all(is_plain(leaf, groups) for leaf in head.details.plain):
                return {}
            own = os.fsencode(path), groups, head.details.plain
            searches.append(Search(*own, fetcher.memory.take, limit, file if stays else NO_FILE))
        search_all(searches, threads)
        for (file, block), search in zip(places, searches, strict=True):
            if all(search.is_found):
                fetcher.pin(path := self.paths[file], version_of(search.status))
                names = self.head(file).names(path, block, len(search.table))
                blocks[file, block] = Block(
                    search.kinds, search.table, names, search.nbytes, search.owners
                )
        return blocks

    def load_together(self, places: list[Place], threads: int) -> dict[Place, Block]:
        blocks: dict[Place, Block] = {}
        self._turns_to_wait -= 1
        if self.in_files is not None and self._turns_to_wait <= 0:
            blocks = self._read_local(places, threads, stays=True)
            self._turns_to_wait = 0 if blocks else _TURNS_BETWEEN_TRIES
        if rest := [place for place in places if place not in blocks]:
            blocks |= self._read_local(rest, threads, stays=False)
        # The others are read again, so that must be rare.
        self.loads_together &= 2 * len(blocks) >= len(places)
        self.fetcher.counts.add("parquet.together", len(blocks))
        return blocks

    def read_block(self, path: str, head: Head, parts: list[int]) -> tuple[list[Cells], int]:
        fetcher, groups = self.fetcher, _groups(head, parts)
        # It serves only once, so that a later epoch notices if the file has changed.
        whole, head.details.whole[:] = memoryview(b"".join(head.details.whole)), []
        held = Held(
            ((start, size) for _, own in groups for start, size, *_ in own),
            lambda start, end: whole[start:end] if whole else fetcher.read(path, start, end),
        )
        plain = {at: leaf for at, leaf in enumerate(head.details.plain) if is_plain(leaf, groups)}
        limit = self.limits.max_sample_bytes
        search_all(
            [search := Search(held, groups, [*plain.values()], fetcher.memory.take, limit)], 1
        )
        found = {at: search.cells(n) for n, at in enumerate(plain) if search.is_found[n]}
        nbytes = search.nbytes
        fetcher.counts.add("parquet.native", len(found))
        if rest := {at: column for at, column in enumerate(head.columns) if at not in found}:
            columns = [*rest.values()]
            open_part = self._opener(path, head, columns, _File(fetcher, path, held))
            cells, more = self.from_batches(path, head, parts, columns, open_part)
            fetcher.counts.add("parquet.pyarrow", len(rest))
            found, nbytes = found | dict(zip(rest, cells, strict=True)), nbytes + more
        return [found[at] for at in range(len(found))], nbytes

    def _opener(self, path: str, head: Head, columns: list[Column], source: _File) -> Open:
        footer, names = head.details.footer, [*dict.fromkeys(c.stored for c in columns)]

        def open_part(part: int) -> Iterator[Any]:
            rows = max(
                self.limits.max_sample_bytes // int(head.sizes[part] + 1), _LEAST_ROWS_AT_ONCE
            )
            try:
                with reading(f"row group {part} of {path}"):
                    file = arrow("parquet").ParquetFile(
                        source,
                        metadata=footer.metadata,
                        pre_buffer=False,
                        page_checksum_verification=True,
                    )
                    rows = min(rows, int(head.counts[part]))
                    yield from file.iter_batches(rows, [part], names, use_threads=False)
            except Damaged as damage:
                raise source.failure or damage from None

        return open_part


class Parquet(TableReader, path="readers.Parquet"):
    """Streams Parquet files, from a disk or from any URL. Returns an output for each column.

    Bytes and strings come as 1-D uint8, numbers as scalars, and lists as arrays. An image column of
    Hugging Face's gives the encoded bytes. Sharding, shuffling and padding are as in
    ``readers.file``.

    Args:
        paths: files, folders, or patterns such as ``data/train-*.parquet``.
        columns: their names. A dot leads into a struct, as in ``objects.bbox``.
        nulls: "empty" gives an empty tensor for null bytes, strings and lists. Otherwise a row with
            a null is a bad sample.
        shard_by: "files" deals out whole files, so that their samples need not be counted.
        shuffle_blocks: how many blocks are mixed at a time. A block is a row group, or several
            small ones. By default as many as fit in 2 GiB, from 2 to 64.
        disk_cache: a folder that keeps what was downloaded. The ranks of a node may share it.
        disk_cache_bytes: its limit; by default half of the free space.
    """

    def shards(self, setup: Setup, fetcher: Fetcher) -> Shards:
        in_folder = functools.partial(files_under, extensions=EXTENSIONS)
        paths = expand(as_paths(self.paths), EXTENSIONS[0], in_folder)
        files = self.tables(ParquetFiles, paths, setup, fetcher)
        files.loads_together = not any(map(storage.is_url, paths))
        if files.loads_together and self.cache is None:
            files.in_files = InFiles(files.paths, fetcher)
        return files
