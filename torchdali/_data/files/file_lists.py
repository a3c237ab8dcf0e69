"""Lists of files and labels: DALI's lines of ``name label``, or a CSV table."""

import itertools
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from torchdali._data.files import tables
from torchdali._data.files.folders import FileIndex
from torchdali._data.files.names import joined
from torchdali._data.files.resolver import Resolver
from torchdali._data.files.tables import Opening, Row, Table
from torchdali._runtime.strings import StringTable
from torchdali._storage import text

_Part = tuple[StringTable, np.ndarray]
_PAIR = re.compile(r"(.*\S)\s+([+-]?[0-9]+)")
_CHARACTERS_AT_ONCE, _ROWS_AT_ONCE = 1 << 18, 8192
_SAFE_DIGITS = 9
# The bytes that begin no character which Python counts as white space.
_BEGINS_NAME = np.arange(256) > ord(" ")
_BEGINS_NAME[[0xC2, 0xE1, 0xE2, 0xE3]] = False


def _part(pairs: list[tuple[str, int]]) -> _Part:
    # The list's own bytes, whatever encoding the locale gives to paths.
    names = StringTable.of(name.encode(errors="surrogateescape") for name, _ in pairs)
    return names, np.array([label for _, label in pairs], np.int32)


def _tidy_pairs(block: str) -> _Part | None:
    """All lines at once, if each is empty or is a name, one blank and a few digits."""
    data = np.frombuffer(bytearray(f"\n{block}\n".encode(errors="surrogateescape")), np.uint8)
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
    if "\0" in block or "\ufeff" in block or not is_tidy.all():
        return None
    data[cursor] = 0
    return StringTable(data.tobytes(), starts), labels


def _pair(path: str, number: int, line: str) -> tuple[str, int]:
    if (match := _PAIR.fullmatch(line)) is None or (label := tables.label_of(match[2])) is None:
        expected = "a file name, white space and a 32-bit integer label"
        raise text.bad_line(path, number, expected, line)
    return match[1], label


def _pairs(path: str, number: int, head: str, file: TextIO) -> Iterator[_Part]:
    """``head`` begins with the line of that ``number``, and ``file`` has the rest."""
    while block := head + file.read(_CHARACTERS_AT_ONCE) + file.readline():
        if (part := _tidy_pairs(block)) is None:
            lines = text.filled_lines(path, block.split("\n"), number)
            part = _part([_pair(path, *line) for line in lines])
        yield part
        head, number = "", number + block.count("\n")


def _is_header(titles: list[str]) -> bool:
    return bool(tables.path_columns(titles) and tables.label_columns(titles))


def _table(table: Table) -> Iterator[_Part]:
    rows, name_at, label_at, width = table.rows, 0, 1, 2
    if table.header:
        name_at, label_at = table.column("path"), table.column("label")
        width = len(table.header.cells)
    elif first := next(rows, None):
        if tables.is_data(first.cells):
            rows = itertools.chain([first], rows)
        elif len(first.cells) != 2 or table.delimiter == " ":
            raise table.bad_row(
                first, "a file name and a label, or a header with one `path` and one `label` column"
            )
        elif tables.label_columns(first.cells) == [0] or tables.path_columns(first.cells) == [1]:
            name_at, label_at = 1, 0

    def pair(row: Row) -> tuple[str, int]:
        is_whole = max(name_at, label_at) < len(cells := row.cells) <= width and cells[name_at]
        if is_whole and (label := tables.cell_label(cells[label_at])) is not None:
            return cells[name_at], label
        raise table.bad_row(row, f"{width} fields, with a file name and a 32-bit integer label")

    while pairs := [*map(pair, itertools.islice(rows, _ROWS_AT_ONCE))]:
        yield _part(pairs)


def _delimiter(line: str, resolver: Resolver) -> str | None:
    """What parts the fields of a table that begins with this line. None for DALI's format."""
    match = _PAIR.fullmatch(line)
    # In `a.jpg, 0` and `"a b.jpg" 0` the marks could be part of the name.
    if match and (match[1][-1] not in ',;|"' or resolver.has(match[1])):
        return None
    return tables.delimiter_of(line) or (" " if '"' in line else None)


def _parts(path: str, resolver: Resolver, file: TextIO) -> Iterator[_Part]:
    opening = Opening(path, file)
    if table := opening.titled_table(_is_header):
        return _table(table)
    titles = [title.strip('"') for title in opening.line.split()]
    if _is_header(titles) and not tables.is_data(titles):
        table = opening.table_under(Row(opening.number, titles), " ")
        # Only in DALI's order of columns may a name hold blanks without quotes.
        if len(titles) > 2 or table.column("path") or '"' in "".join(opening.head):
            return _table(table)
        return _pairs(path, opening.number + 1, "".join(opening.head[1:]), file)
    if delimiter := opening.delimiter or _delimiter(opening.line, resolver):
        return _table(opening.table(delimiter))
    return _pairs(path, opening.number, "".join(opening.head), file)


def read_file_list(path: str, file_root: str | None) -> FileIndex:
    """The first lines decide the format."""
    resolver = Resolver(path, file_root)
    with text.open_text(path) as file, text.decoding(path):
        parts = [*_parts(path, resolver, file)]
    if not any(len(names) for names, _ in parts):
        raise ValueError(f"{path} lists no files")
    names, labels = zip(*parts, strict=True)
    return FileIndex(resolver.root, resolver.resolve(joined(names)), np.concatenate(labels))
