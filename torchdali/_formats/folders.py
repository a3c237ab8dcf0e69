"""Finds the files of a data set and their labels."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from torchdali._core.strings import StringTable

MEDIA_FILTERS = tuple(
    f"*.{extension}"
    for extension in (
        *("jpg", "jpeg", "png", "bmp", "tif", "tiff", "pnm", "ppm", "pgm", "pbm", "jp2", "webp"),
        *("flac", "ogg", "wav"),
    )
)
_LISTED_FILE = re.compile(r"(.*\S)\s+([+-]?[0-9]+)")


@dataclass
class FileIndex:
    """Names relative to ``root`` (or absolute), with a label each.

    Attributes:
        classes: the folder of each label, if the labels come from folders.
    """

    root: str
    names: StringTable
    labels: np.ndarray
    classes: list[str] | None = None


def _translate(pattern: str) -> str:
    """A regular expression for a POSIX glob. Python's globs lack its escapes and ``[^...]``."""
    if re.search(r"\[:[a-z]+:\]", pattern):
        raise ValueError(f"named character classes are not supported in the filter {pattern!r}")

    def respell(match: re.Match[str]) -> str:
        if (escaped := match[1]) is None:
            return "[!"
        return f"[{escaped}]" if escaped in "*?[" else escaped

    return fnmatch.translate(re.sub(r"\\(.)|\[\^", respell, pattern))


def _matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[str], object]:
    expression = "|".join(map(_translate, patterns))
    return re.compile(expression, 0 if case_sensitive else re.IGNORECASE).match


def scan_folders(
    root: str, file_filters: Sequence[str], dir_filters: Sequence[str] | None, case_sensitive: bool
) -> FileIndex:
    """The files in each subfolder of ``root``, labelled by folder, both in bytewise order.

    If no subfolder has a matching file, the files in ``root`` itself are taken, with label 0.
    """
    is_wanted = _matcher(file_filters, case_sensitive)
    is_class = _matcher(dir_filters or ["*"], case_sensitive)

    def files_in(folder: str) -> list[bytes]:
        with os.scandir(os.path.join(root, folder)) as entries:
            # A broken link is kept: it is a lost sample, and reading it will say so.
            found = [e.name for e in entries if is_wanted(e.name) and not e.is_dir()]
        return sorted(os.fsencode(os.path.join(folder, name)) for name in found)

    with os.scandir(root) as entries:
        classes = sorted(
            (e.name for e in entries if e.is_dir() and is_class(e.name)), key=os.fsencode
        )
    counts: list[int] = []

    def all_files() -> Iterator[bytes]:
        for folder in classes:
            files = files_in(folder)
            counts.append(len(files))
            yield from files

    names = StringTable.of(all_files())
    if len(names):
        return FileIndex(
            root, names, np.repeat(np.arange(len(classes), dtype=np.int32), counts), classes
        )
    names = StringTable.of([] if dir_filters else files_in(""))
    if not len(names):
        raise FileNotFoundError(
            f"no files found in {root} or one level below it that match {', '.join(file_filters)}"
        )
    return FileIndex(root, names, np.zeros(len(names), np.int32), [""])


def read_file_list(path: str, root: str | None) -> FileIndex:
    """The files of a UTF-8 text file with one ``name label`` pair per line."""
    labels: list[int] = []

    def listed_names() -> Iterator[bytes]:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, line in enumerate(map(str.strip, lines), 1):
                if not line:
                    continue
                if "\0" in line:
                    raise ValueError(f"{path} is not a UTF-8 text file; save it as UTF-8")
                match = _LISTED_FILE.fullmatch(line)
                if match is None or not -(2**31) <= int(match[2]) < 2**31:
                    raise ValueError(
                        f"{path}, line {number}: expected a file name, white space and a 32-bit "
                        f"integer label, but got {line[:200]!r}"
                    )
                labels.append(int(match[2]))
                # The file's own bytes, whatever encoding the locale gives to paths.
                yield match[1].encode(errors="surrogateescape")

    names = StringTable.of(listed_names())
    if not labels:
        raise ValueError(f"{path} lists no files")
    return FileIndex(root or os.path.dirname(path), names, np.array(labels, np.int32))
