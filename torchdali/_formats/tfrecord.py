"""TFRecord files. Each record is a length, a checksum, the data and another checksum."""

import functools
from collections.abc import Sequence
from typing import IO

import numpy as np

from torchdali._core.batch import Batch
from torchdali._core.errors import require
from torchdali._formats import container, storage
from torchdali._formats.container import Places, RecordIndex
from torchdali._formats.records import regular
from torchdali._kernels.records import join_ranges

_BEFORE, _FRAMING = 12, 16
_FRAME = np.dtype([("size", "<i8"), ("checksum", "<u4")])
_POLYNOMIAL, _CRC_OFFSET = 0x82F63B78, 0xA282EAD8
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


def index_files(paths: Sequence[str], index_paths: Sequence[str]) -> RecordIndex:
    indexes: list[str | None] = [*index_paths] or [None] * len(paths)
    return RecordIndex(paths, storage.concurrently(_places, paths, indexes))


@functools.cache
def _crc_terms() -> np.ndarray:
    """The CRC-32C of eight bytes is the exclusive or of one of these for each place and value."""
    terms = np.zeros((8, 256), np.uint32)
    terms[0] = 0xFFFFFFFF
    for place in range(8):
        terms[place] ^= np.arange(256, dtype=np.uint32)
        for _ in range(8):
            terms = terms >> 1 ^ (terms & 1) * np.uint32(_POLYNOMIAL)
    terms[0] ^= 0xFFFFFFFF
    return terms


def _checksums(lengths: np.ndarray) -> np.ndarray:
    """Of rows of eight bytes, rotated and offset as the format stores them."""
    crc = np.bitwise_xor.reduce(_crc_terms()[np.arange(8), lengths], axis=1)
    return (crc >> 15 | crc << 17) + np.uint32(_CRC_OFFSET)


def unframe(contents: Batch) -> Places:
    """Where the data of each record is."""
    reason = "the record is damaged, or the index does not match the file"
    offsets, room = contents.offsets, contents.sizes - _FRAMING
    require(room >= 0, lambda _: reason)
    frames = join_ranges(contents.data.numpy(), offsets, _BEFORE).view(_FRAME)
    sizes, stored = frames["size"].copy(), frames["checksum"]
    require(sizes == room, lambda _: reason)
    # Some writers leave the checksums at zero, since DALI verifies none.
    require(
        (stored == _checksums(sizes.view(np.uint8).reshape(-1, 8))) | (stored == 0),
        lambda _: "the record is damaged: the checksum of its length is wrong",
    )
    return offsets + _BEFORE, sizes
