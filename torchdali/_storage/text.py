"""Text files as people save them."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torchdali._storage import storage

_CHARACTERS_AT_ONCE = 1 << 18
# Files that were joined have a byte order mark within them.
_INNER_BOM = re.compile(r"^[ \t]*\ufeff+", re.MULTILINE)


@contextmanager
def open_text(path: str) -> Iterator[io.TextIOWrapper]:
    """UTF-8, UTF-16 or UTF-32, with any line ends. ``json`` tells them apart for any text.

    Code pages are not guessed at, for a wrong guess names another file. Their bytes survive.
    """
    with storage.open_file(path) as file:
        try:
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape")
        except UnicodeError as error:
            raise _not_text(path) from error


def _not_text(path: str) -> ValueError:
    return ValueError(f"{path} is not a UTF-8 text file; save it as UTF-8")


def as_path(name: str) -> bytes:
    """A name in a text file is UTF-8 or its own bytes, whatever encoding the locale gives paths."""
    return name.encode(errors="surrogateescape")


def blocks(path: str) -> Iterator[str]:
    """The text, in runs of whole lines."""
    with open_text(path) as file:
        while block := file.read(_CHARACTERS_AT_ONCE) + file.readline():
            if "\0" in block:
                raise _not_text(path)
            yield _INNER_BOM.sub("", block) if "\ufeff" in block else block


def lines_in(blocks: Iterable[str]) -> Iterator[str]:
    return (line for block in blocks for line in io.StringIO(block))


def filled_lines(blocks: Iterable[str], first: int = 1) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    stripped = map(str.strip, lines_in(blocks))
    return ((number, line) for number, line in enumerate(stripped, first) if line)


def bad_line(path: str, number: int, expected: str, line: str) -> ValueError:
    return ValueError(f"{path}, line {number}: expected {expected}, but got {line[:200]!r}")
