"""Picks names by glob patterns."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable


def _translate(pattern: str) -> str:
    """A regular expression for a POSIX glob. Python's globs lack its escapes and ``[^...]``."""
    if re.search(r"\[:[a-z]+:\]", pattern):
        raise ValueError(f"named character classes are not supported in the filter {pattern!r}")

    def respell(match: re.Match[str]) -> str:
        if (escaped := match[1]) is None:
            return "[!"
        return f"[{escaped}]" if escaped in "*?[" else escaped

    return fnmatch.translate(re.sub(r"\\(.)|\[\^", respell, pattern))


@functools.lru_cache
def _matcher(
    patterns: tuple[str, ...], case_sensitive: bool
) -> tuple[Callable[[str], object], bool]:
    """A test of names, and whether only their extensions matter to it."""
    if ignores_stem := all(re.fullmatch(r"\*\.\w+", pattern) for pattern in patterns):
        expression = rf"(?s:.*)\.(?:{'|'.join(pattern[2:] for pattern in patterns)})\Z"
    else:
        expression = "|".join(map(_translate, patterns))
    return re.compile(expression, 0 if case_sensitive else re.IGNORECASE).match, ignores_stem


def matching(names: list[str], patterns: tuple[str, ...], case_sensitive: bool) -> list[str]:
    matches, ignores_stem = _matcher(patterns, case_sensitive)
    if names and ignores_stem and matches(names[0]):
        # Usually a folder's files all have one extension, and then one test does for all.
        extension = names[0][names[0].rindex(".") :]
        if "/".join([*names, ""]).count(f"{extension}/") == len(names):
            return names
    return [*filter(matches, names)]


def require_all_match(
    argument: str, names: Iterable[str], patterns: tuple[str, ...], case_sensitive: bool
) -> None:
    """For a filter that is given with a list. DALI lets it pass, and reads the whole list."""
    matches, _ = _matcher(patterns, case_sensitive)
    if (name := next((name for name in names if not matches(name)), None)) is not None:
        raise ValueError(
            f"`{argument}` does not match the listed {name!r}, but only applies to the search of "
            "a folder; leave it out, or take such files off the list"
        )
