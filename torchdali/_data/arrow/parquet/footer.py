"""What a Parquet file's footer says. pyarrow reads its schema, once for all files that share it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._data.arrow.columns import Column, arrow, choose_columns, is_bytes, reading
from torchdali._data.stream.blocks import Damaged, Kind, torch_type_of
from torchdali._kernels import native
from torchdali._runtime.concurrency.shared import Shared

MAGIC = b"PAR1"
_WIDTHS = {"BYTE_ARRAY": 0, "INT32": 4, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}


class Leaf(NamedTuple):
    """A column that has one value in each row, of a type that needs no conversion.

    Attributes:
        place: among the leaves that are read.
        width, level: as in ``Job`` in parquet_pages.c.
    """

    place: int
    kind: Kind
    width: int
    level: int


class Schema(NamedTuple):
    """Parquet stores each leaf of a nested column apart.

    Attributes:
        leaves: how many there are.
        read: the numbers of those that the wanted ``columns`` are made of.
        plain: for each wanted column, its leaf if the helper can read it.
    """

    columns: list[Column]
    leaves: int
    read: list[int]
    plain: list[Leaf | None]


def _plain_leaf(column: Column, stored: list[Any]) -> Leaf | None:
    name = ".".join(column.route)
    places = [place for place, leaf in enumerate(stored) if leaf.path == name]
    if len(places) != 1 or (leaf := stored[places[0]]).max_repetition_level:
        return None
    width, level = _WIDTHS.get(leaf.physical_type), leaf.max_definition_level
    if is_bytes(column.kind):
        return Leaf(places[0], Kind(torch.uint8, 1), 0, level) if width == 0 else None
    dtype = torch_type_of(column.kind.to_pandas_dtype())
    # Small integers are stored in four bytes, of which the first are the value.
    fits = width == max(dtype.itemsize, 4) and dtype not in (torch.bool, torch.float16)
    is_float = leaf.physical_type in ("FLOAT", "DOUBLE")
    if width and fits and is_float == arrow().types.is_floating(column.kind):
        return Leaf(places[0], Kind(dtype, 0), width, level)
    return None


class Footer(Shared):
    """
    Attributes:
        schema_bytes: equal for files with the same schema.
    """

    def __init__(self, path: str, data: bytes) -> None:
        self._path, self._data = path, data
        spans = np.zeros((2, 2), np.int64)
        self._groups = native.library().survey_footer(data, len(data), spans.ctypes.data)
        if self._groups < 0:
            raise self._damage("it does not list its row groups")
        self.schema_bytes = tuple(data[start : start + size] for start, size in spans.tolist())

    def _damage(self, reason: str) -> Damaged:
        return Damaged(f"the footer of {self._path} is damaged: {reason}")

    def _as_file(self) -> Any:
        return arrow("parquet").ParquetFile(arrow().BufferReader(MAGIC + self._data))

    @cached_property
    def metadata(self) -> Any:
        """pyarrow's."""
        return self._as_file().metadata

    def schema(self, wanted: Sequence[str] | None) -> Schema:
        with reading(f"the footer of {self._path}"):
            own, of_arrow = (file := self._as_file()).schema, file.schema_arrow
            columns = choose_columns(wanted, of_arrow, self._path)
            stored, names = [*map(own.column, range(len(own)))], [f"{c.stored}." for c in columns]
            read = [at for at, leaf in enumerate(stored) if f"{leaf.path}.".startswith((*names,))]
            plain = [_plain_leaf(column, [stored[at] for at in read]) for column in columns]
        return Schema(columns, len(stored), read, plain)

    def row_groups(self, schema: Schema) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of each, its size, and its chunks that are read.

        pyarrow aborts the process if it is asked about a chunk that is damaged.
        """
        data, shape = self._data, (self._groups, schema.leaves)
        if shape[0] * shape[1] <= len(data):
            chunks, totals = np.empty((*shape, 4), np.int64), np.empty((shape[0], 2), np.int64)
            tables = chunks.ctypes.data, totals.ctypes.data
            if native.library().list_chunks(data, len(data), *shape, *tables):
                return totals[:, 0], totals[:, 1], chunks[:, schema.read]
        raise self._damage("it does not list every column")
