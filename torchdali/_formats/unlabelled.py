"""Finds the files of a data set that has no labels."""

import os
from collections.abc import Iterator

from torchdali._core.strings import StringTable
from torchdali._formats import storage
from torchdali._formats.folders import _matcher
from torchdali._formats.text import numbered_lines


def is_litter(name: str) -> bool:
    return name.startswith("._") or name in (".ipynb_checkpoints", "__MACOSX")


def find_files(root: str, pattern: str) -> StringTable:
    """The files in ``root`` as "./name", then those one level below it, in bytewise order."""
    is_wanted = _matcher([pattern], False)

    def listed(folder: str) -> list[tuple[str, bool]]:
        entries = [entry for entry in storage.list_folder(folder) if not is_litter(entry[0])]
        return sorted(entries, key=lambda entry: os.fsencode(entry[0]))

    def wanted(folder: str, entries: list[tuple[str, bool]]) -> Iterator[str]:
        return (f"{folder}/{n}" for n, is_folder in entries if not is_folder and is_wanted(n))

    def all_files() -> Iterator[str]:
        yield from wanted(".", top := listed(root))
        for name, is_folder in top:
            if is_folder:
                yield from wanted(name, listed(storage.join(root, name)))

    if not len(names := StringTable.of(all_files())):
        raise FileNotFoundError(f"no files found in {root} or one level below it that match {pattern}")
    return names


def read_names(path: str) -> StringTable:
    """The names in a text file with one on each line, which may be in double quotes."""

    def name_in(line: str) -> bytes:
        name = line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line
        # The file's own bytes, whatever encoding the locale gives to paths.
        return name.encode(errors="surrogateescape")

    if not len(names := StringTable.of(name_in(line) for _, line in numbered_lines(path))):
        raise ValueError(f"{path} lists no files")
    return names
