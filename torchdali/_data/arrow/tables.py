"""What the readers of Parquet and Arrow files share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from torchdali._data.arrow.columns import Column, block_of
from torchdali._data.stream.blocks import Block
from torchdali._data.stream.reader import ColumnReader
from torchdali._data.stream.shards import Recent, Shards
from torchdali._graph.arguments import as_tuple
from torchdali._graph.source import Setup
from torchdali._runtime.limits import too_many_bytes
from torchdali._storage.fetcher import Fetcher

# What it takes to list and shuffle a row.
_ROW_BYTES = 64
# Only rows that are all alike take less than a bit each.
_ROWS_WITHOUT_BYTES = 1 << 20


class Head(NamedTuple):
    """What a file says about its blocks.

    Attributes:
        counts, sizes: the rows of each, and about how many bytes it takes.
        details: the rest, in the format's own terms.
    """

    columns: list[Column]
    counts: np.ndarray
    sizes: np.ndarray
    details: Any


class TableReader(ColumnReader):
    nulls: Literal["error", "empty"] = "error"


class Tables(Shards):
    def __init__(
        self, paths: Sequence[str], reader: TableReader, setup: Setup, fetcher: Fetcher
    ) -> None:
        super().__init__(paths, fetcher, setup.workspace.limits)
        self.wanted, self._allows_nulls = as_tuple(reader.columns), reader.nulls == "empty"
        # Enough for the leg that ends and the one that starts.
        self._heads: Recent[Head] = Recent(2 * (self.files_at_once or 0) + 3)

    @abstractmethod
    def read_head(self, path: str) -> Head: ...

    @abstractmethod
    def read_block(self, path: str, head: Head, block: int) -> Any:
        """A context manager that gives its record batches."""

    def _head(self, file: int) -> Head:
        return self._heads.get(file, self._checked_head)

    def _checked_head(self, file: int) -> Head:
        """Rows are shuffled before they are read, so a false count must be found here."""
        head, limit = self.read_head(path := self.paths[file]), self.limits.max_sample_bytes
        for block, (count, size) in enumerate(np.column_stack(head[1:3]).tolist()):
            if size < 0 or not 0 <= count <= _ROWS_WITHOUT_BYTES + 8 * size:
                raise ValueError(f"{path} is damaged: it claims {count} rows in {size} bytes")
            if (claim := max(size, count * _ROW_BYTES)) > limit:
                raise ValueError(too_many_bytes(f"block {block} of {path}", claim, limit))
        return head

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return self.each(lambda file: self._head(file).counts, files)

    def block_bytes(self, file: int) -> int:
        head = self._head(file)
        return int((head.sizes + head.counts * _ROW_BYTES).max(initial=0))

    def load(self, file: int, block: int) -> Block:
        path, head, limit = self.paths[file], self._head(file), self.limits.max_sample_bytes
        place = path, int(head.counts[:block].sum()), int(head.counts[block])
        with self.read_block(path, head, block) as batches:
            return block_of(batches, head.columns, self._allows_nulls, place, limit)
