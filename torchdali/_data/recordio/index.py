"""MXNet's RecordIO files of images.

A record is one or more parts, each after a magic number and a word with its role and length. The
writer starts a new part wherever the magic number occurs in the data, and leaves that one out.
"""

import struct
from collections.abc import Iterator, Sequence

import numpy as np

from torchdali._data.containers import index_files
from torchdali._data.containers.records import Places, RecordIndex, cut_off, join_ranges, scan
from torchdali._runtime.batch import Batch, ragged_batch
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage
from torchdali._storage.contents import ContainerFiles, Contents, Read

_MAGIC, _FRAME = 0xCED7230A, struct.Struct("<II")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
# A count of labels that follow the header, or 0; the one label otherwise; two identifiers.
_HEADER_BYTES = 24
# An index may leave records out. Gaps above this size are not read along with a record.
_PLAUSIBLE_BYTES = 1 << 20
# How many records are measured for each sign of a gap in the index.
_LOCAL_PROBES, _REMOTE_PROBES = 256, 4


def _parts(read: Read, path: str, start: int) -> Iterator[tuple[int, int]]:
    """The start and length of each part of a record. ``EOFError`` if a frame is cut off."""
    at, expected = start, (_WHOLE, _FIRST)
    while True:
        if len(frame := read(at, _FRAME.size)) < _FRAME.size:
            raise EOFError
        magic, word = _FRAME.unpack(frame)
        role, length = divmod(word, 1 << _LENGTH_BITS)
        if magic != _MAGIC or role not in expected:
            raise ValueError(f"{path} has no RecordIO record at offset {at}")
        at += _FRAME.size
        yield at, length
        if role in (_WHOLE, _LAST):
            return
        at, expected = at + length + -length % 4, (_MIDDLE, _LAST)


def _measure(contents: Contents, read: Read, start: int) -> int:
    try:
        for part, (at, length) in enumerate(_parts(read, contents.path, start)):
            contents.admit(bool(part), at + length - start, start)
            if not contents.reaches(at + length):
                raise EOFError
    except EOFError:
        raise cut_off(contents, start) from None
    end = at + length + -length % 4
    return (end if contents.reaches(end) else contents.size) - start


def _suspects(keys: np.ndarray, spans: np.ndarray, count: int) -> np.ndarray:
    """The records that a gap is likeliest to follow. Measuring all would make an index useless."""
    before_jumps = np.flatnonzero(np.diff(keys) != 1)[:count]
    return np.union1d(before_jumps, np.argpartition(spans, -min(count, len(spans)))[-count:])


def _listed(
    contents: Contents, index_path: str, keys: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much to read of each record, and where it ends as far as is known."""
    if not len(starts):
        return starts, starts
    if starts[-1] >= contents.size:
        raise cut_off(contents, int(starts[starts >= contents.size][0]), index_path)
    following = starts.searchsorted(starts, "right")
    sizes = np.append(starts, contents.size)[following] - starts
    doubtful = (sizes > max(_PLAUSIBLE_BYTES, 4 * np.median(sizes))) | (following == len(starts))
    count = _REMOTE_PROBES if contents.descriptor is None else _LOCAL_PROBES
    probes = np.union1d(np.flatnonzero(doubtful), _suspects(keys, sizes, count))
    ends, failures, read = starts + sizes, 0, contents.reader(scans=False)
    for record in probes.tolist():
        try:
            ends[record] = starts[record] + _measure(contents, read, int(starts[record]))
        except ValueError as error:
            # A few damaged records are bad samples, but most must be where the index says.
            if doubtful[record] or 2 * (failures := failures + 1) > len(probes):
                raise ValueError(f"{error} (index: {index_path})") from None
    return np.where(doubtful, ends - starts, sizes), ends


def _read_index(path: str) -> np.ndarray:
    """The keys and the offsets, in the order of the offsets."""
    pairs = index_files.read_pairs(path, "a record's number and its offset")
    return pairs[:, pairs[1].argsort(kind="stable")]


def _from_index_files(
    files: ContainerFiles, index_paths: Sequence[str], is_partial: bool
) -> tuple[list[Places], np.ndarray]:
    """Also returns, for each file, whether its index is taken to list all records."""
    paths, tables = files.paths, storage.concurrently(_read_index, index_paths)
    is_shared = len(tables) < len(paths)
    # For each index, the sizes of its files, and where in all of them its records end.
    file_sizes: list[list[int]] = [[] for _ in tables]
    ends: list[list[np.ndarray]] = [[] for _ in tables]

    def places(contents: Contents, number: int) -> Places:
        if contents.copy is not None:  # A bomb is found by its headers.
            scan(contents, _measure, True)
        which = 0 if is_shared else number
        table, first = tables[which], sum(file_sizes[which])
        if contents.size and not table.size:
            raise index_files.empty(index_paths[which])
        end = first + contents.size if is_shared and number + 1 < len(paths) else np.inf
        keys, starts = table[:, (first <= table[1]) & (table[1] < end)] - [[0], [first]]
        sizes, own_ends = _listed(contents, index_paths[which], keys, starts)
        file_sizes[which].append(contents.size)
        ends[which].append(first + own_ends)
        return starts, sizes

    found, is_complete = files.index(places, in_turn=is_shared), np.zeros(len(tables), bool)
    for which, table in enumerate([] if is_partial else tables):
        gaps = index_files.gaps(table[1], np.concatenate(ends[which]), sum(file_sizes[which]))
        path = f"{paths[0]} and the files after it" if is_shared else paths[which]
        index_files.refuse_lone_gap(index_paths[which], path, gaps)
        is_complete[which] = not len(gaps)
    return found, np.broadcast_to(is_complete, len(paths))


class RecordIoIndex(RecordIndex):
    """There may be an index file for each file, or one whose offsets run through all of them."""

    extensions, signature = ("rec",), rb"\x0a\x23\xd7\xce"
    parsers = (lambda record: {"encoded": parse_images(record)[0]},)

    def __init__(
        self, files: ContainerFiles, index_paths: Sequence[str] = (), is_partial: bool = False
    ) -> None:
        if index_paths:
            places, self._is_complete = _from_index_files(files, index_paths, is_partial)
        else:
            places = files.index(lambda contents, _: scan(contents, _measure, True))
            self._is_complete = np.zeros(len(places), bool)
        for_each = [*index_paths] * len(places) if len(index_paths) == 1 else index_paths
        super().__init__(files, places, for_each)

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        """Each record as one part without padding, still after a frame."""
        contents, numbers = super().read(records, workspace), self.file_numbers[records]
        data, offsets, room = contents.data.numpy(), contents.offsets, contents.sizes
        require(room >= _FRAME.size, lambda i: self._misfit(records[i]))
        magic, word = join_ranges(data, offsets, _FRAME.size).view("<u4").reshape(-1, 2).T
        sizes = word.astype(np.int64) + _FRAME.size
        # What the probes missed shows here: there is more than padding before the next record.
        precedes_gap = (magic == _MAGIC) & (word >> _LENGTH_BITS == _WHOLE) & (room - sizes >= 4)
        require(
            ~(precedes_gap & self._is_complete[numbers]),
            lambda i: (
                f"it is damaged, or the index {self._index_paths[numbers[i]]} leaves "
                "out what follows it; pass `partial_index=True` to read only what it lists"
            ),
        )
        is_odd = (magic != _MAGIC) | (word >> _LENGTH_BITS > 0) | (sizes > room)
        for index in np.flatnonzero(is_odd):
            try:
                sizes[index] = _join_parts(data[offsets[index] :][: room[index]])
            except (ValueError, EOFError):
                raise SampleError(int(index), self._misfit(records[index])) from None
        return Batch(contents.data, sizes[:, None], "", None, offsets)


def _join_parts(record: np.ndarray) -> int:
    """In place, because the result is shorter. Returns its size."""
    stored = record.tobytes()
    places = [*_parts(lambda at, size: stored[at : at + size], "", 0)]
    if sum(places[-1]) > len(stored):
        raise EOFError
    joined = struct.pack("<I", _MAGIC).join(stored[at : at + size] for at, size in places)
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
    images = Batch(contents.data, sizes[:, None], "", None, offsets)
    return [images, ragged_batch(labels.view(np.float32), counts)]
