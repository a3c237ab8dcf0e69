"""Finds the keys and values of an LMDB database by walking the tree in its data file.

The `lmdb` package cannot serve for this: its cursors load every value, so that an index would cost
a whole epoch; a file that is cut off ends the process with SIGBUS; and it refuses a database that
is already open in the process.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from typing_extensions import Self

from torchdali._data.containers.records import RecordIndex, cut_off, join_ranges
from torchdali._data.lmdb.caffe import TensorLists, parse_datums
from torchdali._runtime.batch import owners_of, starts_of
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage import storage, urls
from torchdali._storage.batches import FileRanges, regular
from torchdali._storage.contents import ContainerFiles, Contents

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
# By the version of the data format: the size of a page's header. 1 is LMDB 0.9, and 3 is LMDB 1.0.
_HEADER_BYTES = {1: 16, 3: 24}
# The page size; the main database's flags, depth, entries and root; the transaction's number.
_META = struct.Struct("<24xI44x4xHH24xQQ8xQ")
_BRANCH, _LEAF, _DUPLICATES = 1, 2, 4
_NODE = np.dtype([("size", "<u4"), ("flags", "<u2"), ("key_size", "<u2")])
_OVERFLOWS, _MAX_DEPTH, _BYTES_AT_ONCE = 1, 32, 4 << 20


class LmdbIndex(RecordIndex):
    """The values of several databases, each in the order of its keys."""

    extensions, signature = ("mdb", "lmdb"), rb"(.{16}|.{24})\xde\xc0\xef\xbe"
    parsers = (
        lambda record: {"image": parse_datums(record, has_image=True, has_label=True)[0]},
        lambda record: {"image": TensorLists(record).images()},
        lambda record: {"image": record},
    )

    def __init__(self, databases: Sequence[str], limits: Limits) -> None:
        files = ContainerFiles(storage.concurrently(_data_file, databases), limits)
        trees = files.index(lambda contents, _: _Tree(contents))
        super().__init__(files, [tree.places for tree in trees])
        self._databases = databases
        self._keys = b"".join(tree.keys for tree in trees)
        self._key_edges = np.concatenate([[0], *(tree.key_sizes for tree in trees)]).cumsum()

    @classmethod
    def of_file(cls, path: str, limits: Limits) -> Self:
        is_in_folder = urls.file_name(path) == "data.mdb" and storage.parent(path)
        return cls([storage.parent(path) if is_in_folder else path], limits)

    def describe(self, record: int) -> str:
        key = self._keys[self._key_edges[record] : self._key_edges[record + 1]]
        readable = key.decode(errors="backslashreplace").replace("\0", r"\x00")
        return f"{self._databases[self.file_numbers[record]]} at key {readable}"


def _data_file(database: str) -> str:
    """A database is a folder, or with LMDB's NOSUBDIR a single file."""
    path = storage.join(database, "data.mdb")
    try:
        storage.size_of(path)
    except (FileNotFoundError, NotADirectoryError):
        try:
            storage.read_bytes(regular(database), 0, 1)
        except (FileNotFoundError, IsADirectoryError):
            raise FileNotFoundError(f"there is no LMDB database: {path} does not exist") from None
        return database
    return path


class _Tree:
    def __init__(self, contents: Contents) -> None:
        self.path, self._contents = contents.path, contents
        depth, entries, root = self._read_meta()
        contents.admit(entries, 0, 0)
        self._size, self._workspace = contents.finish(), Workspace(CPU, 8)
        self._ranges = None if contents.copy else FileRanges([self.path])
        pages = np.array([root] if entries else [], np.uint64).view(np.int64)
        for _ in range(depth - 1):
            pages = np.concatenate([pages[:0], *map(self._children, self._in_runs(pages))])
        none = np.empty(0, np.int64)
        parts = [(none.view(np.uint8), none, none, none), *map(self._entries, self._in_runs(pages))]
        keys, self.key_sizes, starts, sizes = map(np.concatenate, zip(*parts, strict=True))
        self.keys, self.places = keys.tobytes(), (starts, sizes)
        if len(starts) != entries:
            raise ValueError(f"{self.path} is damaged: it has {len(starts)} of {entries} entries")

    def _read_meta(self) -> tuple[int, int, int]:
        head = self._contents.read(0, 32)
        for version, header in _HEADER_BYTES.items():
            if head[header : header + 8] == _MAGIC + struct.pack("<I", version):
                break
        else:
            raise ValueError(f"{self.path} is not the data file of a 64-bit LMDB 0.9 or 1.0")
        self._header, self._version = header, version
        first = self._meta_at(0)
        self._page_size = first[0]
        if self._page_size not in (1 << bits for bits in range(8, 17)):
            raise self._damaged(0)
        # The first two pages take turns to describe the latest transaction.
        _, flags, depth, entries, root, _ = max(
            first, self._meta_at(self._page_size), key=lambda meta: meta[-1]
        )
        if flags & _DUPLICATES:
            raise ValueError(f"{self.path} has several values per key, which is not supported")
        if depth > _MAX_DEPTH:
            raise self._damaged(0)
        return depth, entries, root

    def _meta_at(self, page: int) -> tuple[int, ...]:
        meta = self._contents.read(page + self._header, _META.size)
        if len(meta) < _META.size:
            raise cut_off(self._contents, page, part="data")
        if not meta.startswith(_MAGIC):
            raise self._damaged(page)
        return _META.unpack(meta)

    def _damaged(self, offset: int) -> ValueError:
        return ValueError(f"{self.path} is damaged in the page at offset {offset}")

    def _check(self, valid: np.ndarray, pages: np.ndarray) -> None:
        if not valid.all():
            raise self._damaged(int(pages[valid.argmin()]) * self._page_size)

    def _check_inside(self, pages: np.ndarray, sizes: np.ndarray | int) -> None:
        inside = (pages >= 0) & (pages <= (self._size - sizes) // self._page_size)
        if not inside.all():
            offset = int(pages[inside.argmin()]) % 2**64 * self._page_size
            raise cut_off(self._contents, offset, part="data")

    def _in_runs(self, pages: np.ndarray) -> Iterator[np.ndarray]:
        self._check_inside(pages, self._page_size)
        # Pages that are reached twice could make a small file describe a huge tree.
        ordered = np.sort(pages)
        self._check(ordered[1:] != ordered[:-1], ordered)
        count = _BYTES_AT_ONCE // self._page_size
        return (pages[first : first + count] for first in range(0, len(pages), count))

    def _read(self, pages: np.ndarray) -> np.ndarray:
        starts, size = pages * self._page_size, self._page_size
        if self._ranges is None:  # The copy's file may still grow, which counts as a change.
            return np.frombuffer(b"".join(self._contents.read(s, size) for s in starts), np.uint8)
        where = np.zeros_like(pages), starts, np.full_like(pages, size)
        return self._ranges.read(*where, self._workspace).data.numpy()

    def _nodes(self, pages: np.ndarray, kind: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The bytes of some pages, their nodes, and where in those bytes the nodes' keys are."""
        size, header = self._page_size, self._header
        data = self._read(pages)
        words = data.view("<u2").reshape(len(pages), -1)
        # The newer format counts from the end of the header.
        origin = header if self._version > 1 else 0
        flags, table_end = words[:, header // 2 - 3 : header // 2 - 1].T.astype(np.int64)
        counts = (table_end + origin - header) // 2
        fits = (counts >= 0) & (counts * (2 + _NODE.itemsize) <= size - header)
        self._check(fits & (flags & 0x7F == kind), pages)
        owners = owners_of(counts)
        slots = np.arange(len(owners)) - starts_of(counts)[owners] + header // 2
        at = words[owners, slots].astype(np.int64) + origin
        self._check((at >= header) & (at + _NODE.itemsize <= size), pages[owners])
        at += owners * size
        return data, join_ranges(data, at, _NODE.itemsize).view(_NODE), at + _NODE.itemsize

    def _children(self, pages: np.ndarray) -> np.ndarray:
        _, nodes, _ = self._nodes(pages, _BRANCH)
        return nodes["size"] | nodes["flags"].astype(np.int64) << 32

    def _entries(self, pages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The keys and their sizes, and the starts and sizes of the values."""
        data, nodes, keys_at = self._nodes(pages, _LEAF)
        if (nodes["flags"] > _OVERFLOWS).any():
            raise ValueError(
                f"{self.path} is damaged, or holds named databases in place of records"
            )
        key_sizes, sizes = nodes["key_size"].astype(np.int64), nodes["size"].astype(np.int64)
        owners, within = np.divmod(keys_at - 1, self._page_size)
        skipped = key_sizes + (key_sizes & 1 if self._version > 1 else 0)
        # A large value has pages of its own, and the node holds the number of the first.
        large, within = nodes["flags"] == _OVERFLOWS, within + 1 + skipped
        stored = np.where(large, 8, sizes)
        self._check(within + stored <= self._page_size, pages[owners])
        self._check(np.bincount(owners, key_sizes, len(pages)) <= self._page_size, pages)
        own_pages = join_ranges(data, (keys_at + skipped)[large], 8).view("<i8")
        self._check_inside(own_pages, sizes[large] + self._header)
        starts = pages[owners] * self._page_size + within
        starts[large] = own_pages * self._page_size + self._header
        return join_ranges(data, keys_at, key_sizes), key_sizes, starts, sizes
