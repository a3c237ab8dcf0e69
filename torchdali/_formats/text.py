"""Text files as people save them."""

import io
from collections.abc import Iterator

from torchdali._formats import storage


def open_text(path: str) -> io.TextIOWrapper:
    """UTF-8 with any line ends and with or without a BOM, or UTF-16 with one.

    Bytes that are not UTF-8 survive, so that ``encode(errors="surrogateescape")`` restores them.
    """
    file = storage.open_file(path)
    is_utf16 = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    file.seek(0)
    return io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number from 1."""
    with open_text(path) as lines:
        for number, line in enumerate(map(str.strip, lines), 1):
            if "\0" in line:
                raise ValueError(f"{path} is not a UTF-8 text file; save it as UTF-8")
            if line:
                yield number, line


def bad_line(path: str, number: int, expected: str, line: str) -> ValueError:
    return ValueError(f"{path}, line {number}: expected {expected}, but got {line[:200]!r}")
