"""TFRecord files. Each record is a length, a checksum, the data and another checksum."""

from collections.abc import Callable, Sequence

import numpy as np

from torchdali._data.containers import index_files
from torchdali._data.containers.records import Places, RecordIndex, cut_off, join_ranges, scan
from torchdali._data.tfrecord.features import entries_of, names_of
from torchdali._kernels import native
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import Workspace
from torchdali._storage.contents import ContainerFiles, Contents, Read
from torchdali._storage.files import Checksums

_BEFORE, _AFTER = 12, 4
_FRAMING = _BEFORE + _AFTER
_FRAME = np.dtype([("size", "<i8"), ("checksum", "<u4")])
_CRC_OFFSET = 0xA282EAD8


def is_plain(head: bytes) -> bool:
    """A length of 40,056 bytes begins as zlib does, and one of 559,903 as gzip does."""
    if len(head) <= _BEFORE:
        return False
    (of_length,) = _masked(crc32c(np.frombuffer(head, np.uint8), np.array([0]), np.array([8])))
    # Without checksums, the tag of an Example's first field tells.
    return int.from_bytes(head[8:12], "little") == of_length or head[8:13] == b"\0\0\0\0\n"


def _measure(contents: Contents, read: Read, start: int) -> int:
    frame = read(start, _BEFORE)
    # The zeros that an unfinished download leaves look like empty records without checksums.
    if not any(frame):
        raise ValueError(f"{contents.path} is cut off or damaged: it has zeros at offset {start}")
    size = int.from_bytes(frame[:8], "little")
    contents.admit(0, size, start)
    if not contents.reaches(start + size + _FRAMING):
        raise cut_off(contents, start)
    return size + _FRAMING


def read_index(path: str) -> np.ndarray:
    return index_files.read_pairs(path, "a record's offset and its size")


def find_records(contents: Contents, index_path: str, is_partial: bool) -> Places:
    """By the index, unless its path is empty."""
    if not index_path:
        return scan(contents, _measure, False)
    starts, sizes = read_index(index_path)
    if contents.copy is not None:  # A bomb is found by its headers.
        scan(contents, _measure, False)
    if contents.size and not len(starts):
        raise index_files.empty(index_path)
    if (outside := sizes > contents.size - starts).any():
        raise cut_off(contents, starts[outside][0], index_path)
    if not is_partial:
        gaps = index_files.gaps(starts, starts + sizes, contents.size)
        index_files.refuse_lone_gap(index_path, contents.path, gaps)
    return starts, sizes


def _strings(record: Batch) -> dict[str, Batch]:
    entries = entries_of(record.data.numpy(), *unframe(record))
    values = entries.nested(entries.last(2))
    lists = values.nested(values.last(1))
    return {
        name: Batch(record.data, lists.sizes[[first], None], "", None, lists.starts[[first]])
        for name, first in zip(names_of(entries), lists.first(1), strict=True)
    }


class TFRecordIndex(RecordIndex):
    extensions = "tfrecord", "tfrecords", "tfrec"
    # A length below 4 GiB, its checksum, and the first field of an Example.
    signature = rb"....\0\0\0\0....\x0a"
    parsers = (_strings,)

    def __init__(
        self, files: ContainerFiles, index_paths: Sequence[str] = (), is_partial: bool = False
    ) -> None:
        def places(contents: Contents, number: int) -> Places:
            return find_records(contents, index_paths[number] if index_paths else "", is_partial)

        super().__init__(files, files.index(places, is_plain), index_paths)

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        """Verified here, so that records from a cache need not be again."""
        checksums = Checksums(_BEFORE, _AFTER)
        contents = self._read(records, workspace, checksums)
        verify(contents, checksums.values, lambda i: self._misfit(records[i]))
        return contents


def crc32c(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A uint32 for each run. The caller keeps them within ``data``."""
    runs_table, checksums = np.array([starts, sizes], np.int64), np.empty(len(starts), np.uint32)
    where = [array.ctypes.data for array in (data, *runs_table, checksums)]
    native.library().crc32c_ranges(*where, len(starts), False)
    return checksums


def _masked(crc: np.ndarray) -> np.ndarray:
    """Rotated and offset, as the format stores them."""
    return (crc >> 15 | crc << 17) + np.uint32(_CRC_OFFSET)


def verify(contents: Batch, crcs: np.ndarray | None, misfit: Callable[[int], str]) -> None:
    data, (starts, sizes) = contents.data.numpy(), unframe(contents)
    require(sizes >= 0, misfit)
    frames = join_ranges(data, contents.offsets, _BEFORE).view(_FRAME)
    require(frames["size"] == sizes, misfit)
    of_length, of_data = frames["checksum"], join_ranges(data, starts + sizes, _AFTER).view("<u4")
    # Some writers leave both at zero, since DALI verifies neither. Damage may zero just one.
    if (has_none := (of_length | of_data) == 0).all():
        return
    of_lengths_read = _masked(crc32c(data, contents.offsets, np.full_like(sizes, 8)))
    require(
        (of_length == 0) | (of_length == of_lengths_read),
        lambda _: "the record is damaged: the checksum of its length is wrong",
    )
    if crcs is None:  # Only a local read sums them as it goes.
        with python_lock.released():
            crcs = crc32c(data, starts, sizes)
    require(
        has_none | (of_data == _masked(crcs)),
        lambda _: "the record is damaged: the checksum of its data is wrong",
    )


def unframe(contents: Batch) -> Places:
    """Where the data of each record is."""
    return contents.offsets + _BEFORE, contents.sizes - _FRAMING
