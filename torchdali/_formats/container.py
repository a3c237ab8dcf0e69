"""Where the records of some large files are: from index files, or from the files themselves."""

from __future__ import annotations

import array
import io
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import IO

import numpy as np

from torchdali._core.batch import Batch
from torchdali._core.shared import Shared
from torchdali._core.strings import StringTable
from torchdali._core.workspace import CPU, Workspace
from torchdali._formats import storage, text
from torchdali._formats.records import FileRanges, regular
from torchdali._kernels.records import skim_records

# The starts and the sizes of one file's records.
Places = tuple[np.ndarray, np.ndarray]
# Gives the size of the record at an offset, from the file, its path and its size, or raises.
Measure = Callable[[IO[bytes], str, int, int], int]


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

    def __init__(self, paths: Sequence[str], places: Sequence[Places]) -> None:
        self._paths, self._ranges = paths, FileRanges(paths)
        self._files = np.arange(len(paths), dtype=np.int32).repeat([len(s) for s, _ in places])
        self._starts, self._sizes = map(np.concatenate, zip(*places, strict=True))
        if not len(self):
            raise ValueError(f"there are no records in {', '.join(paths):.500}")

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, record: int) -> str:
        return f"{self._paths[self._files[record]]} at index {self._starts[record]}"

    def read(self, records: np.ndarray, workspace: Workspace) -> Batch:
        where = self._files[records], self._starts[records], self._sizes[records]
        contents = self._ranges.read(*where, workspace)
        # The engine sizes its groups by the first output, which may be just a label.
        workspace.observe(CPU, contents.nbytes // len(records))
        return contents


def cut_off(path: str, start: int, file_size: int) -> ValueError:
    return ValueError(
        f"{path} is cut off or damaged: the record at offset {start} does not end within the "
        f"file's {file_size} bytes"
    )


def empty_index(path: str) -> ValueError:
    return ValueError(f"the index {path} is empty; without `index_path` it is built in memory")


def scan(path: str, measure: Measure, is_recordio: bool) -> Places:
    """Follow the lengths in a file from its start to its end."""
    edges, file_size = array.array("q", [0]), storage.size_of(path)
    with storage.open_file(regular(path)) as file:
        while edges[-1] < file_size:
            if not storage.is_url(path):
                edges.frombytes(skim_records(file.fileno(), is_recordio, edges[-1], file_size))
            if edges[-1] < file_size:
                edges.append(edges[-1] + measure(file, path, file_size, edges[-1]))
    return np.array(edges[:-1], np.int64), np.diff(edges)


def read_index_file(path: str, expected: str) -> np.ndarray:
    """Two rows with the two whole numbers of each line."""
    try:
        with text.open_text(path) as file:
            lines = file.read()
    except FileNotFoundError:
        raise FileNotFoundError(
            f"the index {path} does not exist; without `index_path` it is built in memory"
        ) from None
    if not lines.strip():
        return np.empty((2, 0), np.int64)
    try:
        table = np.loadtxt(io.StringIO(lines), np.int64, comments=None, ndmin=2)
        if table.shape[1] == 2 and table.min() >= 0:
            return table.T
    except ValueError:
        pass
    number, line = next(pair for pair in text.numbered_lines(path) if not _is_pair(pair[1]))
    raise text.bad_line(path, number, expected, line)


def _is_pair(line: str) -> bool:
    words = line.split()
    return len(words) == 2 and all(w.isascii() and w.isdigit() and len(w) < 19 for w in words)
