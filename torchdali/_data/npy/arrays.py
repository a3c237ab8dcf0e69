"""NumPy's .npy format: its headers, and windows of its arrays. Nothing is unpickled."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._runtime.batch import Batch, dense_strides, starts_of, volumes
from torchdali._runtime.dtypes import to_dali_type, to_torch_type, type_name
from torchdali._runtime.errors import SampleError, require_alike
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage

_MAGIC, _PREFIX_BYTES = b"\x93NUMPY", 12
# NumPy's own limit, which keeps the parser's time and memory small.
_MAX_HEADER_BYTES = 10_000
_BYTES_PER_TASK = 1 << 20


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    stored_type: np.dtype
    dtype: torch.dtype
    data_start: int
    data_end: int


@functools.lru_cache(4096)
def _parse(header: bytes) -> Header:
    reader = np.lib.format.read_array_header_1_0
    if header[6] > 1:  # Version 3 only differs in the encoding of field names.
        reader = np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, stored_type = reader(io.BytesIO(header[8:]))
    except Exception as error:  # Even a MemoryError: Python's parser raises it for deep nesting.
        raise ValueError(f"the .npy header is damaged: {error}") from None
    if stored_type.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
        raise ValueError(f"the .npy header is damaged: it claims the shape {shape}")
    dtype = to_torch_type(to_dali_type(stored_type))
    end = len(header) + math.prod(shape) * dtype.itemsize
    return Header(shape, is_fortran, stored_type, dtype, len(header), end)


def _read_header(head: memoryview, file_size: int, path: str) -> Header:
    """The header of a file that has all the data that it promises."""
    prefix = bytes(head[: min(_PREFIX_BYTES, file_size)])
    if not prefix.startswith(_MAGIC) or len(prefix) < _PREFIX_BYTES:
        advice = "; save each array of an .npz on its own" if prefix.startswith(b"PK") else ""
        found = f"it starts with {prefix!r}{advice}" if prefix else "it is empty"
        raise ValueError(f"it is not a .npy file: {found}")
    if not 1 <= prefix[6] <= 3:
        raise ValueError(f"version {prefix[6]} of the .npy format is not supported")
    text_start = 10 if prefix[6] == 1 else 12
    end = text_start + (length := int.from_bytes(prefix[8:text_start], "little"))
    if length > _MAX_HEADER_BYTES:
        raise ValueError(f"the .npy header claims {length} bytes; the limit is {_MAX_HEADER_BYTES}")
    if end <= file_size:
        header = _parse(bytes(head[:end]) if end <= len(head) else storage.read_bytes(path, 0, end))
        if (end := header.data_end) <= file_size:
            return header
    raise ValueError(f"the file is cut off at offset {file_size}; its header asks for {end} bytes")


def checked_header(index: int, head: memoryview, file_size: int, path: str = "") -> Header:
    """The ``path`` is read only if the header goes on after the file's ``head``."""
    try:
        return _read_header(head, file_size, path)
    except (ValueError, TypeError, OSError) as error:
        raise SampleError(index, str(error)) from None


def headers_in(files: Batch) -> list[Header]:
    """Of whole files in host memory."""
    memory = files.data.numpy().data
    places = zip(files.offsets.tolist(), files.sizes.tolist(), strict=True)
    return [checked_header(i, memory[at : at + size], size) for i, (at, size) in enumerate(places)]


def typed(memory: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return memory.view(dtype) if len(memory) else memory.new_empty(0, dtype=dtype)


def _difference(*kinds: tuple[int, torch.dtype]) -> str:
    odd, usual = (f"{rank}-D {type_name(dtype)}" for rank, dtype in kinds)
    return f"the array is {odd}, but others of its batch are {usual}"


class Arrays:
    """Where the elements of a batch of arrays lie in their files.

    Attributes:
        strides: in bytes.
    """

    def __init__(self, headers: list[Header]) -> None:
        self.headers, self.dtype = headers, headers[0].dtype
        require_alike([(len(header.shape), header.dtype) for header in headers], _difference)
        self.shapes = np.array([header.shape for header in headers], np.int64)
        self.is_fortran = np.array([[header.is_fortran] for header in headers])
        self.strides = self.in_stored_order(dense_strides(self.in_stored_order(self.shapes)))
        self.strides *= self.dtype.itemsize

    def in_stored_order(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.is_fortran, rows[:, ::-1], rows)

    def places(self, coordinates: np.ndarray) -> np.ndarray:
        """The offset in each file of one element."""
        data_starts = np.array([header.data_start for header in self.headers])
        return data_starts + (coordinates * self.strides).sum(axis=1)

    def copy_windows(
        self, memory: torch.Tensor, places: np.ndarray, shapes: np.ndarray, workspace: Workspace
    ) -> torch.Tensor:
        """The windows whose first elements are at ``places`` of some bytes, end to end."""
        sizes = volumes(shapes)
        room = staging(int(sizes.sum()) * self.dtype.itemsize, workspace.device)
        output = typed(room, self.dtype)
        source, target = memory.numpy(), output.numpy()
        columns = (a.tolist() for a in (shapes, places, self.strides, starts_of(sizes), sizes))
        jobs = [job for job in zip(self.headers, *columns, strict=True) if job[-1]]

        def copy(job: Sequence[Any]) -> None:
            header, shape, place, strides, at, size = job
            window = np.ndarray(shape, header.stored_type, source, place, strides)
            target[at : at + size].reshape(shape)[...] = window

        workspace.workers.run_shared(copy, jobs, output.nbytes // _BYTES_PER_TASK)
        return output

    def to_native_order(self, data: torch.Tensor, shapes: np.ndarray, workspace: Workspace) -> None:
        """Turn windows as they are stored into C order and this machine's byte order, in place."""
        odd = [i for i, h in enumerate(self.headers) if h.is_fortran or not h.stored_type.isnative]
        samples = Batch(data, shapes).samples() if odd else []

        def reorder(index: int) -> None:
            header, sample = self.headers[index], samples[index].numpy()
            stored = sample.flatten().view(header.stored_type)
            sample[...] = stored.reshape(sample.shape, order="F" if header.is_fortran else "C")

        if odd:
            workspace.workers.run(reorder, odd)
