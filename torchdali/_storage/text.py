"""Text files as people save them."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torchdali._storage import storage


def open_text(path: str) -> io.TextIOWrapper:
    """UTF-8 with any line ends and with or without a BOM, or UTF-16 with one.

    Bytes that are not UTF-8 survive, so that ``encode(errors="surrogateescape")`` restores them.
    """
    file = storage.open_file(path)
    is_utf16 = file.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    return io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")


def not_text(path: str) -> ValueError:
    return ValueError(f"{path} is not a UTF-8 text file; save it as UTF-8")


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Name the file if it only begins like UTF-16."""
    try:
        yield
    except UnicodeError as error:
        raise not_text(path) from error


def filled_lines(path: str, lines: Iterable[str], first: int = 1) -> Iterator[tuple[int, str]]:
    """Each of these lines of a file that is not blank, stripped, with its number."""
    for number, line in enumerate(map(str.strip, lines), first):
        if "\0" in line:
            raise not_text(path)
        # Files that were joined have a BOM within them.
        if line := line.lstrip("\ufeff"):
            yield number, line


def numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number from 1."""
    with open_text(path) as lines, decoding(path):
        yield from filled_lines(path, lines)


def bad_line(path: str, number: int, expected: str, line: str) -> ValueError:
    return ValueError(f"{path}, line {number}: expected {expected}, but got {line[:200]!r}")
