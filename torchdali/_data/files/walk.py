"""Lists the folders of a data set at every depth."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchdali._data.files.globs import matching
from torchdali._data.files.litter import is_document, is_litter_folder, without_litter
from torchdali._runtime.strings import StringTable
from torchdali._storage import storage
from torchdali._storage.urls import local_path

# Remote storage does not say where its links lead, so there a cycle only shows by its depth.
_DEEPEST_REMOTE = 32


class Folder(NamedTuple):
    """What one folder holds itself. Paths and names count from the data set's root.

    Attributes:
        samples: the files that match, in bytewise order.
        others: those that might be samples too, because they are neither hidden nor documents.
        subfolders: the bare names of all of them, in bytewise order.
    """

    path: str
    samples: StringTable
    others: StringTable
    subfolders: list[str]

    @property
    def top(self) -> str:
        """The subfolder of the root that it is, or lies in."""
        return self.path.partition("/")[0]


def _prefixed(prefix: str, names: list[str]) -> StringTable:
    """One join does for all, so no name costs a step in Python."""
    blob = os.fsencode(prefix + f"\0{prefix}".join(names) + "\0") if names else b""
    ends = np.flatnonzero(np.frombuffer(blob, np.uint8) == 0)
    return StringTable(blob, np.append(0, ends + 1)[:-1])


def sorted_bytewise(names: list[str]) -> list[str]:
    return sorted(names, key=None if "".join(names).isascii() else os.fsencode)


def is_no_class(folder: str) -> bool:
    return folder.startswith(".") or is_litter_folder(folder)


def leads_back(folder: str) -> bool:
    """Whether it is a link through which a walk would come to it again."""
    if (path := local_path(folder)) is None or not os.path.islink(path):
        return False
    target = os.path.realpath(path)
    return any(
        above.resolve().is_relative_to(target) for above in Path(os.path.abspath(path)).parents
    )


def is_lost_folder(file: str) -> bool:
    """Whether it is a broken link that is not named like a file."""
    if "." in file[-6:] or (path := local_path(file)) is None:
        return False
    return os.path.islink(path) and not os.path.exists(path)


def require_no_lost_folders(root: str, files: Sequence[str] | StringTable) -> None:
    for name in files:
        if "." not in name[-6:] and is_lost_folder(path := storage.join(root, name)):
            raise FileNotFoundError(
                f"{path} is a broken link, perhaps to a folder of samples; repair or remove it"
            )


class Walk:
    """Finds the files under ``root`` that match one of the patterns."""

    def __init__(self, root: str, patterns: Sequence[str], case_sensitive: bool = False) -> None:
        self.root, self.patterns, self._case_sensitive = root, tuple(patterns), case_sensitive

    def look_at(self, path: str, root_prefix: str = "") -> Folder:
        """``path`` is "" for the root, whose names then begin with ``root_prefix``."""
        files, subfolders = storage.files_and_folders(storage.join(self.root, path))
        files, prefix = without_litter(files), f"{path}/" if path else root_prefix
        # A broken link is kept: it is a lost sample, and reading it will say so.
        wanted = sorted_bytewise(self.matching(files, self.patterns))
        rest = {*files}.difference(wanted) if len(wanted) < len(files) else ()
        unread = sorted(name for name in rest if name[0] != "." and not is_document(name))
        samples, others = _prefixed(prefix, wanted), _prefixed(prefix, unread)
        return Folder(path, samples, others, sorted_bytewise(subfolders))

    def matching(self, names: list[str], patterns: tuple[str, ...]) -> list[str]:
        return matching(names, patterns, self._case_sensitive)

    def below(self, tops: list[str]) -> list[Folder]:
        """These subfolders of the root and all within them, in the order of ``ImageFolder``."""
        found, level = list[Folder](), tops
        while level:
            if storage.is_url(self.root) and level[0].count("/") >= _DEEPEST_REMOTE:
                raise OSError(
                    f"{storage.join(self.root, level[0])} lies more than {_DEEPEST_REMOTE} "
                    "folders deep; remove the link that leads in a circle"
                )
            found += (folders := storage.map_over([self.root], self.look_at, level))
            level = [path for folder in folders for path in self._within(folder)]
        ranks = {top: rank for rank, top in enumerate(tops)}
        return sorted(found, key=lambda f: (ranks[f.top], os.fsencode(f.path)))

    def all_files(self, root_prefix: str = "") -> StringTable:
        """Those in the root, and then those at any depth below it."""
        top = self.look_at("", root_prefix)
        require_no_lost_folders(self.root, top.others)
        folders = self.below([name for name in top.subfolders if not is_no_class(name)])
        return StringTable.joined([folder.samples for folder in (top, *folders)])

    def _within(self, folder: Folder) -> list[str]:
        require_no_lost_folders(self.root, folder.others)
        paths = (f"{folder.path}/{name}" for name in folder.subfolders if not is_no_class(name))
        return [path for path in paths if not leads_back(storage.join(self.root, path))]

    def nothing_found(self) -> FileNotFoundError:
        return FileNotFoundError(
            f"no files found in {self.root} or below it that match {', '.join(self.patterns)}"
        )
