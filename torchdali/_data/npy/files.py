"""A batch of .npy files, of which only the headers have been read."""

import numpy as np
import torch

from torchdali._data.npy import file_windows
from torchdali._data.npy.arrays import Arrays, checked_header, typed
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.batches import each_sample, fetch_each, regular
from torchdali._storage.stores.resource import Piece

# Enough for the header of any array of usual rank.
_HEAD_BYTES = 256


class NpyFiles:
    """A file that changes between its header and its values is an error."""

    def __init__(self, paths: list[str], workspace: Workspace) -> None:
        self._paths, self._workspace = paths, workspace
        # A window of a local file is read row by row. Any other is one range, with its rows' gaps.
        self._local = None if any(map(storage.is_url, paths)) else StringTable.of(paths)
        if self._local is not None:
            rows, self._statuses = file_windows.read_heads(self._local, _HEAD_BYTES, workspace)
            heads, sizes = [row.data for row in rows], self._statuses[:, 0].tolist()
        else:
            self._heads = each_sample(self._head, paths, workspace)
            heads = [memoryview(head.data) for head in self._heads]
            sizes = [head.version.size for head in self._heads]
        self.arrays = Arrays([*map(checked_header, range(len(paths)), heads, sizes, paths)])

    def _head(self, index: int) -> Piece:
        file = storage.locate(regular(self._paths[index]))
        size, version = file.measure()
        data = file.read_unchanged(0, min(size, _HEAD_BYTES), version) if size else b""
        return Piece(data, version._replace(size=size))

    def _range(self, index: int, start: int, size: int) -> bytes:
        file, head = storage.locate(self._paths[index]), self._heads[index]
        data, version = file.read(start, start + size) if size else Piece(b"", head.version)
        has_changed = len(data) < size or head.version.contradicts(version)
        # If the versions cannot tell, the same header will do: the values are then laid out alike.
        if has_changed or not (head.version.confirms(version) or self._head(index)[0] == head.data):
            raise file.changed()
        return data

    def read(self, start: np.ndarray, shapes: np.ndarray) -> torch.Tensor:
        """A window within each array, end to end."""
        arrays, workspace = self.arrays, self._workspace
        first, itemsize = arrays.places(start), arrays.dtype.itemsize
        if self._local is None:
            sizes = (arrays.places(start + shapes - 1) + itemsize - first) * shapes.all(axis=1)
            places = [*zip(first.tolist(), sizes.tolist(), strict=True)]
            ranges = fetch_each(lambda i: self._range(i, *places[i]), self._paths, workspace)
            return arrays.copy_windows(ranges.data, ranges.offsets, shapes, workspace)
        ones = np.ones_like(first)
        byte_shapes = np.column_stack([arrays.in_stored_order(shapes), ones * itemsize])
        strides = np.column_stack([arrays.in_stored_order(arrays.strides), ones])
        where = self._local, self._statuses, first, byte_shapes, strides
        memory = file_windows.read_windows(*where, workspace)
        arrays.to_native_order(data := typed(memory, arrays.dtype), shapes, workspace)
        return data
