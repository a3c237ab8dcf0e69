"""Lists that are CSV tables: their header, their rows and their labels."""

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


class Row(NamedTuple):
    """Its cells are stripped, and the empty ones at its end are left out."""

    number: int
    cells: list[str]


class Table(NamedTuple):
    """The ``rows`` of the file ``path``. Those of a table with a header begin after it."""

    path: str
    delimiter: str
    rows: Iterator[Row]
    header: Row | None = None

    def bad_row(self, row: Row, expected: str) -> ValueError:
        return text.bad_line(self.path, row.number, expected, self.delimiter.join(row.cells))

    def column(self, kind: str) -> int:
        """The place of the header's one "path" or "label" column."""
        assert self.header
        columns = (path_columns if kind == "path" else label_columns)(self.header.cells)
        if len(columns) != 1:
            raise self.bad_row(self.header, f"a header with one `{kind}` column")
        return columns[0]


def label_of(digits: str) -> int | None:
    return int(digits) if len(digits) < 100 and -(2**31) <= int(digits) < 2**31 else None


def cell_label(cell: str) -> int | None:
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


def rows(path: str, lines: Iterable[str], delimiter: str, first: int = 1) -> Iterator[Row]:
    """Those that are not empty. A quoted cell may go on over several lines."""

    def cleaned(line: str) -> str:
        if "\0" in line:
            raise text.not_text(path)
        # Files that were joined have a BOM within them.
        line = line.lstrip("\ufeff")
        # The csv module takes no blank after the last quote.
        return f"{bare}\n" if (bare := line.rstrip(" \n")).endswith('"') else line

    reader = csv.reader(
        map(cleaned, lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = first
    try:
        for cells in reader:
            cells = [*map(str.strip, cells)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(number, cells)
            number = first + reader.line_num
    except csv.Error as error:
        expected = "CSV fields with paired quotes"
        raise ValueError(f"{path}, line {number}: expected {expected}, but: {error}") from None


class Opening:
    """The first lines of a list, which tell its form.

    Attributes:
        line, number: the first that is not blank, stripped; "" if there is none.
        delimiter: the one that the file declares, as Excel's "sep=;" does.
    """

    def __init__(self, path: str, file: Iterator[str]) -> None:
        self.path, self._file, self.delimiter = path, file, ""
        self._skip_blank_lines(1)
        if declared := re.fullmatch(r"sep=([,;|\t])\s*", self.head[0].lstrip()):
            self.delimiter = declared[1]
            self._skip_blank_lines(self.number + 1)
        self.head += itertools.islice(file, _LINES_AHEAD)

    def _skip_blank_lines(self, first: int) -> None:
        filled = ((n, line) for n, line in enumerate(self._file, first) if line.strip())
        self.number, line = next(filled, (first, ""))
        self.head, self.line = [line], line.strip()
        if "\0" in line:
            raise text.not_text(self.path)

    def lines(self) -> Iterator[str]:
        """All, from ``line`` on."""
        return itertools.chain(self.head, self._file)

    def table(self, delimiter: str) -> Table:
        return Table(self.path, delimiter, rows(self.path, self.lines(), delimiter, self.number))

    def titled_table(self, is_header: Callable[[list[str]], object]) -> Table | None:
        """The table, if some delimiter makes a header of one of the first rows."""
        found = []
        for delimiter in self.delimiter or _DELIMITERS:
            if header := self._header(delimiter, is_header):
                found.append((len(header.cells), delimiter, header))
        if not found:
            return None
        _, delimiter, header = max(found, key=lambda candidate: candidate[0])
        return self.table_under(header, delimiter)

    def table_under(self, header: Row, delimiter: str) -> Table:
        lines = itertools.islice(self.lines(), header.number - self.number, None)
        # Each of the files that were joined into this one has the header.
        body = rows(self.path, lines, delimiter, header.number)
        return Table(self.path, delimiter, (r for r in body if r.cells != header.cells), header)

    def _header(self, delimiter: str, is_header: Callable[[list[str]], object]) -> Row | None:
        try:
            for place, row in enumerate(rows(self.path, self.head, delimiter, self.number)):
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


def delimiter_of(line: str) -> str | None:
    """What parts the cells of a row that ends in numbers. A name may hold any of the marks."""
    unquoted = re.sub(r'"[^"]*"', "", line)
    return marks[-1] if (marks := re.findall(r"([,;\t|])\s*", unquoted)) else None
