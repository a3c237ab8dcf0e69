"""Reads the column chunks of some row groups, and lets the helper find the values of plain columns.

pyarrow would copy each value several times, and spend far longer under the GIL.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._data.arrow.columns import Column, arrow, is_bytes
from torchdali._data.stream.blocks import Cells
from torchdali._data.stream.held import Held
from torchdali._kernels import native

# As `Chunk` in parquet_pages.c: its start, its size, its size once decompressed, and its codec.
Chunk = list[int]
_UNCOMPRESSED, _SNAPPY = 0, 1
_WIDTHS = {"BYTE_ARRAY": 0, "INT32": 4, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}
# As `Job` and `Cell` in parquet_pages.c.
_JOB_ROWS, _CELL_BYTES = 7, 16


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


def plain_cells(
    held: Held,
    groups: list[tuple[int, list[Chunk]]],
    leaves: Sequence[Leaf | None],
    room: Callable[[int], memoryview],
    limit: int,
) -> tuple[dict[int, Cells], int]:
    """The cells of those columns that the helper can read, and how much memory they hold on to.

    Args:
        groups: the number of rows of each, and its chunks.
        limit: in bytes, for all the values together.
    """
    chosen = {
        output: leaf
        for output, leaf in enumerate(leaves)
        if leaf and all(chunks[leaf.place][3] in (_UNCOMPRESSED, _SNAPPY) for _, chunks in groups)
    }
    wanted = [(leaf, rows, own[leaf.place]) for leaf in chosen.values() for rows, own in groups]
    room_size = sum(plain_size for *_, (_, _, plain_size, codec) in wanted if codec)
    if not wanted or room_size > limit:
        return {}, 0
    plain = np.frombuffer(room(room_size), np.uint8)
    found = np.empty((len(chosen), sum(rows for rows, _ in groups), 2), np.int64)
    owners, jobs, free, cells = {id(plain): plain}, [], plain.ctypes.data, found.ctypes.data
    for leaf, rows, (start, size, plain_size, codec) in wanted:
        if (place := held.find(start, size)) is None:
            return {}, 0
        part, offset = place
        if not codec:
            owners[id(part)], plain_size = part, 0
        where = part.ctypes.data + offset, size, free, plain_size
        jobs.append((*where, codec, leaf.width, leaf.level, rows, cells))
        free, cells = free + plain_size, cells + rows * _CELL_BYTES
    table = np.array(jobs, np.int64)
    native.library().find_cells(table.ctypes.data, len(table))
    rows_left = table[:, _JOB_ROWS].reshape(len(chosen), -1).sum(axis=1).tolist()
    columns = {
        # A number's shape is empty, and a string's is its size.
        output: Cells(leaf.dtype, own[:, 0], own[:, 1 : 1 if leaf.width else 2], owners)
        for (output, leaf), own, left in zip(chosen.items(), found, rows_left, strict=True)
        if not left
    }
    if not columns or sum(int(cells.shapes.sum()) for cells in columns.values()) > limit:
        return {}, 0
    return columns, sum(map(len, owners.values()))
