"""Lists of files and labels: DALI's lines of ``name label``, or a CSV table."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from torchdali._core.strings import StringTable
from torchdali._formats import storage, text
from torchdali._formats.folders import FileIndex
from torchdali._formats.names import joined, with_slashes

_Part = tuple[StringTable, np.ndarray]
_PAIR = re.compile(r"(.*\S)\s+([+-]?[0-9]+)")
# Tables write whole numbers as 3.0 once a column has held a gap. 3.000 may be three thousand.
_CELL_LABEL = re.compile(r"([+-]?[0-9]+)(?:\.(?!000$)0*)?")
_PATH_TITLE = re.compile(r"(image|img|audio|file)?[ _]?(file)?[ _]?(path|name)?s?", re.IGNORECASE)
_LABEL_TITLE = re.compile(r"(label|class|target|category)s?([ _]?(id|idx|index))?", re.IGNORECASE)
_FILE_NAME = re.compile(r".*/.*|.*\.\w+")
_CHARACTERS_AT_ONCE, _ROWS_AT_ONCE = 1 << 18, 8192
_SAFE_DIGITS = 9
# The bytes that begin no character which Python counts as white space.
_BEGINS_NAME = np.arange(256) > ord(" ")
_BEGINS_NAME[[0xC2, 0xE1, 0xE2, 0xE3]] = False


def _label(digits: str) -> int | None:
    return int(digits) if len(digits) < 100 and -(2**31) <= int(digits) < 2**31 else None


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
    if "\0" in block or not is_tidy.all():
        return None
    data[cursor] = 0
    return StringTable(data.tobytes(), starts), labels


def _pair(path: str, number: int, line: str) -> tuple[str, int]:
    if (match := _PAIR.fullmatch(line)) is None or (label := _label(match[2])) is None:
        expected = "a file name, white space and a 32-bit integer label"
        raise text.bad_line(path, number, expected, line)
    return match[1], label


def _pairs(path: str, number: int, head: str, file: TextIO) -> Iterator[_Part]:
    """``head`` is the line with that ``number``, and ``file`` has the rest."""
    while block := head + file.read(_CHARACTERS_AT_ONCE) + file.readline():
        if (part := _tidy_pairs(block)) is None:
            lines = text.filled_lines(path, block.split("\n"), number)
            part = _part([_pair(path, *line) for line in lines])
        yield part
        head, number = "", number + block.count("\n")


def _rows(
    path: str, lines: Iterable[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, str, list[str]]]:
    """The number, text and cells of each row that is not empty."""
    for number, line in lines:
        try:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)
        except csv.Error:
            raise text.bad_line(path, number, "CSV fields with paired quotes", line) from None
        cells = [*map(str.strip, cells)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, line, cells


def _titled_columns(titles: list[str]) -> tuple[int, int] | None:
    """Which columns hold the paths and the labels, if their titles leave no doubt."""
    paths, labels = (
        [column for column, title in enumerate(titles) if title and pattern.fullmatch(title)]
        for pattern in (_PATH_TITLE, _LABEL_TITLE)
    )
    return (paths[0], labels[0]) if len(paths) == len(labels) == 1 else None


def _table(path: str, lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[_Part]:
    rows = _rows(path, lines, delimiter)
    if (first := next(rows, None)) is None:
        return
    number, line, titles = first
    columns, width = (0, 1), 2
    if any(_CELL_LABEL.fullmatch(cell) or _FILE_NAME.fullmatch(cell) for cell in titles):
        rows = itertools.chain([first], rows)
    elif titled := _titled_columns(titles):
        columns, width = titled, len(titles)
    elif len(titles) != 2 or delimiter == " ":
        expected = "a file name and a label, or a header with one `path` and one `label` column"
        raise text.bad_line(path, number, expected, line)

    def pair(number: int, line: str, cells: list[str]) -> tuple[str, int]:
        if max(columns) < len(cells) <= width and (name := cells[columns[0]]):
            match = _CELL_LABEL.fullmatch(cells[columns[1]])
            if match and (label := _label(match[1])) is not None:
                return name, label
        expected = f"{width} fields, with a file name and a 32-bit integer label"
        raise text.bad_line(path, number, expected, line)

    while pairs := [pair(*row) for row in itertools.islice(rows, _ROWS_AT_ONCE)]:
        yield _part(pairs)


def _delimiter(line: str, root: str) -> str | None:
    """What parts the fields of a table that begins with this line. None for DALI's format."""
    match = _PAIR.fullmatch(line)
    # In `a.jpg, 0` and `"a b.jpg" 0` the marks could be part of the name.
    if match and (match[1][-1] not in ',;"' or storage.exists(storage.join(root, match[1]))):
        return None
    unquoted = re.sub(r'"[^"]*"', "", line)
    # A name may hold any of them, so it is the one before the last field.
    if marks := re.findall(r"([,;\t])\s*", unquoted):
        return marks[-1]
    return " " if '"' in line else None


def _parts(path: str, root: str, file: TextIO) -> Iterator[_Part]:
    lines = text.filled_lines(path, file)
    if (first := next(lines, None)) is None:
        return
    number, line = first
    if declared := re.fullmatch(r"sep=([,;|])", line):  # Excel's own way to say it.
        yield from _table(path, lines, declared[1])
    elif delimiter := _delimiter(line, root):
        yield from _table(path, itertools.chain([first], lines), delimiter)
    elif len(titles := line.split()) == 2 and _titled_columns(titles) == (0, 1):
        yield from _pairs(path, number + 1, "", file)
    else:
        yield from _pairs(path, number, f"{line}\n", file)


def read_file_list(path: str, root: str | None) -> FileIndex:
    """The first line that is not blank decides the format."""
    root = root or storage.parent(path)
    with text.open_text(path) as file, text.decoding(path):
        parts = [*_parts(path, root, file)]
    if not any(len(names) for names, _ in parts):
        raise ValueError(f"{path} lists no files")
    names, labels = zip(*parts, strict=True)
    return FileIndex(root, with_slashes(joined(names), root), np.concatenate(labels))
