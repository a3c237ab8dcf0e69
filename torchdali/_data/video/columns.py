"""Tells from the header of a list of videos where its starts and ends are, and their unit."""

import re
from typing import Literal, NamedTuple

from torchdali._data.files.tables import Row, Table, label_columns

Unit = Literal["frames", "seconds"]

# These words make a start or an end whatever else the title says.
_PLAIN_WORDS = {"start": "start", "begin": "start", "end": "end", "stop": "end"}
# These only do so by themselves or with a unit, unlike in "first_name" or "in_train".
_WORDS = {
    **dict.fromkeys(["from", "first", "in", "onset", "beginning", "t0"], "start"),
    **dict.fromkeys(["to", "last", "out", "offset", "until", "finish", "ending", "t1"], "end"),
    **_PLAIN_WORDS,
}
_SECONDS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e-3),
    **dict.fromkeys(["us", "usec", "microseconds"], 1e-6),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], 60.0),
}
_TIMES, _FRAMES = {"t", "time", "times", "timestamp"}, {"frame", "frames"}
_FILLERS = {"clip", "segment", "idx", "index", "id", "no", "num", "number", "point"}
_OTHER_UNITS = {"pts", "percent", "pct", "fraction", "ns", "sample", "samples", "byte"}
_LENGTHS = {"duration", "length", "len", "dur", "nframes", *_FRAMES}
_OTHER_NUMBERS = {
    *("id", "idx", "index", "fold", "split", "year", "score", "weight", "count", "size"),
    *("width", "height", "w", "h", "fps", "rate", "num", "n", "duration", "length", "frames"),
}


class Bound(NamedTuple):
    """A column of starts or of ends.

    Attributes:
        scale: what turns its numbers into the ``unit``, which is None if the title names none.
        is_last: it gives the last frame that is read, and not the first that is left out.
    """

    column: int
    title: str
    unit: Unit | None = None
    scale: float = 1.0
    is_last: bool = False


def _words(title: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).lower()
    return {
        *re.findall(r"[a-z0-9]+", re.sub(r"(frames?|time(?:stamp|s)?|sec\w*)", r" \1 ", spaced))
    }


def _role(words: set[str]) -> str | None:
    rest = words - _SECONDS.keys() - _TIMES - _FRAMES - _FILLERS - _OTHER_UNITS
    meanings = _WORDS if len(rest) == 1 else _PLAIN_WORDS
    roles = {meanings[word] for word in rest & meanings.keys()}
    return roles.pop() if len(roles) == 1 else None


def _bound(table: Table, column: int, title: str) -> Bound:
    words = _words(title)
    if words & _FRAMES:
        return Bound(column, title, "frames", is_last="last" in words)
    if words & _OTHER_UNITS:
        raise ValueError(f"{table.path}: the column {title!r} must be in frames or in seconds")
    if scales := [_SECONDS[word] for word in sorted(words & _SECONDS.keys())]:
        return Bound(column, title, "seconds", scales[0])
    return Bound(column, title, "seconds" if words & _TIMES else None)


def bounds(table: Table, asked: Unit | None) -> tuple[Bound | None, Bound | None, Unit | None]:
    """The columns of starts and of ends, and their unit. ``asked`` is the reader's, if given."""
    assert table.header
    titles, found = table.header.cells, dict[str | None, list[Bound]](start=[], end=[])
    for column, title in enumerate(titles):
        if role := _role(_words(title)):
            found[role].append(_bound(table, column, title))

    def only(role: str) -> Bound | None:
        # Of two that say the same, frame numbers are the exact one.
        chosen = [bound for bound in found[role] if bound.unit == (asked or "frames")]
        if len(chosen := chosen or found[role]) > 1:
            names = " and ".join(repr(bound.title) for bound in chosen)
            raise ValueError(f"{table.path}: the columns {names} could each be the {role}")
        return chosen[0] if chosen else None

    start, end = only("start"), only("end")
    if end and not start and _words(end.title).isdisjoint(_PLAIN_WORDS):
        raise ValueError(
            f"{table.path}: call the column {end.title!r} `start` or `end`, or neither"
        )
    if start and not end and (lengths := [t for t in titles if _is_length(_words(t))]):
        raise ValueError(
            f"{table.path}: the column {lengths[0]!r} may be the length of the part or of the "
            "whole video; give an `end` column"
        )
    unit, source = asked, "the reader's arguments say"
    for bound in filter(None, (start, end)):
        if bound.unit and unit and bound.unit != unit:
            raise ValueError(
                f"{table.path}: the column {bound.title!r} is in {bound.unit}, but {source} {unit}"
            )
        if bound.unit and not unit:
            unit, source = bound.unit, f"{bound.title!r} is in"
    return start, end, unit


def _is_length(words: set[str]) -> bool:
    return bool(words & _LENGTHS) and not _role(words) and "rate" not in words


def require_no_unknown_end(table: Table, rows: list[Row], start: Bound | None) -> None:
    """For a header without an end. One in another language must not pass for a mere extra."""
    assert table.header
    at = start.column if start else 2
    titles = table.header.cells[at : at + 2]
    if len(titles) < 2 or not all(_words(title).isdisjoint(_OTHER_NUMBERS) for title in titles):
        return
    try:
        pairs = [[*map(float, row.cells[at : at + 2])] for row in rows]
        is_interval = all(0 <= first < second for first, second in pairs)
    except ValueError:
        return
    if rows and is_interval and not label_columns(titles):
        raise ValueError(
            f"{table.path}: the columns {titles[0]!r} and {titles[1]!r} look like a start and an "
            "end; call them `start` and `end`, or take them out"
        )
