"""Decoders of arrays: .npy files, and LZ4 blocks."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import torch

from torchdali._data.npy.arrays import Arrays, Header, headers_in, typed
from torchdali._graph.arguments import DType, Ints, Letter, in_any_case
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.structure.axes import ragged
from torchdali._runtime.batch import Batch, owners_of, starts_of, volumes
from torchdali._runtime.deferred import Deferred, by_rows
from torchdali._runtime.dtypes import convert, to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import SampleError, require, require_alike, require_each
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import require_bytes
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.parts import is_large
from torchdali._runtime.workspace import CPU
from torchdali._storage.compression import too_large_for_memory

# The most that one LZ4 block can hold.
_MAX_CHUNK_BYTES = 0x7E000000
_BYTES_PER_TASK = 1 << 18


def _host_bytes(data: Batch, subject: str) -> Batch:
    if data.dtype != torch.uint8 or data.ndim != 1:
        raise TypeError(
            f"{subject} is a 1-D array of uint8, but the input is "
            f"{data.ndim}-D {type_name(data.dtype)}"
        )
    return data.to(CPU)


class Numpy(Operator, path="decoders.Numpy"):
    """Turns the bytes of .npy files into their arrays, which need the same rank.

    Args:
        dtype: the type to ``cast`` to. Without it, all arrays of a batch need the same type.
    """

    dtype: DType | None = None

    inputs = ("data",)
    moves_inputs = False
    sample_rank = 1
    samplewise = True

    def run(self, call: Call, data: Batch) -> Batch | Deferred:
        files = _host_bytes(data, "a .npy file")
        headers = headers_in(files)
        dtype = headers[0].dtype if self.dtype is None else to_torch_type(self.dtype)
        if self.dtype is not None:  # Otherwise it is no larger than the file.
            sizes = np.array([math.prod(header.shape) * dtype.itemsize for header in headers])
            require_bytes("the array", sizes, call.workspace.limits.max_sample_bytes)
        if self.dtype is None or all(header.dtype == headers[0].dtype for header in headers):
            if not is_large(files.nbytes, call.device):
                return self._decode(files, headers, dtype, call).to(call.device)

            def decode(rows: np.ndarray) -> Batch:
                return self._decode(files.take(rows), [headers[row] for row in rows], dtype, call)

            shapes = Arrays(headers).shapes
            return by_rows(decode, shapes, "", dtype, call.workspace, call.reporting)
        parts = [
            self._decode(files.take(slice(i, i + 1)), [header], dtype, call)
            for i, header in enumerate(headers)
        ]
        require_alike(
            [part.ndim for part in parts],
            lambda odd, usual: f"the array is {odd}-D, but others of its batch are {usual}-D",
        )
        return Batch.concatenate(parts).to(call.device)

    @staticmethod
    def _decode(files: Batch, headers: list[Header], dtype: torch.dtype, call: Call) -> Batch:
        arrays = Arrays(headers)
        places = files.offsets + arrays.places(np.zeros_like(arrays.shapes))
        values = arrays.copy_windows(files.data, places, arrays.shapes, call.workspace)
        return Batch(convert(values, dtype), arrays.shapes)


class Inflate(Operator, path="decoders.Inflate", aliases=("experimental.Inflate",)):
    """Decompresses LZ4 blocks, as ``lz4.block.compress(data, store_size=False)`` makes them.

    It runs on host threads, and needs the extra "lz4". A chunk that inflates to more than ``shape``
    is an error; a shorter one is followed by zeros.

    Args:
        shape, dtype, layout: of one inflated chunk.
        chunk_offsets, chunk_sizes: where the chunks lie in a sample that has several. With only one
            of the two, they lie end to end. The output gets an outer axis that numbers them.
        sequence_axis_name: that axis's letter, if there is a ``layout``.
    """

    shape: Ints | DataNode
    dtype: DType = DALIDataType.UINT8
    layout: str = ""
    chunk_offsets: Ints | DataNode | None = None
    chunk_sizes: Ints | DataNode | None = None
    sequence_axis_name: Letter = "F"
    algorithm: Annotated[str, in_any_case("LZ4")] = "LZ4"

    moves_inputs = False
    sample_rank = 1
    samplewise = True
    # The size is always checked.
    ignored_arguments = ("check_output_size",)

    def _chunks(self, call: Call, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
        """How many chunks each sample has, and the offset and the size of each."""
        if self.has("chunk_offsets"):
            offsets, counts = ragged(call, "chunk_offsets", np.int64)
        if self.has("chunk_sizes"):
            sizes, size_counts = ragged(call, "chunk_sizes", np.int64)
            if not self.has("chunk_offsets"):
                offsets, counts = starts_of(sizes), size_counts
                offsets = offsets - offsets[starts_of(counts).repeat(counts)]
            require(
                counts == size_counts,
                lambda i: (
                    f"there are {counts[i]} `chunk_offsets` for {size_counts[i]} `chunk_sizes`"
                ),
            )
        elif self.has("chunk_offsets"):
            ends = np.roll(offsets, -1)
            ends[counts.cumsum()[counts > 0] - 1] = lengths[counts > 0]
            sizes = ends - offsets
        else:
            return np.ones_like(lengths), np.zeros_like(lengths), lengths
        owners = owners_of(counts)
        require_each(
            (offsets >= 0) & (sizes >= 0) & (sizes <= lengths[owners] - offsets),
            owners,
            lambda i: (
                f"a chunk of {sizes[i]} bytes at offset {offsets[i]} does not lie within "
                f"the sample's {lengths[owners[i]]} bytes"
            ),
        )
        return counts, offsets, sizes

    def run(self, call: Call, data: Batch) -> Batch | Deferred:
        data, dtype = _host_bytes(data, "compressed data"), to_torch_type(self.dtype)
        shapes, layout = call.vectors("shape", dtype=np.int64), self.layout
        if layout and len(layout) != shapes.shape[1]:
            raise ValueError(f"the layout {layout!r} does not fit {shapes.shape[1]}-D chunks")
        claimed = shapes.astype(np.float64).prod(axis=1) * dtype.itemsize
        require(
            (shapes >= 0).all(axis=1) & (claimed <= _MAX_CHUNK_BYTES),
            lambda i: f"`shape` {shapes[i].tolist()} is negative, or over the 2 GB of an LZ4 block",
        )
        counts, offsets, sizes = self._chunks(call, data.sizes)
        limit = call.workspace.limits.max_sample_bytes
        require_bytes("`shape`", claimed * counts, limit)
        owners = owners_of(counts)
        room = volumes(shapes)[owners] * dtype.itemsize
        chunks = np.column_stack([owners, offsets, sizes, room])
        if self.has("chunk_offsets", "chunk_sizes"):
            shapes = np.column_stack([counts, shapes])
            layout = layout and self.sequence_axis_name + layout

        def inflate(rows: slice | np.ndarray, own: np.ndarray) -> Batch:
            try:
                return Batch(typed(_inflate(data, own, call), dtype), shapes[rows], layout)
            except MemoryError:
                raise too_large_for_memory(int((claimed * counts).argmax())) from None

        def inflate_some(rows: np.ndarray) -> Batch:
            with call.reporting():  # Its errors count within the whole batch.
                return inflate(rows, chunks[np.isin(owners, rows)])

        if is_large(int(room.sum()), call.device):
            return by_rows(inflate_some, shapes, layout, dtype, call.workspace, call.reporting)
        return inflate(slice(None), chunks).to(call.device)


def _inflate(data: Batch, chunks: np.ndarray, call: Call) -> torch.Tensor:
    """End to end. A row of ``chunks`` has a sample, an offset and a size in it, and the room."""
    room = chunks[:, 3]
    block, output = import_extra("lz4.block", "lz4"), staging(int(room.sum()), call.device)
    source, target = data.data.numpy().data, output.numpy()
    places = data.offsets[chunks[:, 0]] + chunks[:, 1]
    jobs = np.column_stack([chunks, places, starts_of(room)]).tolist()

    def inflate(job: Sequence[Any]) -> None:
        owner, offset, size, limit, place, at = job
        chunk = source[place : place + size]
        try:
            inflated = block.decompress(chunk, uncompressed_size=limit) if size or limit else b""
        except block.LZ4BlockError:
            raise SampleError(
                owner,
                f"the chunk at offset {offset} is damaged, inflates to more than the {limit} "
                "bytes of `shape`, or is not a bare LZ4 block without a frame or a stored size",
            ) from None
        end = at + len(inflated)
        target[at:end], target[end : at + limit] = np.frombuffer(inflated, np.uint8), 0

    call.workspace.workers.run_shared(inflate, jobs, len(output) // _BYTES_PER_TASK)
    return output
