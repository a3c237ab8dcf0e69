"""Turns Arrow's columns into outputs, without copying their values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from torchdali._data.stream.blocks import Cells, Damaged
from torchdali._graph.arguments import suggestion
from torchdali._runtime.batch import owners_of, starts_of
from torchdali._runtime.extras import import_extra


def arrow(module: str = "") -> Any:
    return import_extra(f"pyarrow.{module}".rstrip("."), "arrow")


@contextmanager
def reading(subject: str) -> Iterator[None]:
    """Around pyarrow's work on bytes in memory, where any failure is a fault of theirs."""
    try:
        yield
    except (Damaged, MemoryError):
        raise
    except (arrow().ArrowException, OSError, UnicodeError) as error:
        raise Damaged(f"{subject} is damaged: {str(error).strip():.300}") from None


def _is_list(kind: Any) -> bool:
    pa = arrow()
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def is_bytes(kind: Any) -> bool:
    return is_text(kind) or "binary" in str(kind).partition("<")[0]


def _fields(kind: Any) -> list[str]:
    return [field.name for field in kind] if isinstance(kind, arrow().StructType) else []


def _plain(kind: Any) -> Any:
    pa = arrow()
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    return _plain(kind.value_type) if isinstance(kind, pa.DictionaryType) else kind


class Column(NamedTuple):
    """
    Attributes:
        name: as the user wrote it.
        route: the table's column, and then the fields that lead to the values.
        stored: as much of that as Parquet can read alone.
        kind: the Arrow type of the values.
    """

    name: str
    route: tuple[str, ...]
    stored: str
    kind: Any


def _column(name: str, schema: Any, path: str) -> Column:
    top, *rest = [name] if name in schema.names else name.split(".")
    if schema.names.count(top) != 1:
        problem = "several columns" if top in schema.names else "no column"
        raise ValueError(f"{path} has {problem} named {top!r}. {suggestion(top, schema.names)}")
    route, stored, kind, is_listed = [top], [top], _plain(schema.field(top).type), False
    while True:
        if _is_list(kind):
            kind, is_listed = _plain(kind.value_type), True
        elif rest or _fields(kind):
            # Hugging Face keeps an image, a sound or a video as its bytes and its path.
            field = rest.pop(0) if rest else "bytes"
            if field not in (fields := _fields(kind)):
                hint = f"; name one of {fields}, as in '{route[-1]}.{fields[0]}'" if fields else ""
                raise ValueError(f"the column {'.'.join(route)!r} of {path} has no {field!r}{hint}")
            route.append(field)
            stored += [field] * (not is_listed and field != "bytes")
            kind = _plain(kind.field(field).type)
        else:
            break
    types = arrow().types
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if not (is_number or is_text(kind) or (is_bytes(kind) and not is_listed)):
        raise ValueError(
            f"the column {name!r} of {path} holds {'lists of ' * is_listed}{kind}, but only bytes, "
            "numbers, strings, and lists of numbers or strings can be read"
        )
    return Column(name, tuple(route), ".".join(stored), kind)


def _readable_columns(schema: Any, path: str) -> list[Column]:
    columns = []
    for name in schema.names:
        with suppress(ValueError):
            columns.append(_column(name, schema, path))
    if not columns:
        raise ValueError(f"{path} has no column of a type that can be read")
    return columns


def choose_columns(names: Sequence[str] | None, schema: Any, path: str) -> list[Column]:
    """Without ``names``, all that can be read."""
    with reading(f"the schema of {path}"):
        if names is None:
            return _readable_columns(schema, path)
        return [_column(name, schema, path) for name in names]


def _buffer(array: Any, index: int, dtype: Any) -> np.ndarray:
    data = array.buffers()[index] or b""
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)


def _nulls(array: Any) -> np.ndarray:
    if not array.null_count:
        return np.zeros(len(array), bool)
    return array.is_null().to_numpy(zero_copy_only=False)


def _byte_runs(array: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bytes of all cells, and each one's start and size."""
    pa = arrow()
    if array.type not in (pa.binary(), pa.string()):
        array = array.cast(pa.large_binary())
    width = np.int64 if array.type == pa.large_binary() else np.int32
    edges = _buffer(array, 1, width)[array.offset :][: len(array) + 1].astype(np.int64)
    return _buffer(array, 2, np.uint8), edges[:-1], np.diff(edges) * ~_nulls(array)


class _Unnesting:
    """Goes down through the lists and structs of some cells to their values.

    Attributes:
        owners: the row of each item at the current depth.
        shapes: for each list so far, its length in every row.
    """

    def __init__(self, array: Any, column: Column) -> None:
        pa, fields = arrow(), [*column.route[1:]]
        self.rows = len(array)
        self.owners = np.arange(self.rows)
        self.shapes: list[np.ndarray] = []
        self.is_null, self.has_nulls, self.is_ragged = np.zeros((3, self.rows), bool)
        self.tensor_shape, self.paths = None, None
        while True:
            kind = array.type
            if isinstance(kind, pa.BaseExtensionType):
                if (axes := getattr(kind, "permutation", None)) and axes != sorted(axes):
                    raise ValueError(f"the column {column.name!r} holds permuted tensors")
                if isinstance(kind, pa.FixedShapeTensorType) and not self.shapes:
                    self.tensor_shape = kind.shape
                array = array.storage
            elif isinstance(kind, pa.DictionaryType):
                array = array.dictionary_decode()
            elif _is_list(kind):
                array = self._enter(array)
            elif names := _fields(kind):
                children = dict(zip(names, array.flatten(), strict=True))
                self.paths = children.get("path") if fields[0] == "bytes" else None
                array = children[fields.pop(0)]
            else:
                break
        self._note_nulls(array)
        self.values = array

    def _note_nulls(self, array: Any) -> None:
        (self.has_nulls if self.shapes else self.is_null)[self.owners[_nulls(array)]] = True

    def _enter(self, array: Any) -> Any:
        self._note_nulls(array)
        lengths = arrow("compute").list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        # An empty list of boxes has the width of the others.
        usual = getattr(array.type, "list_size", lengths[0] if len(lengths) else 0)
        extents = np.full(self.rows, usual if (lengths == usual).all() else 0, np.int64)
        extents[self.owners] = lengths
        self.is_ragged[self.owners[extents[self.owners] != lengths]] = True
        self.shapes.append(extents)
        self.owners = self.owners[owners_of(lengths)]
        return array.flatten()

    def cells(self) -> Cells:
        values, counts = self.values, np.bincount(self.owners, minlength=self.rows)
        shapes = np.array(self.shapes, np.int64).reshape(len(self.shapes), self.rows).T
        if not is_bytes(values.type):
            if arrow().types.is_boolean(values.type):
                data = values.fill_null(False).to_numpy(zero_copy_only=False)
            else:
                data = _buffer(values, 1, values.type.to_pandas_dtype())[values.offset :]
            if self.tensor_shape is not None:
                shapes = np.outer(~self.is_null, self.tensor_shape)
            return Cells.within(data, starts_of(counts), shapes)
        data, starts, sizes = _byte_runs(values)
        if not self.shapes:
            return Cells.within(data, starts, sizes[:, None])
        return self._padded_strings(data, starts, sizes, counts, shapes)

    def _padded_strings(
        self,
        data: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        counts: np.ndarray,
        shapes: np.ndarray,
    ) -> Cells:
        """Zeros fill each string up to the longest of its row."""
        np.maximum.at(widths := np.zeros(self.rows, np.int64), self.owners, sizes)
        padded, bytes_of = np.zeros(int(widths @ counts), np.uint8), owners_of(sizes)
        within = np.arange(len(bytes_of)) - starts_of(sizes)[bytes_of]
        padded[starts_of(widths[self.owners])[bytes_of] + within] = data[starts[bytes_of] + within]
        return Cells.within(padded, starts_of(widths * counts), np.column_stack([shapes, widths]))


def _cells(array: Any, column: Column, allows_nulls: bool) -> Cells:
    nested, name = _Unnesting(array, column), repr(column.name)
    cells = nested.cells()
    if nested.paths is not None and nested.is_null.any():
        cells.blame(
            nested.is_null & ~_nulls(nested.paths),
            f"{name} has the path of a file, but not its bytes; read the column "
            f"'{'.'.join(column.route[:-1])}.path' and give it to fn.io.file.read",
        )
    if cells.shapes.shape[1] == 0:
        cells.blame(nested.is_null, f"{name} is null")
    elif not allows_nulls:
        cells.blame(nested.is_null, f'{name} is null; nulls="empty" would give an empty tensor')
    cells.blame(nested.has_nulls, f"the list in {name} has a null in it")
    cells.blame(nested.is_ragged, f"the lists in {name} differ in length, so they make no tensor")
    return cells


def cells_of(batch: Any, columns: Sequence[Column], allows_nulls: bool, path: str) -> list[Cells]:
    with reading(path):
        return [_cells(batch.column(column.route[0]), column, allows_nulls) for column in columns]
