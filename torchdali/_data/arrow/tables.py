"""What the readers of Parquet and Arrow files share. A *part* is a row group or a record batch."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from torchdali._data.arrow.columns import Column, cells_of
from torchdali._data.stream.blocks import Block, Cells, Damaged, row_names
from torchdali._data.stream.reader import ColumnReader
from torchdali._data.stream.shards import Recent, Shards
from torchdali._graph.arguments import as_tuple
from torchdali._graph.source import Setup
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.limits import Limits, too_many_bytes
from torchdali._runtime.strings import StringTable
from torchdali._storage.fetcher import Fetcher

# What it takes to list and shuffle a row.
_ROW_BYTES = 64
# Only rows that are all alike take less than a bit each.
_ROWS_WITHOUT_BYTES = 1 << 20
# Small parts are joined into blocks, for a request costs as much as to receive a few megabytes.
# The order of the samples depends on this.
_BLOCK_BYTES = 8 << 20

# Gives the record batches of a part.
Open = Callable[[int], Iterator[Any]]


@dataclass
class Head(Shared):
    """What a file says about its parts.

    Attributes:
        counts, sizes: the rows of each, and about how many bytes it takes.
        details: the rest, in the format's own terms.
    """

    columns: list[Column]
    counts: np.ndarray
    sizes: np.ndarray
    details: Any

    @property
    def memory(self) -> np.ndarray:
        return self.sizes + self.counts * _ROW_BYTES

    @cached_property
    def edges(self) -> list[int]:
        """The first part of each block, and then the number of parts."""
        edges, room = [], -1
        for part, size in enumerate(self.memory.tolist()):
            if size > room:
                edges.append(part)
                room = _BLOCK_BYTES
            room -= size
        return [*edges, len(self.counts)]

    @cached_property
    def firsts(self) -> list[int]:
        """The first row of each part."""
        return [0, *self.counts.cumsum().tolist()]

    def parts_of(self, block: int) -> list[int]:
        """Without the empty ones."""
        parts = range(*self.edges[block : block + 2])
        return [part for part in parts if self.firsts[part] < self.firsts[part + 1]]

    def names(self, path: str, block: int, count: int) -> list[StringTable]:
        return [row_names(path, self.firsts[self.edges[block]], count)]

    def by_block(self, values: np.ndarray) -> np.ndarray:
        return np.diff(np.append(0, values.cumsum())[self.edges])


class Tables(Shards):
    """``wanted``: the names of the columns, or None for all that can be read."""

    def __init__(
        self,
        paths: Sequence[str],
        wanted: Sequence[str] | None,
        allows_nulls: bool,
        fetcher: Fetcher,
        limits: Limits,
    ) -> None:
        super().__init__(paths, fetcher, limits)
        self.wanted, self._allows_nulls = wanted, allows_nulls
        # Enough for the leg that ends and the one that starts.
        self._heads: Recent[Head] = Recent(2 * (self.files_at_once or 0) + 3)

    @abstractmethod
    def read_head(self, path: str) -> Head: ...

    @abstractmethod
    def read_block(self, path: str, head: Head, parts: list[int]) -> tuple[list[Cells], int]:
        """The wanted columns of those parts, and how much memory they take."""

    def head(self, file: int) -> Head:
        return self._heads.get(file, self._checked_head)

    def _checked_head(self, file: int) -> Head:
        """Rows are shuffled before they are read, so a false count must be found here."""
        head, limit = self.read_head(path := self.paths[file]), self.limits.max_sample_bytes
        for count, size in zip(head.counts.tolist(), head.sizes.tolist(), strict=True):
            if size < 0 or not 0 <= count <= _ROWS_WITHOUT_BYTES + 8 * size:
                raise ValueError(f"{path} is damaged: it claims {count} rows in {size} bytes")
            if (claim := max(size, count * _ROW_BYTES)) > limit:
                raise ValueError(too_many_bytes(f"a block of {path}", claim, limit))
        return head

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return self.each(lambda file: (head := self.head(file)).by_block(head.counts), files)

    def block_bytes(self, file: int) -> int:
        head = self.head(file)
        return int(head.by_block(head.memory).max(initial=0))

    def load(self, file: int, block: int) -> Block:
        path, head = self.paths[file], self.head(file)
        columns, nbytes = self.read_block(path, head, head.parts_of(block))
        return Block.of(columns, head.names(path, block, len(columns[0].shapes)), nbytes)

    def from_batches(
        self, path: str, head: Head, parts: list[int], columns: list[Column], open_part: Open
    ) -> tuple[list[Cells], int]:
        """As ``read_block``, for some columns that pyarrow reads."""
        limit, nbytes = self.limits.max_sample_bytes, 0
        # The cells of each record batch, or a damaged part's number of rows and its fault.
        runs: list[list[Cells] | tuple[int, str]] = []
        for part, count in zip(parts, head.counts[parts].tolist(), strict=True):
            try:
                own = []
                for batch in filter(len, open_part(part)):
                    if (nbytes := nbytes + batch.nbytes) > limit:
                        raise Damaged(too_many_bytes(f"a block of {path}", nbytes, limit))
                    own.append(cells_of(batch, columns, self._allows_nulls, path))
                if (found := sum(len(cells[0].shapes) for cells in own)) != count:
                    raise Damaged(f"{path} is damaged: a block has {found} of its {count} rows")
                runs += own
            except Damaged as damage:
                runs.append((count, str(damage)))
        return _joined(runs), nbytes


class TableReader(ColumnReader):
    nulls: Literal["error", "empty"] = "error"

    def tables(
        self, kind: type[Tables], paths: list[str], setup: Setup, fetcher: Fetcher
    ) -> Tables:
        wanted, allows_nulls = as_tuple(self.columns), self.nulls == "empty"
        return kind(paths, wanted, allows_nulls, fetcher, setup.workspace.limits)


def _joined(runs: list[list[Cells] | tuple[int, str]]) -> list[Cells]:
    """A damaged part costs only its own rows."""
    if (sound := next((run for run in runs if isinstance(run, list)), None)) is None:
        raise Damaged(str(runs[0][1]))
    filled = (run if isinstance(run, list) else [c.lost(*run) for c in sound] for run in runs)
    return [*map(Cells.joined, zip(*filled, strict=True))]
