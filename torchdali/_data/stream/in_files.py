"""Large cells may stay in a local file that the system has cached, which saves copying them twice.

Such a cell has a negative address: its file's origin, less its offset.
"""

from collections.abc import Sequence

import numpy as np

from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import SampleError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import files
from torchdali._storage.fetcher import Fetcher
from torchdali._storage.stores.local import version_of

_OFFSET_BITS = 42


class InFiles:
    def __init__(self, paths: Sequence[str], fetcher: Fetcher) -> None:
        self._paths, self._fetcher = StringTable.of(paths), fetcher
        self._statuses = files.statuses_for(self._paths)

    @staticmethod
    def origin(file: int, size: int) -> int:
        """0 if its cells cannot have addresses."""
        fits = not (size >> _OFFSET_BITS or file >> 62 - _OFFSET_BITS)
        return ~(file << _OFFSET_BITS) if fits else 0

    def gather(self, addresses: np.ndarray, sizes: np.ndarray, workspace: Workspace) -> Batch:
        """Some of the cells may be in memory."""
        places = ~addresses
        numbers, starts = places >> _OFFSET_BITS, places & (1 << _OFFSET_BITS) - 1
        if addresses.max() >= 0:
            in_memory = addresses >= 0
            numbers[in_memory], starts[in_memory] = numbers.max(), places[in_memory]
        try:
            batch, seen = files.read_ranges(self._paths.take(numbers), starts, sizes, workspace)
        except SampleError as error:
            self._fetcher.check(self._paths[numbers[error.index]])
            raise OSError(error.args[1]) from None  # A failure of the storage is no bad sample.
        if (differs := seen != self._statuses.take(numbers, axis=0)).any():
            for row in np.flatnonzero(differs.any(axis=1)).tolist():
                if (self._statuses[numbers[row]] != seen[row]).any():
                    status = version_of(tuple(seen[row].tolist()))
                    self._fetcher.pin(self._paths[numbers[row]], status)
                    self._statuses[numbers[row]] = seen[row]
        return batch
