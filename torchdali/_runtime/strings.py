"""A compact table of file names."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from typing_extensions import Self

from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.redaction import redact

# Names are encoded this many at a time, which is much faster than one by one.
_BLOCK = 8192
_ENCODING = sys.getfilesystemencoding()


def decode_name(name: bytes) -> str:
    """``os.fsdecode``, but that fails on Windows for a name that is not UTF-8."""
    return name.decode(_ENCODING, "surrogateescape")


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

    @classmethod
    def joined(cls, tables: Sequence[StringTable]) -> StringTable:
        """Unlike ``concatenate``, this copies whole blobs and looks at no single name."""
        shifts = itertools.accumulate((len(table.blob) for table in tables), initial=0)
        starts = [table.starts + shift for table, shift in zip(tables, shifts, strict=False)]
        return cls(b"".join(table.blob for table in tables), np.concatenate(starts))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        start = self.starts[index]
        return decode_name(self.blob[start : self.blob.index(0, start)])

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: np.ndarray | slice) -> StringTable:
        return StringTable(self.blob, self.starts[indices])


class LazyNames(StringTable, Shared):
    """Names that are only spelt out when they are asked for, which is rare."""

    def __init__(self, name_of: Callable[[int], str], numbers: np.ndarray) -> None:
        self._name_of, self._numbers = name_of, numbers

    @cached_property
    def _table(self) -> StringTable:
        return StringTable.of(self)

    blob = property(lambda self: self._table.blob)
    starts = property(lambda self: self._table.starts)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> str:
        return self._name_of(int(self._numbers[index]))

    def take(self, indices: np.ndarray | slice) -> Self:
        return type(self)(self._name_of, self._numbers[indices])

    def __reduce__(self) -> tuple[type, tuple[bytes, np.ndarray]]:
        return StringTable, (self.blob, self.starts)


class _RedactedNames(LazyNames):
    """Those that need not be redacted again."""


def redacted(names: StringTable) -> StringTable:
    """The names without the secrets of their URLs, which is how users get to see them."""
    if isinstance(names, _RedactedNames):
        return names
    return _RedactedNames(lambda index: redact(names[index]), np.arange(len(names)))
