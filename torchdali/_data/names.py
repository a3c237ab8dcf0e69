"""Tables of the names of a data set's records."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from torchdali._runtime.batch import starts_of
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.strings import StringTable

_NO_NAMES = StringTable.of([])


def prefixed(prefix: str, names: Sequence[str]) -> StringTable:
    """Each name with ``prefix`` before it. None may hold a NUL."""
    if not names:
        return _NO_NAMES
    blob = os.fsencode(prefix + f"\0{prefix}".join(names) + "\0")
    ends = np.flatnonzero(np.frombuffer(blob, np.uint8) == 0)
    return StringTable(blob, np.append(0, ends + 1)[:-1])


def joined(tables: Sequence[StringTable]) -> StringTable:
    """Unlike ``StringTable.concatenate``, this copies whole blobs and looks at no single name."""
    shifts = starts_of(np.array([len(table.blob) for table in tables]))
    starts = [table.starts + shift for table, shift in zip(tables, shifts, strict=True)]
    return StringTable(b"".join(table.blob for table in tables), np.concatenate(starts))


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
