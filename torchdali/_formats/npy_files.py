"""A batch of .npy files, of which only the headers have been read."""

import numpy as np
import torch

from torchdali._core import turns
from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._core.workspace import Workspace
from torchdali._formats import npy, storage
from torchdali._formats.records import FileRanges, regular
from torchdali._kernels import file_windows, native

# Enough for the header of any array of usual rank.
_HEAD_BYTES = 256


def reads_directly(paths: list[str]) -> bool:
    """Whether windows can be read row by row. Else each is one range, with its rows' gaps."""
    return native.library() is not None and not any(map(storage.is_url, paths))


class NpyFiles:
    def __init__(self, paths: list[str], workspace: Workspace) -> None:
        self._paths, self._workspace = paths, workspace
        self._local = StringTable.of(paths) if reads_directly(paths) else None
        if self._local is not None:
            rows, sizes = file_windows.read_heads(self._local, _HEAD_BYTES, workspace)
            heads = [*zip(map(np.ndarray.tobytes, rows), sizes.tolist(), strict=True)]
        else:
            with turns.waiting():
                heads = storage.map_over(paths, self._head, range(len(paths)))
        self.arrays = npy.Arrays([self._header(i, *head) for i, head in enumerate(heads)])

    def _head(self, index: int) -> tuple[bytes, int]:
        path = self._paths[index]
        try:
            size = storage.size_of(regular(path))
            return storage.read_bytes(path, 0, min(size, _HEAD_BYTES)), size
        except OSError as error:
            raise SampleError(index, f"cannot read {path}: {error}") from error

    def _header(self, index: int, head: bytes, size: int) -> npy.Header:
        def first_bytes(count: int) -> bytes:
            if count <= len(head):
                return head[:count]
            return storage.read_bytes(self._paths[index], 0, count)

        return npy.checked_header(index, first_bytes, size)

    def read(self, start: np.ndarray, shapes: np.ndarray) -> torch.Tensor:
        """A window within each array, end to end."""
        arrays, workspace = self.arrays, self._workspace
        first, itemsize = arrays.places(start), arrays.dtype.itemsize
        if self._local is None:
            sizes = (arrays.places(start + shapes - 1) + itemsize - first) * shapes.all(axis=1)
            ranges = FileRanges(self._paths).read(np.arange(len(first)), first, sizes, workspace)
            return arrays.copy_windows(ranges.data, ranges.offsets, shapes, workspace)
        ones = np.ones_like(first)
        byte_shapes = np.column_stack([arrays.in_stored_order(shapes), ones * itemsize])
        strides = np.column_stack([arrays.in_stored_order(arrays.strides), ones])
        memory = file_windows.read_windows(self._local, first, byte_shapes, strides, workspace)
        arrays.to_native_order(data := npy.typed(memory, arrays.dtype), shapes, workspace)
        return data
