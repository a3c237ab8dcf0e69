"""Lists of videos: a name, a label, and perhaps a start and an end on each line."""

import os
import re
from typing import NamedTuple

from torchdali._formats import storage
from torchdali._formats.text import bad_line, numbered_lines

# Runs are possessive (++ and *+), or a long line that does not fit would take hours to refuse.
_NUMBER = r"[+-]?(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]{1,2})?"


def _line(gap: str, bare_name: str, ending: str) -> re.Pattern[str]:
    name, label = f'("(?:[^"]|"")+"|{bare_name})', r'"?([+-]?[0-9]{1,10})(?:\.0*)?"?'
    bound = rf'(?:{gap}"?({_NUMBER})"?)?'
    return re.compile(name + gap + label + bound + bound + ending)


# A line keeps to one separator, so that a decimal comma cannot pass for two numbers.
_LINES = (
    _line(r"(?<!\s)\s*+,\s*+", "[^,;]+?", ",*"),
    _line(r"(?<!\s)\s*+;\s*+", "[^;]+?", ";*"),
    _line(r"(?<!\s)\s++", ".+?", ""),
)
# Titles in any other order are refused, because all but the first column hold numbers.
_TITLES = "", "(?:label|class|target|category)", "(?:start|begin|from)", "(?:end|stop|to)"
_PATH, _LABEL, _START, _END = (rf'"?(?>\w*{title})[^\W\d]*+"?' for title in _TITLES)
_GAP = r"[\s,;]++"
_HEADER = re.compile(
    f"{_PATH}{_GAP}{_LABEL}(?:{_GAP}{_START}(?:{_GAP}{_END})?)?[,;]*|sep=[,;]", re.IGNORECASE
)
_EXPECTED = "a file name, a 32-bit integer label, and perhaps a start and an end, in that order"


class Entry(NamedTuple):
    """A video, or a part of one.

    Attributes:
        name: as the user wrote it.
        place: the list and line that it comes from, as a prefix for messages.
    """

    name: str
    path: str
    label: int
    start: float | None = None
    end: float | None = None
    place: str = ""


def _locate(name: str, list_path: str) -> str:
    """DALI takes names as relative to the working folder. Failing that, we try the list's."""
    if not storage.is_url(name) and not storage.is_url(list_path) and storage.exists(name):
        return name
    return storage.join(storage.parent(list_path), name)


def read_video_list(path: str) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in numbered_lines(path):
        match = next(filter(None, (pattern.fullmatch(line) for pattern in _LINES)), None)
        if match is None and (not line.strip(",;") or (not entries and _HEADER.fullmatch(line))):
            continue
        if match is None or not -(2**31) <= int(match[2]) < 2**31:
            raise bad_line(path, number, _EXPECTED, line)
        name = match[1][1:-1].replace('""', '"') if match[1][0] == '"' else match[1]
        # The file's own bytes, whatever encoding the locale gives to paths.
        name = os.fsdecode(name.encode(errors="surrogateescape"))
        start, end = (None if text is None else float(text) for text in match.group(3, 4))
        place = f"{path}, line {number}: "
        entries.append(Entry(name, _locate(name, path), int(match[2]), start, end, place))
    if not entries:
        raise ValueError(f"{path} lists no files")
    return entries
