"""Reads a batch of files, or gathers them from memory, in one call."""

import ctypes
import errno
import os
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._kernels import native
from torchdali._runtime.batch import Batch, starts_of
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.errors import SampleError
from torchdali._runtime.memory import budget
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace

# Files start on such boundaries and are padded up to one, so that kernels can load whole vectors.
ALIGNMENT = 16
# Starting a thread costs about as much as reading this much from the page cache.
_BYTES_PER_THREAD, _FILES_PER_THREAD, _STATS_PER_THREAD = 1 << 20, 16, 64
_CAUSES = {errno.EINVAL: "it is not a regular file", errno.EAGAIN: "it changed while being read"}

# A file's size, the times of its last write and its last change of any kind, and its inode.
Status = tuple[int, int, int, int]

_locks: weakref.WeakKeyDictionary[Workspace, Any] = weakref.WeakKeyDictionary()


class NothingRead(SampleError):
    """A file's fault that was found before any file of its batch had been read."""


def lock_of(workspace: Workspace) -> Any:
    """See ``make_lock`` in files.c."""
    if (lock := _locks.get(workspace)) is None:
        native.library().make_lock(fresh := (ctypes.c_int64 * 16)())
        lock = _locks.setdefault(workspace, fresh)
    return lock


def status_of(file: int | str, found: os.stat_result | None = None) -> Status:
    """Of a descriptor or a path, whose ``os.stat`` may have been ``found`` already."""
    if sys.platform == "win32":  # Python does not tell the time of the last change there.
        status = (ctypes.c_int64 * 4)()
        where = (file, None) if isinstance(file, int) else (-1, os.fsencode(file))
        if code := native.library().find_status(*where, status):
            raise OSError(code, os.strerror(code), file)
        return status[0], status[1], status[2], status[3]
    found = found or os.stat(file)
    wide = found.st_mtime_ns, found.st_ctime_ns, found.st_ino
    # In local_file.c, the numbers wrap around.
    modified, changed, inode = ((number + 2**63) % 2**64 - 2**63 for number in wide)
    return found.st_size, modified, changed, inode


def statuses_for(names: StringTable) -> np.ndarray:
    return np.zeros((len(names), 4), np.int64)


def padded(sizes: np.ndarray) -> np.ndarray:
    return (sizes + (ALIGNMENT - 1)) & -ALIGNMENT


def make_room(
    sizes: np.ndarray, workspace: Workspace, packs: bool = False
) -> tuple[torch.Tensor, np.ndarray]:
    """A staging buffer for files of these sizes, and where each of them goes."""
    room = sizes if packs else padded(sizes)
    return staging(int(room.sum()), workspace.device), starts_of(room)


def _require_budget(sizes: np.ndarray, workspace: Workspace) -> None:
    if workspace.device.type == "cpu":  # A GPU's decoder gains by having many files at once.
        budget.require(int(sizes.sum()))


def threads_for(count: int, buffer: torch.Tensor, workspace: Workspace) -> int:
    """To read so many files into it."""
    wanted = max(count // _FILES_PER_THREAD, len(buffer) // _BYTES_PER_THREAD, 1)
    return min(wanted, workspace.workers.count)


def unreadable(index: int, path: str, code: int, source: str = "") -> SampleError:
    """For an ``errno`` of the C helper's."""
    cause = _CAUSES.get(code) or os.strerror(code)
    return SampleError(index, f"cannot read {path}: {cause}", source)


class FileReader:
    """Reads whole files into host memory that the workspace's device can fetch directly."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(os.path.abspath(root), "")

    def read(self, names: StringTable, workspace: Workspace) -> Batch:
        table = np.zeros((3, len(names)), np.int64)
        sizes, errors, offsets = table
        where = os.fsencode(self._root), names.blob, names.starts.ctypes.data, table.ctypes.data

        def visit(buffer: int | None, threads: int) -> None:
            threads = min(threads, workspace.workers.count)
            native.library().visit_files(*where, buffer, lock_of(workspace), len(names), threads)
            if errors.any():
                index = int(np.flatnonzero(errors)[0])
                path = os.path.join(self._root, names[index])
                error = unreadable(index, path, int(errors[index]), names[index])
                raise NothingRead(*error.args) if buffer is None else error

        with python_lock.released():
            visit(None, len(names) // _FILES_PER_THREAD)
            _require_budget(sizes, workspace)
            buffer, offsets[:] = make_room(sizes, workspace)
            if len(buffer):
                visit(buffer.data_ptr(), threads_for(len(names), buffer, workspace))
        workspace.paths.add("read.native", len(names))
        return Batch(buffer, sizes[:, None], "", names, offsets)

    def statuses(self, names: StringTable, workspace: Workspace) -> np.ndarray:
        """A row with each file's ``Status``, or with zeros if it has none."""
        statuses, table = statuses_for(names), np.zeros((2, len(names)), np.int64)
        where = os.fsencode(self._root), names.blob, names.starts.ctypes.data, table.ctypes.data
        threads = min(len(names) // _STATS_PER_THREAD, workspace.workers.count)
        with python_lock.released():
            lock = lock_of(workspace)
            native.library().stat_files(*where, statuses.ctypes.data, lock, len(names), threads)
        return statuses


def cut_off(index: int, path: str, start: int, size: int) -> SampleError:
    reason = f"{path} is cut off: it ends within the {size} bytes at offset {start}"
    return SampleError(index, reason)


@dataclass
class Checksums:
    """Asks for the CRC-32C of each range, without ``head`` and ``tail`` bytes at its ends.

    A local read fills ``values`` in while each range is still in the processor's cache.
    """

    head: int
    tail: int
    values: np.ndarray | None = None


def read_ranges(
    paths: StringTable,
    starts: np.ndarray,
    sizes: np.ndarray,
    workspace: Workspace,
    checksums: Checksums | None = None,
) -> tuple[Batch, np.ndarray]:
    """Parts of local files with absolute ``paths``, and the ``Status`` each was read under."""
    table = np.zeros((5, len(paths)), np.int64)
    table[0], table[3], table[4] = sizes, starts, paths.starts.argsort(kind="stable")
    # Opening a file costs about as much as reading a record. So a task takes several records of
    # one file, but few enough for all threads to have work.
    begins_run = np.diff(paths.starts[table[4]], prepend=-1, append=-1) != 0
    begins_run[:: min(len(paths) // (4 * workspace.workers.count) + 1, 16)] = True
    runs = np.flatnonzero(begins_run)
    _require_budget(table[0], workspace)
    buffer, table[2] = make_room(table[0], workspace)
    where = paths.blob, paths.starts.ctypes.data, table.ctypes.data, buffer.data_ptr()
    statuses, threads = statuses_for(paths), threads_for(len(paths), buffer, workspace)
    summing: tuple[int | None, int, int] = None, 0, 0
    if checksums is not None:
        checksums.values = np.zeros(len(paths), np.uint32)
        summing = checksums.values.ctypes.data, checksums.head, checksums.tail
    with python_lock.released():
        tasks = runs.ctypes.data, lock_of(workspace), len(runs) - 1
        native.library().read_ranges(*where, statuses.ctypes.data, *summing, *tasks, threads)
    if table[1].any():
        index = int(np.flatnonzero(table[1])[0])
        size, code, _, start = table[:4, index].tolist()
        if code == errno.EAGAIN:
            raise cut_off(index, paths[index], start, size)
        raise unreadable(index, paths[index], code)
    workspace.paths.add("read.native", len(paths))
    return Batch(buffer, table[0][:, None], "", None, table[2]), statuses


def gather(
    addresses: np.ndarray, sizes: np.ndarray, workspace: Workspace, packs: bool = False
) -> tuple[torch.Tensor, np.ndarray]:
    """Copy ranges of host memory into one staging buffer. Returns it and each range's offset."""
    buffer, offsets = make_room(sizes, workspace, packs)
    ranges = np.stack([addresses, offsets + buffer.data_ptr(), sizes], axis=1)
    threads = min(workspace.workers.count, len(buffer) // (2 * _BYTES_PER_THREAD))
    with python_lock.released():
        native.library().copy_ranges(ranges.ctypes.data, lock_of(workspace), len(ranges), threads)
    return buffer, offsets


def staged(contents: Sequence[bytes | memoryview], workspace: Workspace) -> Batch:
    """Byte strings, laid out as files that were read."""
    addresses = np.array([np.frombuffer(data, np.uint8).ctypes.data for data in contents], np.int64)
    sizes = np.array([*map(len, contents)], np.int64)
    buffer, offsets = gather(addresses, sizes, workspace)
    return Batch(buffer, sizes[:, None], "", None, offsets)
