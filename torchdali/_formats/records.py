"""Reads a batch of files or of parts of files, wherever they are stored."""

import os
import stat
from collections.abc import Callable, Sequence

import numpy as np

from torchdali._core import turns
from torchdali._core.batch import Batch
from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._core.workspace import Workspace
from torchdali._formats import storage
from torchdali._kernels import files, native


def regular(path: str) -> str:
    """The path, unless it is that of a FIFO or a device, which could keep us waiting for ever."""
    if not storage.is_url(path):
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise OSError(f"{path} is not a regular file")
    return path


def _fetch_all(fetch: Callable[[int], bytes], paths: Sequence[str], workspace: Workspace) -> Batch:
    def fetch_one(index: int) -> bytes:
        try:
            return fetch(index)
        except (ImportError, MemoryError, SampleError):
            raise
        except Exception as error:
            cause = "it does not exist" if isinstance(error, FileNotFoundError) else error
            raise SampleError(index, f"cannot read {paths[index]}: {cause}") from error

    with turns.waiting():
        contents = storage.concurrently(fetch_one, range(len(paths)))
    workspace.count("read.requests", len(paths))
    return files.staged(contents, workspace)


def has_urls(names: StringTable) -> bool:
    # Searching for one byte is many times faster than for two.
    return b":" in names.blob and b":/" in names.blob and any(map(storage.is_url, names))


class WholeFiles:
    """Files whose names are relative to ``root``, absolute, or URLs."""

    def __init__(self, root: str) -> None:
        self._root, self._local = storage.absolute(root), files.FileReader(root)

    def read(self, names: StringTable, workspace: Workspace, has_urls: bool = False) -> Batch:
        """``has_urls`` says that some of the names may be URLs."""
        if not has_urls and not storage.is_url(self._root):
            return self._local.read(names, workspace)
        paths = [storage.join(self._root, name) for name in names]
        try:
            batch = _fetch_all(
                lambda index: storage.read_bytes(regular(paths[index])), paths, workspace
            )
        except SampleError as error:
            error.source = names[error.index]
            raise
        batch.sources = names
        return batch


class FileRanges:
    """Records within some large files. No file stays open between batches."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = [*map(storage.absolute, paths)]
        self._names = StringTable.of(map(os.fspath, self.paths))
        self._is_local = not any(map(storage.is_url, self.paths))

    def read(
        self, numbers: np.ndarray, starts: np.ndarray, sizes: np.ndarray, workspace: Workspace
    ) -> Batch:
        """``sizes`` bytes from ``starts`` on in the files with these ``numbers``."""
        names = self._names.take(numbers)
        if self._is_local and native.library() is not None:
            return files.read_ranges(names, starts, sizes, workspace)

        def fetch(index: int) -> bytes:
            start, size = int(starts[index]), int(sizes[index])
            data = storage.read_bytes(regular(names[index]), start, start + size)
            if len(data) != size:
                raise files.cut_off(index, names[index], start, size)
            return data

        return _fetch_all(fetch, [*names], workspace)
