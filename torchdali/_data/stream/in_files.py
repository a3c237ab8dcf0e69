"""Large cells may stay in a local file that the system has cached, which saves copying them twice.

Such a cell has a negative address. See ``in_files.h``.
"""

import os
from collections.abc import Sequence

import numpy as np
import torch

from torchdali._kernels import native
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import files
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.local import version_of

# Of a `Visit` in in_files.c.
_VISIT_NUMBERS = 7


class InFiles:
    def __init__(self, paths: Sequence[str], fetcher: Fetcher) -> None:
        self._paths, self._fetcher = StringTable.of(paths), fetcher
        self._statuses = files.statuses_for(self._paths)

    def gather(
        self, addresses: np.ndarray, sizes: np.ndarray, workspace: Workspace, packs: bool
    ) -> tuple[torch.Tensor, np.ndarray]:
        """As ``files.gather``. Some of the cells may be in memory."""
        paths, count = self._paths, len(sizes)
        addresses, visits = addresses.copy(), np.empty((count, _VISIT_NUMBERS), np.int64)
        buffer, offsets = files.make_room(sizes, workspace, packs)
        arrays = paths.starts, self._statuses, addresses, sizes, offsets
        where = paths.blob, *(array.ctypes.data for array in arrays), buffer.data_ptr()
        lock, threads = files.lock_of(workspace), files.threads_for(count, buffer, workspace)
        with python_lock.released():
            found = native.library().read_cells(*where, visits.ctypes.data, lock, count, threads)
        for file, _, code, *status in visits[:found].tolist():
            if code:  # A failure of the storage is no bad sample.
                self._fetcher.check(paths[file])
                raise OSError(code, os.strerror(code), paths[file])
            self._fetcher.pin(paths[file], version_of(tuple(status)))
            self._statuses[file] = status
        workspace.paths.add("read.native", count)
        return buffer, offsets
