"""Lists of videos: a name, a label, and perhaps a start and an end on each line."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from torchdali._data.files import tables
from torchdali._data.files.resolver import Resolver
from torchdali._data.files.tables import ListFile, Row, Table
from torchdali._data.video.columns import Bound, Unit, bounds, require_no_unknown_end
from torchdali._runtime.strings import StringTable, decode_name
from torchdali._storage import storage, text

# A run matches in one way only, or a long line that does not fit would take hours to refuse.
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?![0-9])(?:[eE][+-]?[0-9]{1,2})?"
_GAP = r"(?<!\s)\s+(?!\s)"
_BOUND = rf'(?:{_GAP}"?({_NUMBER})"?)?'
_SPACED_LINE = re.compile(
    rf'("(?:[^"]|"")+"|.+?){_GAP}"?([+-]?[0-9]{{1,10}}(?:\.0*)?)"?{_BOUND}{_BOUND}'
)
_EMPTY_START = re.compile(r"[^\t]+\t[^\t]+\t\t[^\t]+")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_LABEL_WORD = re.compile("label|class|target|category", re.IGNORECASE)
_EXPECTED = "a file name, a 32-bit integer label, and perhaps a start and an end"


class Entry(NamedTuple):
    """A video, or a part of one.

    Attributes:
        name: as the user wrote it.
        place: the list and line that it comes from, as a prefix for messages.
        unit: that of the start and the end, if the list's header or the reader names one.
        is_past_last: the list gives the last frame, and ``end`` is the one after it.
    """

    name: str
    path: str
    label: int
    start: float | None = None
    end: float | None = None
    place: str = ""
    unit: Unit | None = None
    is_past_last: bool = False


def _is_header(titles: list[str]) -> bool:
    if tables.has_path_and_label(titles):
        return True
    # In DALI's order of columns, the titles may be freer.
    return len(titles) > 1 and not tables.is_data(titles) and bool(_LABEL_WORD.search(titles[1]))


def _spaced_rows(file: ListFile, has_header: bool) -> Iterator[Row]:
    """DALI's lines. A name may hold blanks without quotes."""
    for number, line in text.filled_lines(file.blocks(skips_line=has_header), file.number):
        if (match := _SPACED_LINE.fullmatch(line)) is None or _EMPTY_START.fullmatch(line):
            raise text.bad_line(file.path, number, _EXPECTED, line)
        name, *numbers = filter(None, match.groups())
        yield Row(number, [tables.unquoted(name), *numbers])


def _table(file: ListFile) -> Table:
    if table := file.titled_table(_is_header):
        return table
    if table := file.spaced_table(_is_header):
        is_in_order = len(file.line.split()) <= 4 and _name_and_label(table) == (0, 1)
        return table._replace(rows=_spaced_rows(file, has_header=True)) if is_in_order else table
    match = _SPACED_LINE.fullmatch(file.line)
    is_spaced = match and match[1][-1] not in ",;|"
    if delimiter := file.delimiter or (not is_spaced and file.last_mark()):
        return file.table(delimiter)
    return Table(file.path, " ", _spaced_rows(file, has_header=False))


def _name_and_label(table: Table) -> tuple[int, int]:
    titles = table.header.cells if table.header else []
    name_at = table.column("path") if tables.path_columns(titles) else 0
    label_at = table.column("label") if tables.label_columns(titles) else 1
    return name_at, label_at


def _number(table: Table, row: Row, bound: Bound | None, unit: Unit | None) -> float | None:
    if bound is None or bound.column >= len(row.cells) or not (cell := row.cells[bound.column]):
        return None
    # Under a header, a comma that did not part the cells is a decimal one.
    written = cell.replace(",", ".") if table.header else cell
    may_be_large = unit == "frames" or bound.scale < 1
    is_unclear = _THOUSANDS.fullmatch(cell) and (
        "," in cell or (may_be_large and table.delimiter == ";")
    )
    if is_unclear or not re.fullmatch(_NUMBER, written):
        raise table.bad_row(row, f"a plain number such as 1500 or 1.5 as `{bound.title}`")
    return float(written) * bound.scale + bound.is_last


def _entries(table: Table, asked: Unit | None) -> Iterator[Entry]:
    places = _name_and_label(table)
    start_at: Bound | None = Bound(2, "start")
    end_at: Bound | None = Bound(3, "end")
    unit, width, rows = asked, 4, [*table.rows]
    if table.header:
        (start_at, end_at, unit), width = bounds(table, asked), len(table.header.cells)
        if end_at is None:
            require_no_unknown_end(table, rows, start_at)
    for row in rows:
        name, label = table.pair(row, places, width, _EXPECTED)
        start, end = (_number(table, row, bound, unit) for bound in (start_at, end_at))
        name = decode_name(text.as_path(name))
        start = 0.0 if start is None and end else start
        place = f"{table.path}, line {row.number}: "
        yield Entry(name, "", label, start, end, place, unit, bool(end_at and end_at.is_last))


def read_video_list(
    path: str, unit: Unit | None = None, file_root: str | None = None
) -> list[Entry]:
    """``unit`` is what the reader's arguments ask for, if they do."""
    if not (entries := [*_entries(_table(ListFile(path)), unit)]):
        raise ValueError(f"{path} lists no files")
    resolver, is_local = Resolver(path, file_root), not (file_root or storage.is_url(path))

    def locate(entry: Entry, name: str) -> Entry:
        """DALI takes names as relative to the working folder. Failing that, we try the list's."""
        here = (n for n in (entry.name, name) if is_local and os.path.exists(n))
        return entry._replace(path=next(here, None) or storage.join(resolver.root, name))

    return [*map(locate, entries, resolver.resolve(StringTable.of(e.name for e in entries)))]
