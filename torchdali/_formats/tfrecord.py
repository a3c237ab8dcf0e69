"""TFRecord files. Each record is a length, a checksum, the data and another checksum."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from torchdali._core.batch import Batch
from torchdali._core.errors import require
from torchdali._core.workspace import Workspace
from torchdali._formats import container, storage
from torchdali._formats.container import Places, RecordIndex
from torchdali._formats.records import regular
from torchdali._kernels.crc32c import crc32c
from torchdali._kernels.records import join_ranges

_BEFORE, _FRAMING = 12, 16
_FRAME = np.dtype([("size", "<i8"), ("checksum", "<u4")])
_CRC_OFFSET = 0xA282EAD8
_COMPRESSED = b"\x1f\x8b\x08", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"


def _misfit(path: str, start: int, file_size: int) -> ValueError:
    head = storage.read_bytes(path, 0, 8)
    if head.startswith(_COMPRESSED) and int.from_bytes(head, "little") > file_size:
        return ValueError(f"{path} seems to be compressed with gzip or zlib; decompress it first")
    return container.cut_off(path, start, file_size)


def _measure(file: IO[bytes], path: str, file_size: int, start: int) -> int:
    file.seek(start)
    size = int.from_bytes(file.read(8), "little") + _FRAMING
    if start + size > file_size:
        raise _misfit(path, start, file_size)
    return size


def _scan(path: str) -> Places:
    starts, sizes = container.scan(path, _measure, False)
    # The zeros that an unfinished download leaves look like empty records without checksums.
    empty = starts[sizes == _FRAMING].tolist()
    for start in empty[:1] + empty[-1:]:
        if not any(storage.read_bytes(path, start, start + _FRAMING)):
            raise ValueError(f"{path} is cut off or damaged: it has only zeros at offset {start}")
    return starts, sizes


def _places(path: str, index_path: str | None) -> Places:
    if index_path is None:
        return _scan(path)
    file_size = storage.size_of(regular(path))
    starts, sizes = container.read_index_file(index_path, "a record's offset and its size")
    if file_size and not len(starts):
        raise container.empty_index(index_path)
    if (outside := sizes > file_size - starts).any():
        raise ValueError(f"{_misfit(path, starts[outside][0], file_size)} (index: {index_path})")
    return starts, sizes


class TFRecordIndex(RecordIndex):
    def __init__(self, paths: Sequence[str], index_paths: Sequence[str]) -> None:
        indexes: list[str | None] = [*index_paths] or [None] * len(paths)
        super().__init__(paths, storage.concurrently(_places, paths, indexes))

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        """Verified here, so that records from a cache need not be again."""
        contents = super().read(records, workspace)
        _verify(contents, workspace.num_threads)
        return contents


def checksums(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, threads: int) -> np.ndarray:
    """Of runs of bytes, rotated and offset as the format stores them."""
    crc = crc32c(data, starts, sizes, threads)
    return (crc >> 15 | crc << 17) + np.uint32(_CRC_OFFSET)


def _verify(contents: Batch, threads: int) -> None:
    reason = "the record is damaged, or the index does not match the file"
    data, (starts, sizes) = contents.data.numpy(), unframe(contents)
    require(sizes >= 0, lambda _: reason)
    frames = join_ranges(data, contents.offsets, _BEFORE).view(_FRAME)
    require(frames["size"] == sizes, lambda _: reason)
    of_length, of_data = frames["checksum"], join_ranges(data, starts + sizes, 4).view("<u4")
    # Some writers leave both at zero, since DALI verifies neither. Damage may zero just one.
    if (has_none := (of_length | of_data) == 0).all():
        return
    require(
        (of_length == 0)
        | (of_length == checksums(data, contents.offsets, np.full_like(sizes, 8), 1)),
        lambda _: "the record is damaged: the checksum of its length is wrong",
    )
    require(
        has_none | (of_data == checksums(data, starts, sizes, threads)),
        lambda _: "the record is damaged: the checksum of its data is wrong",
    )


def unframe(contents: Batch) -> Places:
    """Where the data of each record is."""
    return contents.offsets + _BEFORE, contents.sizes - _FRAMING
