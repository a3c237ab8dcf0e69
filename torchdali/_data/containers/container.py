"""Where the records of some large files are: from index files, or from the files themselves."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from torchdali._data.containers.record_fields import skim_records
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.contents import ContainerFiles, Contents, Read
from torchdali._storage.records import Watch

# The starts and the sizes of one file's records.
Places = tuple[np.ndarray, np.ndarray]
# Gives the size of the record at an offset, or raises.
Measure = Callable[[Contents, Read, int], int]


class RecordNames(StringTable, Shared):
    """Names that are only spelt out when they are asked for, which is rare."""

    def __init__(self, describe: Callable[[int], str], records: np.ndarray) -> None:
        self._describe, self._records = describe, records

    @cached_property
    def _table(self) -> StringTable:
        return StringTable.of(self)

    @property
    def blob(self) -> bytes:  # type: ignore[override]
        return self._table.blob

    @property
    def starts(self) -> np.ndarray:  # type: ignore[override]
        return self._table.starts

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> str:
        return self._describe(int(self._records[index]))

    def take(self, indices: np.ndarray | slice) -> StringTable:
        return RecordNames(self._describe, self._records[indices])

    def __reduce__(self) -> tuple[type, tuple[bytes, np.ndarray]]:
        return StringTable, (self.blob, self.starts)


class RecordIndex:
    """The records of several files, numbered through."""

    def __init__(
        self, files: ContainerFiles, places: Sequence[Places], index_paths: Sequence[str] = ()
    ) -> None:
        """``index_paths`` has one for each file, if the places are from index files."""
        self.files, self._index_paths = files, index_paths
        self._files = np.arange(len(places), dtype=np.int32).repeat([len(s) for s, _ in places])
        self._starts, self._sizes = map(np.concatenate, zip(*places, strict=True))
        if not len(self):
            raise ValueError(f"there are no records in {', '.join(files.paths):.500}")

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, record: int) -> str:
        return f"{self.files.paths[self._files[record]]} at index {self._starts[record]}"

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        where = self._files[records], self._starts[records], self._sizes[records]
        contents = self.files.read(*where, workspace)
        # The engine sizes its groups by the first output, which may be just a label.
        workspace.observe(CPU, contents.nbytes // len(records))
        return contents

    def watch(self) -> Watch:
        return self.files.watch(self._files)

    def _misfit(self, record: int) -> str:
        """Why a record's header is not what the index leads one to expect."""
        if not self._index_paths:
            return "the record is damaged"
        index = self._index_paths[self._files[record]]
        return f"the record is damaged, or the index {index} does not match the file"


def cut_off(contents: Contents, start: int, index_path: str = "") -> ValueError:
    return ValueError(
        f"{contents.path} is cut off or damaged: the record at offset {start} does not end within "
        f"the file's {contents.size} bytes" + (index_path and f" (index: {index_path})")
    )


def scan(contents: Contents, measure: Measure, is_recordio: bool) -> Places:
    """Follow the lengths in a file from its start to its end."""
    edges, read, origin = array.array("q", [0]), contents.reader(), contents.origin
    while contents.reaches((start := edges[-1]) + 1):
        if contents.descriptor is not None:
            where = origin + start, origin + contents.size
            if len(ends := skim_records(contents.descriptor, is_recordio, *where) - origin):
                at = (sizes := np.diff(ends, prepend=start)).argmax()
                contents.admit(len(ends), sizes[at], ends[at] - sizes[at])
                edges.frombytes(ends.tobytes())
                continue
        contents.admit(1, 0, start)
        edges.append(start + measure(contents, read, start))
    return np.array(edges[:-1], np.int64), np.diff(edges)
