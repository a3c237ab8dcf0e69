"""Lists that are CSV tables: their header, their rows and their labels.

``csv.Sniffer`` cannot serve. It takes the comma in ``tench, Tinca/1.jpg;0`` for the delimiter, and
may take a first sample for a header. So a header is a row with titles that the reader knows.
"""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from torchdali._storage import text

# Of two columns that could hold the paths, the one whose title is plainer about it does.
_MEDIUM = r"(image|img|photo|audio|wav|video|clip|array|data|npy|fits|rel|relative|full)"
_PATH_TITLES = (
    re.compile(rf"{_MEDIUM}?(file|path|filepath|filename)s?"),
    re.compile(r"(image|img|audio|video)(name)?s?|names?"),
    re.compile(rf"{_MEDIUM}(name)?s?|{_MEDIUM}?ur[il]s?"),
)
_LABEL_TITLE = re.compile(r"(label|class|target|category)s?(id|idx|index)?")
# Tables write whole numbers as 3.0 once a column has held a gap. 3.000 may be three thousand.
_CELL_LABEL = re.compile(r"([+-]?[0-9]+)(?:\.(?!000$)0*)?")
_SCIENTIFIC = re.compile(r"([+-]?[0-9])(?:\.([0-9]+))?[eE]\+?([0-9]{1,2})")
_FILE_NAME = re.compile(r".*/.*|.*\.\w+")
_DELIMITERS = ",;\t|"
# A header may follow so many lines of titles and comments.
_LINES_AHEAD = 20
# Excel's line that declares the delimiter, and blank lines.
_PREAMBLE = re.compile(r"(?:\s*sep=([,;|\t])[^\S\n]*\n)?(?:[^\S\n]*\n)*")


class Row(NamedTuple):
    """Its cells are stripped, and the empty ones at its end are left out."""

    number: int
    cells: list[str]


class Lines:
    """The lines of a text. Between two of them, a faster reader may take some of ``block``.

    Attributes:
        place, number: where in the block the next line begins, and its number.
    """

    def __init__(self, blocks: Iterable[str], number: int) -> None:
        self._blocks, self.block, self.place, self.number = iter(blocks), b"", 0, number

    def __iter__(self) -> Iterator[str]:
        while self.has_more():
            start, end = self.place, self.block.find(b"\n", self.place) + 1 or len(self.block)
            self.place, self.number = end, self.number + 1
            yield self.block[start:end].decode(errors="surrogateescape")

    def has_more(self) -> bool:
        while self.place == len(self.block):
            if (block := next(self._blocks, None)) is None:
                return False
            self.block, self.place = text.as_path(block), 0
        return True

    def skip_to(self, place: int) -> None:
        self.number += self.block.count(b"\n", self.place, place)
        self.place = place


class Table(NamedTuple):
    """The ``rows`` of the file ``path``. Those of a table with a header begin after it.

    Attributes:
        lines: what the rows are taken from, if they are CSV.
    """

    path: str
    delimiter: str
    rows: Iterator[Row]
    header: Row | None = None
    lines: Lines | None = None

    def bad_row(self, row: Row, expected: str) -> ValueError:
        return text.bad_line(self.path, row.number, expected, self.delimiter.join(row.cells))

    def column(self, kind: str) -> int:
        """The place of the header's one "path" or "label" column."""
        assert self.header
        columns = (path_columns if kind == "path" else label_columns)(self.header.cells)
        if len(columns) != 1:
            raise self.bad_row(self.header, f"a header with one `{kind}` column")
        return columns[0]

    def pair(self, row: Row, places: tuple[int, int], width: int, expected: str) -> tuple[str, int]:
        """The name and the label that are in these places of a row of at most ``width`` cells."""
        if max(places) < len(row.cells) <= width:
            name, label = row.cells[places[0]], _cell_label(row.cells[places[1]])
            if name and label is not None:
                return name, label
        raise self.bad_row(row, expected)


def label_of(digits: str) -> int | None:
    return int(digits) if len(digits) < 100 and -(2**31) <= int(digits) < 2**31 else None


def _cell_label(cell: str) -> int | None:
    if match := _CELL_LABEL.fullmatch(cell):
        return label_of(match[1])
    # NumPy writes 7.000e+00. In Excel's 1.2E+05 the last digits are lost.
    if (match := _SCIENTIFIC.fullmatch(cell)) and len(match[2] or "") >= (shift := int(match[3])):
        digits = match[2] or ""
        return None if digits[shift:].strip("0") else label_of(match[1] + digits[:shift])
    return None


def is_data(cells: list[str]) -> bool:
    """Whether a first row has a number or a file's name, which titles would not."""
    return any(_CELL_LABEL.fullmatch(cell) or _FILE_NAME.fullmatch(cell) for cell in cells)


def _columns(titles: list[str], patterns: Iterable[re.Pattern[str]]) -> list[int]:
    # "File Name", "file_name" and NumPy's "# filename" are one title.
    titles = [re.sub(r"[\s_#-]", "", title.lower()) for title in titles]
    found = ([at for at, title in enumerate(titles) if p.fullmatch(title)] for p in patterns)
    return next(filter(None, found), [])


def path_columns(titles: list[str]) -> list[int]:
    return _columns(titles, _PATH_TITLES)


def label_columns(titles: list[str]) -> list[int]:
    return _columns(titles, [_LABEL_TITLE])


def has_path_and_label(titles: list[str]) -> bool:
    return bool(path_columns(titles) and label_columns(titles))


def unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name[0] == name[-1] == '"' else name


def _rows(path: str, lines: Lines, delimiter: str) -> Iterator[Row]:
    """Those that are not empty. A quoted cell may go on over several lines."""
    # The csv module takes no blank after the last quote.
    tidy = (f"{bare}\n" if (bare := line.rstrip(" \n")).endswith('"') else line for line in lines)
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = lines.number
    try:
        for cells in reader:
            cells = [*map(str.strip, cells)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(number, cells)
            number = lines.number
    except csv.Error as error:
        expected = "CSV fields with paired quotes"
        raise ValueError(f"{path}, line {number}: expected {expected}, but: {error}") from None


class ListFile:
    """A list that is about to be read. Its first lines tell its form.

    Attributes:
        head: those lines, from the first that is not blank.
        line, number: that line, stripped, and its number.
        delimiter: the one that the file declares, if it does.
    """

    def __init__(self, path: str) -> None:
        self.path, self._rest = path, text.blocks(path)
        preamble = _PREAMBLE.match(start := next(self._rest, ""))
        assert preamble is not None
        self._start, self.number = start[preamble.end() :], 1 + preamble[0].count("\n")
        self.head = "".join(itertools.islice(text.lines_in([self._start]), 1 + _LINES_AHEAD))
        self.line, self.delimiter = self.head.partition("\n")[0].strip(), preamble[1]

    def blocks(self, skips_line: bool = False) -> Iterator[str]:
        """The text from ``line`` on. A line that is skipped is left blank, so the numbers hold."""
        start = "\n" + self._start.partition("\n")[2] if skips_line else self._start
        return itertools.chain([start], self._rest)

    def titled_table(self, is_header: Callable[[list[str]], object]) -> Table | None:
        """The table, if a delimiter makes a header of one of the first rows; of two, the wider."""
        delimiters = self.delimiter or _DELIMITERS
        headers = {d: header for d in delimiters if (header := self._header(d, is_header))}
        if not headers:
            return None
        delimiter = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
        return self.table(delimiter, headers[delimiter])

    def spaced_table(self, is_header: Callable[[list[str]], object]) -> Table | None:
        """The table, if blanks make a header of the first line. One with a label is a sample."""
        titles = [title.strip('"') for title in self.line.split()]
        is_titled = is_header(titles) and not any(map(_CELL_LABEL.fullmatch, titles))
        return self.table(" ", Row(self.number, titles)) if is_titled else None

    def last_mark(self) -> str | None:
        """The delimiter of a first line that ends in a number. Its name may hold any of them."""
        marks = re.findall(rf"([{_DELIMITERS}])\s*", re.sub(r'"[^"]*"', "", self.line))
        return marks[-1] if marks else None

    def table(self, delimiter: str, header: Row | None = None) -> Table:
        lines = Lines(self.blocks(), self.number)
        for _ in range(header.number - self.number if header else 0):
            next(iter(lines))
        rows = _rows(self.path, lines, delimiter)
        if header:  # Each of the files that were joined into this one has it.
            rows = (row for row in rows if row.cells != header.cells)
        return Table(self.path, delimiter, rows, header, lines)

    def _header(self, delimiter: str, is_header: Callable[[list[str]], object]) -> Row | None:
        rows = _rows(self.path, Lines([self.head], self.number), delimiter)
        try:
            for place, row in enumerate(rows):
                filled = [*filter(None, row.cells)]
                # In a table of one column, a title above the header could not be told from a name.
                if is_header(row.cells) and (not place or len(filled) > 1):
                    return row
                # Anything but a title or a comment may be a sample, which must not be lost.
                if filled[0][0] != "#" and (len(filled) > 1 or _names_a_file(filled[0])):
                    return None
        except ValueError:
            return None  # These lines are no table with this delimiter, or end within a cell.
        return None


def _names_a_file(line: str) -> bool:
    return re.search(r"\w\.[A-Za-z]\w{1,4}\b|[A-Za-z][/\\]\w", line) is not None
