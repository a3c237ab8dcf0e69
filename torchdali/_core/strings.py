"""A compact table of file names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import numpy as np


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
    def of(cls, strings: Iterable[str | bytes]) -> StringTable:
        blob, starts = bytearray(), []
        for string in strings:
            encoded = os.fsencode(string)
            if b"\0" in encoded:
                raise ValueError(f"the name {string!r} contains a NUL character")
            starts.append(len(blob))
            blob += encoded + b"\0"
        return cls(bytes(blob), np.array(starts, np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        start = self.starts[index]
        return os.fsdecode(self.blob[start : self.blob.index(0, start)])

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)))

    def take(self, indices: np.ndarray | slice) -> StringTable:
        return StringTable(self.blob, self.starts[indices])
