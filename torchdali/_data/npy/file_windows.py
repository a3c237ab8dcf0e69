"""Reads strided windows of local files straight into one buffer."""

import itertools
from collections.abc import Callable

import numpy as np
import torch

from torchdali._kernels import native
from torchdali._runtime.batch import starts_of, volumes
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.files import statuses_for, unreadable

_BYTES_PER_TASK, _FILES_PER_TASK = 1 << 20, 32


def _in_parts(
    task: Callable[[int, int], None], total: int, parts: int, workspace: Workspace
) -> None:
    parts = max(min(parts, workspace.workers.count), 1)
    bounds = [total * part // parts for part in range(parts + 1)]
    with python_lock.released():
        workspace.workers.run(lambda ends: task(*ends), [*itertools.pairwise(bounds)])


def _require_no_errors(codes: np.ndarray, paths: StringTable) -> None:
    if len(failed := np.flatnonzero(codes > 0)):
        index = int(failed[0])
        raise unreadable(index, paths[index], int(codes[index]))


def read_heads(
    paths: StringTable, length: int, workspace: Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """A row with the first bytes of each file, and one with its ``Status``."""
    heads, statuses = np.zeros((len(paths), length), np.uint8), statuses_for(paths)

    def read(first: int, end: int) -> None:
        arrays = (array[first:].ctypes.data for array in (paths.starts, heads, statuses))
        native.library().read_heads(paths.blob, *arrays, end - first, length)

    _in_parts(read, len(paths), len(paths) // _FILES_PER_TASK, workspace)
    _require_no_errors(-statuses[:, 0], paths)
    return heads, statuses


def read_windows(
    paths: StringTable,
    statuses: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
    strides: np.ndarray,
    workspace: Workspace,
) -> torch.Tensor:
    """Arrays of bytes, end to end in memory that the device can fetch directly.

    Args:
        statuses: those from ``read_heads``. A file that has another by now is an error.
        starts, shapes, strides: where each lies in its file. Strides must fall from axis to axis.
    """
    sizes, axes = volumes(shapes), np.stack([shapes, strides], axis=2)[:, ::-1]
    # Each row is a `Window` of file_windows.c.
    columns = paths.starts, starts, starts_of(sizes), sizes, 0 * sizes, statuses
    table = np.ascontiguousarray(np.column_stack([*columns, axes.reshape(len(paths), -1)]))
    output = staging(int(sizes.sum()), workspace.device)
    where = paths.blob, table.ctypes.data, output.data_ptr()

    def read(first: int, end: int) -> None:
        native.library().read_windows(*where, *shapes.shape, first, end)

    parts = max(len(output) // _BYTES_PER_TASK, len(paths) // _FILES_PER_TASK)
    _in_parts(read, len(output), parts, workspace)
    _require_no_errors(table[:, 4], paths)
    workspace.paths.add("read.windows", len(paths))
    return output
