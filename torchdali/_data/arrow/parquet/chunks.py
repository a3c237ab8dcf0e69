"""Lets the helper find the values of plain columns in the chunks of some row groups.

pyarrow would copy each value several times, and spend far longer under the GIL.
"""

from itertools import islice

import numpy as np

from torchdali._data.arrow.parquet.footer import Leaf
from torchdali._data.stream.blocks import Cells
from torchdali._data.stream.held import Held
from torchdali._kernels import native
from torchdali._storage.stores.resource import Room

# As `Chunk` in parquet_footer.c: its start, its size, its size once decompressed, and its codec.
Chunk = list[int]
# The number of rows of each row group, and its chunks.
Groups = list[tuple[int, list[Chunk]]]
# None, and Snappy.
_CODECS = 0, 1
# As `Cell` in parquet_pages.c.
_CELL_BYTES = 16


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
