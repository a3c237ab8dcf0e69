"""Where the records of some large files are: from index files, or from the files themselves."""

import array
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from typing_extensions import Self

from torchdali._kernels import native
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.contents import ContainerFiles, Contents, Read
from torchdali._storage.files import Checksums

# The starts and the sizes of one file's records.
Places = tuple[np.ndarray, np.ndarray]
# Gives the size of the record at an offset, or raises.
Measure = Callable[[Contents, Read, int], int]
# Gives the byte strings of one record, by name.
Parser = Callable[[Batch], dict[str, Batch]]
_SKIMMED_AT_ONCE = 1 << 14


class RecordIndex:
    """The records of several files, numbered through. Each format has a subclass.

    Attributes:
        extensions, signature: how ``torchdali check`` knows the format: by a file's name, or by a
            pattern for its first bytes.
        parsers: the ways in which a record may hold images and sounds, for it to try in turn.
    """

    extensions: ClassVar[tuple[str, ...]]
    signature: ClassVar[bytes]
    parsers: ClassVar[tuple[Parser, ...]]

    def __init__(
        self, files: ContainerFiles, places: Sequence[Places], index_paths: Sequence[str] = ()
    ) -> None:
        """``index_paths`` has one for each file, if the places are from index files."""
        self.files, self._index_paths = files, index_paths
        counts = [len(starts) for starts, _ in places]
        self.file_numbers = np.arange(len(places), dtype=np.int32).repeat(counts)
        self._starts, self._sizes = map(np.concatenate, zip(*places, strict=True))
        if not len(self):
            raise ValueError(f"there are no records in {', '.join(files.paths):.500}")

    @classmethod
    def of_file(cls, path: str, limits: Limits) -> Self:
        return cls(ContainerFiles([path], limits))  # type: ignore[call-arg]

    def __len__(self) -> int:
        return len(self.file_numbers)

    def describe(self, record: int) -> str:
        return f"{self.files.paths[self.file_numbers[record]]} at index {self._starts[record]}"

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        return self._read(records, workspace, None)

    def _read(
        self, records: np.ndarray, workspace: Workspace, checksums: Checksums | None
    ) -> Batch:
        where = self.file_numbers[records], self._starts[records], self._sizes[records]
        contents = self.files.read(*where, workspace, checksums)
        # The engine sizes its groups by the first output, which may be just a label.
        workspace.memory.observe(CPU, contents.nbytes // len(records))
        return contents

    def _misfit(self, record: int) -> str:
        """Why a record's header is not what the index leads one to expect."""
        if not self._index_paths:
            return "the record is damaged"
        index = self._index_paths[self.file_numbers[record]]
        return f"the record is damaged, or the index {index} does not match the file"


def cut_off(
    contents: Contents, start: int, index_path: str = "", part: str = "record"
) -> ValueError:
    return ValueError(
        f"{contents.path} is cut off or damaged: the {part} at offset {start} does not end "
        f"within the file's {contents.size} bytes" + (index_path and f" (index: {index_path})")
    )


def scan(contents: Contents, measure: Measure, is_recordio: bool) -> Places:
    """Follow the lengths in a file from its start to its end."""
    edges, read, origin = array.array("q", [0]), contents.reader(), contents.origin
    skimmed = np.empty(_SKIMMED_AT_ONCE, np.int64)
    while contents.reaches((start := edges[-1]) + 1):
        if contents.descriptor is not None:
            # The helper follows ordinary records. `measure` says what is wrong with any other.
            where = contents.descriptor, is_recordio, origin + start, origin + contents.size
            count = native.library().skim_records(*where, skimmed.ctypes.data, len(skimmed))
            if len(ends := skimmed[:count] - origin):
                at = (sizes := np.diff(ends, prepend=start)).argmax()
                contents.admit(len(ends), sizes[at], ends[at] - sizes[at])
                edges.frombytes(ends.tobytes())
                continue
        contents.admit(1, 0, start)
        edges.append(start + measure(contents, read, start))
    return np.array(edges[:-1], np.int64), np.diff(edges)


def as_int64(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.int64)


def join_ranges(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    """Runs of bytes, end to end. The caller keeps them within ``data``."""
    starts = as_int64(starts)
    sizes = np.full(len(starts), sizes) if isinstance(sizes, int) else as_int64(sizes)
    joined = np.empty(int(sizes.sum()), np.uint8)
    where = data.ctypes.data, starts.ctypes.data, sizes.ctypes.data
    native.library().join_ranges(*where, len(starts), joined.ctypes.data)
    return joined
