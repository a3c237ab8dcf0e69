"""The bases of readers that have one file for each sample."""

import os
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from torchdali._data.files.folders import find_files
from torchdali._data.files.globs import require_all_match
from torchdali._data.files.lists import read_names
from torchdali._data.fingerprint import head_of
from torchdali._data.reader import Dataset, Reader
from torchdali._graph.arguments import Path, Paths, as_tuple
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.batches import Watch, WholeFiles


def check_labels(labels: Sequence[int], argument: str, count: int) -> None:
    if len(labels) != count:
        raise ValueError(f"there are {len(labels)} `labels` for {count} `{argument}`")
    if not -(2**31) <= min(labels) <= max(labels) < 2**31:
        raise ValueError("`labels` must fit int32")


class ListedFiles(Dataset):
    def __init__(self, root: str, names: StringTable) -> None:
        self.names, self._files = names, WholeFiles(root, names)
        self.stamps_all = self._files.is_local

    def watch(self) -> Watch:
        return self._files.stamps

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        return self._files.read(records, workspace)

    def glimpse(self, record: int, workspace: Workspace) -> bytes:
        return head_of(*self._files.paths(np.array([record])))


class NamedFilesReader(Reader):
    file_root: Path | None = None
    file_list: Path | None = None
    files: Paths | None = None

    at_most_one_of = (("file_list", "files"),)

    def check(self) -> None:
        super().check()
        if not self.has("file_root", "file_list", "files"):
            raise ValueError("give `file_root`, `file_list` or `files`")


class ListedReader(NamedFilesReader):
    """One whose files have no labels."""

    file_filter: str = "*"

    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")
    # Patterns for the other extensions of the format, which the default filter also takes.
    other_filters: ClassVar[tuple[str, ...]] = ()

    def listing(self) -> tuple[str, StringTable]:
        """A folder, and the names relative to it."""
        root, default = os.fspath(self.file_root or ""), type(self).file_filter
        own = (self.file_filter,) if self.has("file_filter") and self.file_filter else ()
        if self.files is not None:
            names = StringTable.of(map(os.fspath, as_tuple(self.files)))
        elif self.file_list is not None:
            root, names = read_names(os.fspath(self.file_list), root)
        else:
            return root, find_files(root or ".", own or (default, *self.other_filters))
        if own:
            require_all_match("file_filter", map(os.path.basename, names), own, False)
        return root, names
