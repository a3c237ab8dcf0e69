"""A compact table of file names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.redaction import redact

# Names are encoded this many at a time, which is much faster than one by one.
_BLOCK = 8192


class StringTable:
    """Strings held as one block of NUL-terminated bytes.

    A million names cost no Python objects, a batch of them is picked with one NumPy call, and C
    can read them in place.
    """

    __slots__ = ("blob", "starts")

    def __init__(self, blob: bytes, starts: np.ndarray) -> None:
        self.blob = blob
        self.starts = starts

    @classmethod
    def of(cls, strings: Iterable[Any]) -> StringTable:
        blocks, count, remaining = [], 0, iter(strings)
        while some := list(itertools.islice(remaining, _BLOCK)):
            try:
                block = os.fsencode("\0".join([*some, ""]))
            except TypeError:
                block = b"\0".join([*map(os.fsencode, some), b""])
            if block.count(0) != len(some):
                name = next(name for name in some if 0 in os.fsencode(name))
                raise ValueError(f"the name {name!r} contains a NUL character")
            blocks.append(block)
            count += len(some)
        blob = b"".join(blocks)
        ends = np.flatnonzero(np.frombuffer(blob, np.uint8) == 0)
        return cls(blob, np.append(0, ends + 1)[:count])

    @classmethod
    def concatenate(cls, parts: Sequence[tuple[StringTable | None, int]]) -> StringTable | None:
        """Tables and their lengths in one. A missing table counts as empty strings."""
        tables = [table for table, _ in parts if table is not None]
        if not tables:
            return None
        if len(tables) == len(parts) and all(table.blob is tables[0].blob for table in tables):
            return cls(tables[0].blob, np.concatenate([table.starts for table in tables]))
        return cls.of(itertools.chain(*(table or [""] * count for table, count in parts)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        start = self.starts[index]
        return os.fsdecode(self.blob[start : self.blob.index(0, start)])

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: np.ndarray | slice) -> StringTable:
        return StringTable(self.blob, self.starts[indices])


class _RedactedNames(StringTable, Shared):
    """Names are seldom looked at, so each is only redacted when it is."""

    def __init__(self, names: StringTable) -> None:
        self._names = names

    @cached_property
    def _table(self) -> StringTable:
        return StringTable.of(self)

    blob = property(lambda self: self._table.blob)
    starts = property(lambda self: self._table.starts)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> str:
        return redact(self._names[index])

    def take(self, indices: np.ndarray | slice) -> StringTable:
        return _RedactedNames(self._names.take(indices))

    def __reduce__(self) -> tuple[type, tuple[bytes, np.ndarray]]:
        return StringTable, (self.blob, self.starts)


def redacted(names: StringTable) -> StringTable:
    """The names without the secrets of their URLs, which is how users get to see them."""
    return names if isinstance(names, _RedactedNames) else _RedactedNames(names)
