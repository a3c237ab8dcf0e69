"""What the readers of Parquet and Arrow files share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from torchdali._data.arrow.columns import Column, block_of
from torchdali._data.stream.blocks import Block, Damaged
from torchdali._data.stream.reader import ColumnReader
from torchdali._data.stream.shards import Recent, Shards
from torchdali._graph.arguments import as_tuple
from torchdali._graph.source import Setup
from torchdali._runtime.limits import too_many_bytes
from torchdali._storage.fetcher import Fetcher

# What our own table takes for a row, at the least.
_ROW_BYTES = 16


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
        return self._heads.get(file, lambda _: self.read_head(self.paths[file]))

    def layouts(self, files: Sequence[int]) -> list[np.ndarray]:
        return self.each(lambda file: self._head(file).counts, files)

    def block_bytes(self, file: int) -> int:
        head = self._head(file)
        return int((head.sizes + head.counts * _ROW_BYTES).max(initial=0))

    def load(self, file: int, block: int) -> Block:
        path, head, limit = self.paths[file], self._head(file), self.limits.max_sample_bytes
        place = path, int(head.counts[:block].sum()), int(head.counts[block])
        if (claim := max(int(head.sizes[block]), place[2] * _ROW_BYTES)) > limit:
            raise ValueError(too_many_bytes(f"block {block} of {path}", claim, limit))
        with self.read_block(path, head, block) as batches:
            return block_of(batches, head.columns, self._allows_nulls, place, limit)


def require_counts(counts: np.ndarray, sizes: np.ndarray, path: str) -> None:
    if (counts < 0).any() or (sizes < 0).any() or (counts >= 1 << 40).any():
        raise Damaged(f"{path} is damaged: the sizes of its blocks make no sense")
