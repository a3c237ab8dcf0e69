"""Lists of files, with labels or without: DALI's lines of ``name label``, or a CSV table."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from torchdali._data.files import tables
from torchdali._data.files.folders import FileIndex
from torchdali._data.files.resolver import Resolver
from torchdali._data.files.tables import Lines, ListFile, Table
from torchdali._kernels import native
from torchdali._runtime.strings import StringTable
from torchdali._storage import text

_Part = tuple[StringTable, np.ndarray]
_PAIR = re.compile(r"(.*\S)\s+([+-]?[0-9]+)")
_SAFE_DIGITS = 9
# After a row that the C helper leaves, so many are read in Python before it is asked again.
_ROWS_IN_PYTHON = 64
# The bytes that begin no character which Python counts as white space.
_BEGINS_NAME = np.arange(256) > ord(" ")
_BEGINS_NAME[[0xC2, 0xE1, 0xE2, 0xE3]] = False


def _part(pairs: list[tuple[str, int]]) -> _Part:
    names = StringTable.of(text.as_path(name) for name, _ in pairs)
    return names, np.array([label for _, label in pairs], np.int32)


def _tidy_pairs(block: str) -> _Part | None:
    """All lines at once, if each is empty or is a name, one blank and a few digits."""
    data = np.frombuffer(bytearray(text.as_path(f"\n{block}\n")), np.uint8)
    breaks = np.flatnonzero(data == ord("\n"))
    is_filled = np.diff(breaks) > 1
    starts, last = breaks[:-1][is_filled] + 1, breaks[1:][is_filled] - 1
    labels, cursor = np.zeros(len(starts), np.int32), last.copy()
    for place in range(_SAFE_DIGITS):
        digits = data[cursor] - np.uint8(ord("0"))
        if not (is_digit := digits < 10).any():
            break
        labels += (digits * is_digit).astype(np.int32) * 10**place
        cursor -= is_digit
    blank, before = data[cursor], data[cursor - 1]
    is_tidy = (cursor < last) & ((blank == ord(" ")) | (blank == ord("\t")))
    is_tidy &= (before > ord(" ")) & (before < 0x80) & _BEGINS_NAME[data[starts]]
    if not is_tidy.all():
        return None
    data[cursor] = 0
    return StringTable(data.tobytes(), starts), labels


def _pair(path: str, number: int, line: str) -> tuple[str, int]:
    if (match := _PAIR.fullmatch(line)) is None or (label := tables.label_of(match[2])) is None:
        expected = "a file name, white space and a 32-bit integer label"
        raise text.bad_line(path, number, expected, line)
    return match[1], label


def _pairs(file: ListFile, has_header: bool) -> Iterator[_Part]:
    number = file.number
    for block in file.blocks(skips_line=has_header):
        lines = text.filled_lines([block], number)
        yield _tidy_pairs(block) or _part([_pair(file.path, *line) for line in lines])
        number += block.count("\n")


def _tidy_rows(lines: Lines, form: np.ndarray) -> Iterator[_Part]:
    """Rows up to the first that is faulty or unusual. ``form`` is the ``Form`` of table_rows.c."""
    while lines.has_more():
        size, place = len(lines.block), np.array([lines.place], np.int64)
        names, starts = np.empty(size, np.uint8), np.empty(size // 4 + 1, np.int64)
        labels = np.empty(len(starts), np.int32)
        arrays = (array.ctypes.data for array in (place, form, names, starts, labels))
        count = native.library().read_table_rows(lines.block, size, *arrays)
        lines.skip_to(int(place[0]))
        blob = names[: starts[count]].tobytes()
        yield StringTable(blob, starts[:count].copy()), labels[:count].copy()
        if lines.place < size:
            return


def _table(table: Table) -> Iterator[_Part]:
    rows, places, width = table.rows, (0, 1), 2
    if table.header:
        places, width = (table.column("path"), table.column("label")), len(table.header.cells)
    elif first := next(rows, None):
        if tables.is_data(first.cells):
            rows = itertools.chain([first], rows)
        elif len(first.cells) != 2 or table.delimiter == " ":
            raise table.bad_row(
                first, "a file name and a label, or a header with one `path` and one `label` column"
            )
        elif tables.label_columns(first.cells) == [0] or tables.path_columns(first.cells) == [1]:
            places = 1, 0
    expected = f"{width} fields, with a file name and a 32-bit integer label"
    pairs = (table.pair(row, places, width, expected) for row in rows)
    form = np.array([ord(table.delimiter), *places, width, csv.field_size_limit()], np.int64)
    while some := [*itertools.islice(pairs, _ROWS_IN_PYTHON)]:
        yield _part(some)
        if table.lines is not None:
            yield from _tidy_rows(table.lines, form)


def _delimiter(file: ListFile, resolver: Resolver) -> str | None:
    """That of a table without a known header. None for DALI's format."""
    match = _PAIR.fullmatch(file.line)
    # In `a.jpg, 0` and `"a b.jpg" 0` the marks could be part of the name.
    if match and (match[1][-1] not in ',;|"' or resolver.has(match[1])):
        return None
    return file.last_mark() or (" " if '"' in file.line else None)


def _parts(file: ListFile, resolver: Resolver) -> Iterator[_Part]:
    if table := file.titled_table(tables.has_path_and_label):
        return _table(table)
    if table := file.spaced_table(tables.has_path_and_label):
        # Only in DALI's order of columns may a name hold blanks without quotes.
        if len(file.line.split()) > 2 or table.column("path") or '"' in file.head:
            return _table(table)
        return _pairs(file, has_header=True)
    if delimiter := file.delimiter or _delimiter(file, resolver):
        return _table(file.table(delimiter))
    return _pairs(file, has_header=False)


def read_file_list(path: str, file_root: str | None) -> FileIndex:
    resolver = Resolver(path, file_root)
    parts = [*_parts(ListFile(path), resolver)]
    if not any(len(names) for names, _ in parts):
        raise ValueError(f"{path} lists no files")
    names, labels = zip(*parts, strict=True)
    resolved = resolver.resolve(StringTable.joined(names))
    return FileIndex(resolver.root, resolved, np.concatenate(labels))


def _names(file: ListFile, resolver: Resolver) -> Iterator[str]:
    table = file.titled_table(tables.path_columns)
    if table is None or resolver.has(file.line):
        yield from (tables.unquoted(line) for _, line in text.filled_lines(file.blocks()))
        return
    assert table.header
    column, width = table.column("path"), len(table.header.cells)
    for row in table.rows:
        if not (column < len(row.cells) <= width and row.cells[column]):
            raise table.bad_row(row, f"{width} field(s), with a file name")
        yield row.cells[column]


def read_names(path: str, file_root: str | None) -> tuple[str, StringTable]:
    """The folder that the names count from, and the names.

    The file has a name on each line, perhaps in double quotes, or is a table with a path column.
    """
    resolver = Resolver(path, file_root)
    if not len(names := StringTable.of(map(text.as_path, _names(ListFile(path), resolver)))):
        raise ValueError(f"{path} lists no files")
    return resolver.root, resolver.resolve(names)
