"""Reads a batch of files or of parts of files, wherever they are stored."""

import os
import stat
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.errors import INTERRUPTIONS, SampleError, blaming_rows_of
from torchdali._runtime.redaction import redact
from torchdali._runtime.strings import StringTable, redacted
from torchdali._runtime.workspace import Workspace
from torchdali._storage import compression, files, storage
from torchdali._storage.pinned_file import PinnedFile
from torchdali._storage.stores.local import version_of
from torchdali._storage.stores.resource import FileChanged
from torchdali._storage.stores.scope import serving

# Takes records and the number of the epoch. Gives each a stamp that changes when its file does, or
# raises if the record cannot be found any more. A record with an unknown stamp is never kept.
Watch = Callable[[np.ndarray, int, Workspace], np.ndarray]
UNKNOWN = 0
_Result = TypeVar("_Result")
# Large odd numbers, which turn a status into one number that changes whenever a part of it does.
_MIXERS = np.array([0x1E3779B97F4A7C15, 0x42B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x27D4EB2F165667C5])


def regular(path: str) -> str:
    """The path, unless it is that of a FIFO or a device, which could keep us waiting for ever."""
    if not storage.is_url(path):
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise OSError(f"{path} is not a regular file")
    return path


def each_sample(
    task: Callable[[int], _Result], paths: Sequence[str], workspace: Workspace
) -> list[_Result]:
    """``task(index)`` for the sample in each of the ``paths``, which is blamed if it fails."""

    def run(index: int) -> _Result:
        try:
            return task(index)
        except MemoryError:
            raise compression.too_large_for_memory(index) from None
        except (ImportError, SampleError, *INTERRUPTIONS):
            raise
        except Exception as error:
            raise _unreadable(index, paths[index], error) from error

    with python_lock.released(), serving(workspace):
        return storage.concurrently(run, range(len(paths)))


def _unreadable(index: int, path: str, error: Exception) -> SampleError:
    if isinstance(error, FileChanged):
        return SampleError(index, str(error))
    cause = "it does not exist" if isinstance(error, FileNotFoundError) else error
    return SampleError(index, f"cannot read {path}: {cause}")


def fetch_each(fetch: Callable[[int], bytes], paths: Sequence[str], workspace: Workspace) -> Batch:
    """The results of ``each_sample``, laid out as files that were read."""
    contents = each_sample(fetch, paths, workspace)
    workspace.paths.add("read.requests", len(contents))
    try:
        return files.staged(contents, workspace)
    except MemoryError:
        raise compression.too_large_for_memory(int(np.argmax([*map(len, contents)]))) from None


def _stamps(statuses: np.ndarray) -> np.ndarray:
    """Rows of zeros give ``UNKNOWN``."""
    return statuses @ _MIXERS


def local_stamps(paths: StringTable, workspace: Workspace) -> np.ndarray:
    return _stamps(files.FileReader("").statuses(paths, workspace))


def _stamp(path: str) -> int:
    try:
        version = storage.locate(path).version()
    except (FileNotFoundError, IsADirectoryError):
        return UNKNOWN
    marks = version.size, version.tag or version.modified, version.detail
    return hash(marks) if version.is_reliable else UNKNOWN


class WholeFiles:
    """Records that are files, whose ``names`` are relative to ``root``, absolute, or URLs."""

    def __init__(self, root: str, names: StringTable) -> None:
        self._root, self.names, self._local = storage.absolute(root), names, files.FileReader(root)
        # Searching for one byte is many times faster than for two.
        may_have_urls = b":" in names.blob and b":/" in names.blob
        self._has_urls = may_have_urls and any(map(storage.is_url, names))
        self.is_local = not (self._has_urls or storage.is_url(self._root))

    def paths(self, records: np.ndarray | slice) -> list[str]:
        return [storage.join(self._root, name) for name in self.names.take(records)]

    def read(self, records: np.ndarray | slice, workspace: Workspace) -> Batch:
        names = self.names.take(records)
        if self.is_local:
            return self._local.read(names, workspace)
        paths = self.paths(records)
        try:
            batch = fetch_each(lambda i: storage.read_bytes(regular(paths[i])), paths, workspace)
        except SampleError as error:
            error.source = redact(names[error.index])
            raise
        batch.sources = redacted(names) if self._has_urls else names
        return batch

    def stamps(self, records: np.ndarray, epoch: int, workspace: Workspace) -> np.ndarray:
        """A ``Watch``. It always asks, because a cache wants each file once in an epoch."""
        if self.is_local:
            return _stamps(self._local.statuses(self.names.take(records), workspace))
        paths = self.paths(records)
        workspace.paths.add("check.requests", len(paths))
        return np.array(each_sample(lambda i: _stamp(paths[i]), paths, workspace), np.int64)


class FileRanges:
    """Records within some large files. No file stays open between batches.

    A file that changes after this is made is an error, for the records may have moved.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = [*map(storage.absolute, paths)]
        self._names = StringTable.of(self.paths)
        self._is_local = not any(map(storage.is_url, self.paths))
        self._pins = storage.map_over(self.paths, PinnedFile, self.paths)
        # Those of local files again, so that a whole batch can be compared at once.
        self._statuses = files.statuses_for(self._names)
        for number in range(len(self.paths) * self._is_local):
            self._note_status(number)

    def _note_status(self, number: int) -> None:
        if (version := self._pins[number].version) is not None:
            self._statuses[number] = version.detail

    def read(
        self,
        numbers: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        workspace: Workspace,
        checksums: files.Checksums | None = None,
    ) -> Batch:
        """``sizes`` bytes from ``starts`` on in the files with these ``numbers``."""
        names = self._names.take(numbers)
        if self._is_local:
            batch, statuses = files.read_ranges(names, starts, sizes, workspace, checksums)
            self._check_statuses(numbers, statuses, workspace)
            return batch
        is_unconfirmed = np.zeros(len(numbers), bool)

        def fetch(index: int) -> bytes:
            start, size = int(starts[index]), int(sizes[index])
            if not size:
                return b""
            data, version = storage.locate(regular(names[index])).read(start, start + size)
            if len(data) != size:
                raise files.cut_off(index, names[index], start, size)
            is_unconfirmed[index] = not self._pins[numbers[index]].is_confirmed_by(version)
            return data

        batch = fetch_each(fetch, [*names], workspace)
        self._check(numbers, is_unconfirmed, workspace)
        return batch

    def _check_statuses(self, numbers: np.ndarray, seen: np.ndarray, workspace: Workspace) -> None:
        differs = (seen != self._statuses.take(numbers, axis=0)).any(axis=1)
        for row in np.flatnonzero(differs & seen.any(axis=1)).tolist():
            try:
                self._pins[numbers[row]].is_confirmed_by(version_of(tuple(seen[row].tolist())))
            except FileChanged as error:
                raise SampleError(row, str(error)) from None
        self._check(numbers, differs, workspace)

    def _check(self, numbers: np.ndarray, is_wanted: np.ndarray, workspace: Workspace) -> None:
        """Ask once about each file of the wanted rows. Its first row is blamed if it changed."""
        if not is_wanted.any():
            return
        distinct = np.unique(numbers[is_wanted])
        paths = [self.paths[number] for number in distinct]
        with blaming_rows_of(numbers, distinct):
            each_sample(lambda index: self._pins[distinct[index]].check(), paths, workspace)
        workspace.paths.add("check.requests", len(paths))
        for number in distinct.tolist() * self._is_local:
            self._note_status(number)

    def watch(self, numbers: np.ndarray) -> Watch:
        """For records in the files with these ``numbers``. A remote one is asked once an epoch."""
        reader, checked_in = files.FileReader("/"), np.full(len(self.paths), -1)

        def watch(records: np.ndarray, epoch: int, workspace: Workspace) -> np.ndarray:
            own = numbers[records]
            distinct, inverse = np.unique(own, return_inverse=True)
            if self._is_local:
                statuses = reader.statuses(self._names.take(distinct), workspace)[inverse]
                self._check_statuses(own, statuses, workspace)
                return _stamps(statuses)
            self._check(own, checked_in[own] < epoch, workspace)
            checked_in[distinct] = np.maximum(checked_in[distinct], epoch)
            return np.ones(len(records), np.int64)

        return watch
