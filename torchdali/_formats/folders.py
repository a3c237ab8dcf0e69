"""Finds the files of a data set in its folders, and labels them."""

import fnmatch
import functools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from torchdali._core.strings import StringTable
from torchdali._formats import storage
from torchdali._formats.litter import is_litter_folder, without_litter
from torchdali._formats.names import joined, prefixed

MEDIA_FILTERS = tuple(
    f"*.{extension}"
    for extension in (
        *("jpg", "jpeg", "png", "bmp", "tif", "tiff", "pnm", "ppm", "pgm", "pbm", "jp2", "webp"),
        *("flac", "ogg", "wav"),
    )
)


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


def sorted_bytewise(names: list[str]) -> list[str]:
    return sorted(names, key=None if "".join(names).isascii() else os.fsencode)


def is_no_class(folder: str) -> bool:
    return folder.startswith(".") or is_litter_folder(folder)


def _warn_of_renumbering(root: str, folders: list[str], classes: list[str], last: str) -> None:
    """DALI gives a label to each of ``folders``. ``last`` is the last class that has files."""
    if litter := sorted({*folders[: folders.index(last)]} - {*classes}):
        warnings.warn(
            f"{', '.join(litter)} in {root} is not taken as a class. DALI would count it, and "
            f"give {last!r} the label {folders.index(last)} in place of {classes.index(last)}",
            stacklevel=1,
        )


def scan_folders(
    root: str, file_filters: Sequence[str], dir_filters: Sequence[str] | None, case_sensitive: bool
) -> FileIndex:
    """The files in each subfolder of ``root``, labelled by folder, both in bytewise order.

    If no subfolder has a matching file, the files in ``root`` itself are taken, with label 0.
    """

    def samples(prefix: str, files: list[str]) -> StringTable:
        # A broken link is kept: it is a lost sample, and reading it will say so.
        wanted = without_litter(matching(files, (*file_filters,), case_sensitive))
        return prefixed(prefix, sorted_bytewise(wanted))

    def samples_in(folder: str) -> StringTable:
        return samples(f"{folder}/", storage.files_and_folders(storage.join(root, folder))[0])

    loose, folders = storage.files_and_folders(root)
    patterns = tuple(dir_filters or ["*"])
    folders = sorted_bytewise(matching(folders, patterns, case_sensitive))
    # As in a shell, a hidden folder only matches a pattern that asks for one.
    explicit = tuple(filter(is_no_class, patterns))
    asked_for = matching(folders, explicit, case_sensitive) if explicit else []
    classes = [folder for folder in folders if not is_no_class(folder) or folder in asked_for]
    tables = storage.map_over([root], samples_in, classes)
    if any(counts := [*map(len, tables)]):
        labels = np.repeat(np.arange(len(classes), dtype=np.int32), counts)
        _warn_of_renumbering(root, folders, classes, classes[labels[-1]])
        return FileIndex(root, joined(tables), labels, classes)
    names = samples("", [] if dir_filters else loose)
    if not len(names):
        raise FileNotFoundError(
            f"no files found in {root} or one level below it that match {', '.join(file_filters)}"
        )
    return FileIndex(root, names, np.zeros(len(names), np.int32), [""])
