"""MXNet's RecordIO files of images.

A record is one or more parts, each after a magic number and a word with its role and length. The
writer starts a new part wherever the magic number occurs in the data, and leaves that one out.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import torch

from torchdali._core.batch import Batch, starts_of
from torchdali._core.errors import SampleError, require
from torchdali._core.workspace import Workspace
from torchdali._formats import container, storage
from torchdali._formats.container import Places, RecordIndex
from torchdali._kernels.records import join_ranges

_MAGIC, _FRAME = 0xCED7230A, struct.Struct("<II")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
# A count of labels that follow the header, or 0; the one label otherwise; two identifiers.
_HEADER_BYTES = 24
# An index may leave records out. Gaps above this size are not read along with a record.
_PLAUSIBLE_BYTES = 1 << 20


def _parts(file: IO[bytes], path: str, file_size: int, start: int) -> Iterator[tuple[int, int]]:
    """The start and length of each part of a record."""
    at, expected = start, (_WHOLE, _FIRST)
    while True:
        file.seek(at)
        if len(frame := file.read(_FRAME.size)) < _FRAME.size:
            raise container.cut_off(path, start, file_size)
        magic, word = _FRAME.unpack(frame)
        role, length = divmod(word, 1 << _LENGTH_BITS)
        if magic != _MAGIC or role not in expected:
            raise ValueError(f"{path} has no RecordIO record at offset {at}")
        at += _FRAME.size
        if at + length > file_size:
            raise container.cut_off(path, start, file_size)
        yield at, length
        if role in (_WHOLE, _LAST):
            return
        at, expected = at + length + -length % 4, (_MIDDLE, _LAST)


def _measure(file: IO[bytes], path: str, file_size: int, start: int) -> int:
    *_, (at, length) = _parts(file, path, file_size, start)
    return min(at + length + -length % 4, file_size) - start


def _places(path: str, starts: np.ndarray, file_size: int) -> Places:
    if not len(starts):
        return starts, starts
    if starts[-1] >= file_size:
        raise container.cut_off(path, int(starts[starts >= file_size][0]), file_size)
    following = starts.searchsorted(starts, "right")
    sizes = np.append(starts, file_size)[following] - starts
    doubtful = (sizes > max(_PLAUSIBLE_BYTES, 4 * np.median(sizes))) | (following == len(starts))
    with storage.open_file(path) as file:
        for record in np.flatnonzero(doubtful):
            sizes[record] = _measure(file, path, file_size, int(starts[record]))
    return starts, sizes


def _read_offsets(path: str) -> np.ndarray:
    return np.sort(container.read_index_file(path, "a record's number and its offset")[1])


class RecordIoIndex(RecordIndex):
    """There may be an index file for each file, or one whose offsets run through all of them."""

    def __init__(self, paths: Sequence[str], index_paths: Sequence[str]) -> None:
        if not index_paths:
            places = storage.concurrently(lambda p: container.scan(p, _measure, True), paths)
        else:
            file_sizes = storage.concurrently(storage.size_of, paths)
            starts = storage.concurrently(_read_offsets, index_paths)
            for index_path, offsets, file_size in zip(
                index_paths, starts, file_sizes, strict=False
            ):
                if file_size and not len(offsets):
                    raise container.empty_index(index_path)
            if len(starts) < len(paths):
                firsts = starts_of(np.array(file_sizes))
                runs = np.split(starts[0], starts[0].searchsorted(firsts[1:]))
                starts = [run - first for run, first in zip(runs, firsts, strict=True)]
            places = storage.concurrently(_places, paths, starts, file_sizes)
        super().__init__(paths, places)

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        """Each record as one part without padding, still after a frame."""
        contents = super().read(records, workspace)
        data, offsets, room = contents.data.numpy(), contents.offsets, contents.sizes
        require(room >= _FRAME.size, lambda _: "the index does not match the file")
        magic, word = join_ranges(data, offsets, _FRAME.size).view("<u4").reshape(-1, 2).T
        sizes = word.astype(np.int64) + _FRAME.size
        for index in np.flatnonzero(
            (magic != _MAGIC) | (word >> _LENGTH_BITS > 0) | (sizes > room)
        ):
            try:
                sizes[index] = _join_parts(data[offsets[index] :][: room[index]])
            except ValueError:
                reason = "the record is damaged, or the index does not match the file"
                raise SampleError(int(index), reason) from None
        return Batch(contents.data, sizes[:, None], "", None, offsets)


def _join_parts(record: np.ndarray) -> int:
    """In place, because the result is shorter. Returns its size."""
    stored = record.tobytes()
    parts = [stored[at : at + size] for at, size in _parts(io.BytesIO(stored), "", len(stored), 0)]
    joined = struct.pack("<I", _MAGIC).join(parts)
    record.data[_FRAME.size : _FRAME.size + len(joined)] = joined
    return _FRAME.size + len(joined)


def parse_images(contents: Batch) -> list[Batch]:
    """The images, as views, and their labels."""
    data, starts = contents.data.numpy(), contents.offsets + _FRAME.size
    room = contents.sizes - (_FRAME.size + _HEADER_BYTES)
    require(room >= 0, lambda _: "the record is too short to have an image's header")
    listed = join_ranges(data, starts, 4).view("<u4").astype(np.int64)
    require(4 * listed <= room, lambda i: f"the record is too short for its {listed[i]} labels")
    counts = np.maximum(listed, 1)
    labels = join_ranges(data, starts + np.where(listed, _HEADER_BYTES, 4), 4 * counts)
    sizes, offsets = room - 4 * listed, starts + _HEADER_BYTES + 4 * listed
    return [
        Batch(contents.data, sizes[:, None], "", None, offsets),
        Batch(torch.from_numpy(labels.view(np.float32)), counts[:, None]),
    ]
