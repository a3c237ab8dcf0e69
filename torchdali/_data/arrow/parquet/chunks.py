"""Reads the column chunks of some row groups, and lets the helper find the values of plain columns.

pyarrow would copy each value several times, and spend far longer under the GIL.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._data.arrow.columns import Column, arrow, is_bytes
from torchdali._data.stream.blocks import Cells
from torchdali._data.stream.held import Held
from torchdali._kernels import native
from torchdali._storage.stores.resource import Room

# As `Chunk` in parquet_pages.c: its start, its size, its size once decompressed, and its codec.
Chunk = list[int]
# The number of rows of each row group, and its chunks.
Groups = list[tuple[int, list[Chunk]]]
# None, and Snappy.
_CODECS = 0, 1
_WIDTHS = {"BYTE_ARRAY": 0, "INT32": 4, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}
# As `Cell` in parquet_pages.c.
_CELL_BYTES = 16


class Leaf(NamedTuple):
    """A column that has one value in each row, of a type that needs no conversion.

    Attributes:
        place: among the leaves that are read.
        width, level: as in ``Job``.
    """

    place: int
    dtype: torch.dtype
    width: int
    level: int


class Leaves(NamedTuple):
    """Parquet stores each leaf of a nested column apart.

    Attributes:
        read: the numbers of those that the wanted columns are made of.
        plain: for each wanted column, its leaf if the helper can read it.
    """

    read: list[int]
    plain: list[Leaf | None]


def _plain_leaf(column: Column, stored: list[Any]) -> Leaf | None:
    name = ".".join(column.route)
    places = [place for place, leaf in enumerate(stored) if leaf.path == name]
    if len(places) != 1 or (leaf := stored[places[0]]).max_repetition_level:
        return None
    width, level = _WIDTHS.get(leaf.physical_type), leaf.max_definition_level
    if is_bytes(column.kind):
        return Leaf(places[0], torch.uint8, 0, level) if width == 0 else None
    dtype = torch.from_numpy(np.empty(0, column.kind.to_pandas_dtype())).dtype
    # Small integers are stored in four bytes, of which the first are the value.
    fits = width == max(dtype.itemsize, 4) and dtype not in (torch.bool, torch.float16)
    is_float = leaf.physical_type in ("FLOAT", "DOUBLE")
    if width and fits and is_float == arrow().types.is_floating(column.kind):
        return Leaf(places[0], dtype, width, level)
    return None


def leaves_of(columns: Sequence[Column], schema: Any) -> Leaves:
    """``schema`` is Parquet's own, and not Arrow's."""
    stored, names = [*map(schema.column, range(len(schema)))], [f"{c.stored}." for c in columns]
    read = [at for at, leaf in enumerate(stored) if f"{leaf.path}.".startswith((*names,))]
    return Leaves(read, [_plain_leaf(column, [stored[at] for at in read]) for column in columns])


def list_chunks(footer: bytes, groups: int, leaves: int) -> np.ndarray | None:
    """A ``Chunk`` for each row group and leaf. pyarrow aborts the process for a damaged one."""
    if groups * leaves > len(footer):
        return None
    chunks = np.empty((groups, leaves, 4), np.int64)
    is_sound = native.library().list_chunks(footer, len(footer), groups, leaves, chunks.ctypes.data)
    return chunks if is_sound else None


def is_plain(leaf: Leaf | None, groups: Groups) -> bool:
    return leaf is not None and all(own[leaf.place][3] in _CODECS for _, own in groups)


class Search:
    """For the cells of some columns that are all plain, in some row groups that are ``held``.

    Args:
        leaves: by the number of the output.
        limit: in bytes, for all the values together.
    """

    def __init__(
        self, held: Held, groups: Groups, leaves: dict[int, Leaf], room: Room, limit: int
    ) -> None:
        self._leaves, self._limit = leaves, limit
        self.jobs: list[tuple[int, ...]] = []
        wanted = [(leaf, rows, own[leaf.place]) for leaf in leaves.values() for rows, own in groups]
        room_size = sum(plain_size for *_, (_, _, plain_size, codec) in wanted if codec)
        if not wanted or room_size > limit:
            return
        plain = np.frombuffer(room(room_size), np.uint8)
        self._found = np.empty((len(leaves), sum(rows for rows, _ in groups), 2), np.int64)
        self._owners, free, cells = {id(plain): plain}, plain.ctypes.data, self._found.ctypes.data
        for leaf, rows, (start, size, plain_size, codec) in wanted:
            address = 0
            if place := held.find(start, size):
                address = (part := place[0]).ctypes.data + place[1]
                self._owners |= {} if codec else {id(part): part}
            where = address, size if place else 0, free, plain_size if codec else 0
            self.jobs.append((*where, codec, leaf.width, leaf.level, rows, cells))
            free, cells = free + where[-1], cells + rows * _CELL_BYTES

    def result(self, sizes: list[int]) -> tuple[dict[int, Cells], int]:
        """Given what the helper says of each job."""
        columns, each, total = {}, len(sizes) // max(len(self._leaves), 1), 0
        for at, (output, leaf) in enumerate(self._leaves.items() if sizes else ()):
            if min(own := sizes[at * each : (at + 1) * each]) >= 0:
                # A number's shape is empty, and a string's is its size.
                shapes = self._found[at, :, 1 : 1 if leaf.width else 2]
                columns[output] = Cells(leaf.dtype, self._found[at, :, 0], shapes, self._owners)
                total += sum(own)
        if not columns or total > self._limit:
            return {}, 0
        return columns, sum(map(len, self._owners.values()))


def find_cells(searches: list[Search], threads: int) -> list[tuple[dict[int, Cells], int]]:
    """For each, the columns that the helper could read, and how much memory they hold on to."""
    jobs = np.array([job for search in searches for job in search.jobs], np.int64)
    sizes = np.empty(len(jobs), np.int64)
    native.library().find_cells(jobs.ctypes.data, len(jobs), threads, sizes.ctypes.data)
    remaining = iter(sizes.tolist())
    return [search.result([*islice(remaining, len(search.jobs))]) for search in searches]
