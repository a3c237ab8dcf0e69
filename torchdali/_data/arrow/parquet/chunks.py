"""Lets the helper find the values of plain columns in the chunks of some row groups.

pyarrow would copy each value several times, and spend far longer under the GIL. This runs for every
block, so it keeps to plain Python.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchdali._data.arrow.parquet.footer import Leaf
from torchdali._data.stream.blocks import Cells
from torchdali._data.stream.held import Held
from torchdali._kernels import native

# As in parquet_footer.c: its start, its size, its size once decompressed, and its codec.
Chunk = list[int]
# The number of rows of each row group, and its chunks.
Groups = list[tuple[int, list[Chunk]]]
# None, and Snappy.
_CODECS = 0, 1
# A string of this size is worth a read of its own, and such a chunk is worth not copying.
_LARGE_BYTES = 16 << 10
# While such strings stay in their file, this part of their size may be needed in memory.
_PART_IN_MEMORY = 8
NO_FILE = -1
# In nanoseconds. A small read that takes longer has not come from the page cache.
_PATIENCE = 40_000
# Of an `Outcome` in parquet_pages.c, and of a number there.
_OUTCOME_NUMBERS, _NUMBER_BYTES = 5, 8


def is_plain(leaf: Leaf | None, groups: Groups) -> bool:
    return leaf is not None and all(own[leaf.place][3] in _CODECS for _, own in groups)


def _plan(chunk: Chunk, rows: int, file: int, is_held: bool) -> tuple[int, int]:
    """How much room a job needs, and the file that its strings stay in."""
    _, size, plain_size, _ = chunk
    spare = plain_size // _PART_IN_MEMORY
    if file != NO_FILE and size >= max(rows * _LARGE_BYTES, plain_size - spare):
        return spare, file
    # Whatever its codec, a writer may store a page as it is if that does not shrink.
    return 0 if is_held and size == plain_size >= _LARGE_BYTES else plain_size, NO_FILE


class Search:
    """For the cells of some plain columns.

    Args:
        source: the chunks, or the path of their local file.
        take: gives so many bytes of memory.
        limit: in bytes, for all the values together.
        file: the number of that file, if large strings are to stay in it. See ``in_files.py``.

    Attributes:
        table, kinds: as in a ``Block``.
        owners: the memory that the table points into.
        status: of the local file, after it was read.
        is_found: for each column, whether the helper could read it.
    """

    def __init__(
        self,
        source: Held | bytes,
        groups: Groups,
        leaves: Sequence[Leaf],
        take: Callable[[int], np.ndarray],
        limit: int,
        file: int = NO_FILE,
    ) -> None:
        self.kinds, self._limit = [leaf.kind for leaf in leaves], limit
        self.is_found, self.status = [False] * len(leaves), (0, 0, 0, 0)
        self.jobs: list[tuple[int, ...]] = []
        self._name = ctypes.create_string_buffer(source) if isinstance(source, bytes) else None
        name = 0 if self._name is None else ctypes.addressof(self._name)
        plans = [
            _plan(own[leaf.place], rows, NO_FILE if leaf.width else file, is_held=not name)
            for leaf in leaves
            for rows, own in groups
        ]
        room_size = sum(size for size, _ in plans)
        if room_size > limit:
            return
        self.owners = {0: (room := take(room_size))}
        stride = 1 + sum(1 + kind.ndim for kind in self.kinds)
        self.table = np.empty((sum(rows for rows, _ in groups), stride), np.int64)
        first_row, free, column = self.table.ctypes.data, room.ctypes.data, 1
        for leaf in leaves:
            table = first_row
            for rows, own in groups:
                start, size, _, codec = own[leaf.place]
                needed, own_file = plans[len(self.jobs)]
                if isinstance(source, Held):
                    start, size = self._in_memory(source, start, size, keeps=not needed)
                pages = name, start, size, free if needed else 0, needed, codec
                cells = leaf.width, leaf.level, rows, table, stride, column
                self.jobs.append((*pages, *cells, own_file, _PATIENCE))
                free, table = free + needed, table + rows * stride * _NUMBER_BYTES
            column += 1 + leaf.kind.ndim

    def _in_memory(self, held: Held, start: int, size: int, keeps: bool) -> tuple[int, int]:
        if (found := held.find(start, size)) is None:
            return 0, 0
        part, offset = found
        if keeps:
            self.owners[id(part)] = part
        return part.ctypes.data + offset, size

    def finish(self, outcomes: list[Any]) -> None:
        sizes = [outcome[0] for outcome in outcomes]
        if not sizes or sum(sizes) > self._limit:
            return
        if self._name is not None:
            if min(sizes) < 0 or any(own[1:] != outcomes[0][1:] for own in outcomes):
                return
            self.status = tuple(outcomes[0][1:])
        each = len(sizes) // len(self.kinds)
        self.is_found = [min(sizes[at : at + each]) >= 0 for at in range(0, len(sizes), each)]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.owners.values())) if any(self.is_found) else 0

    def cells(self, number: int) -> Cells:
        """Of a column that was found."""
        at, (dtype, ndim, _) = 1 + sum(1 + k.ndim for k in self.kinds[:number]), self.kinds[number]
        return Cells(dtype, self.table[:, at], self.table[:, at + 1 : at + 1 + ndim], self.owners)


def search_all(searches: Sequence[Search], threads: int) -> None:
    jobs = np.array([job for search in searches for job in search.jobs], np.int64)
    outcomes = np.empty((len(jobs), _OUTCOME_NUMBERS), np.int64)
    native.library().find_cells(jobs.ctypes.data, len(jobs), threads, outcomes.ctypes.data)
    rows, first = outcomes.tolist(), 0
    for search in searches:
        search.finish(rows[first : (first := first + len(search.jobs))])
