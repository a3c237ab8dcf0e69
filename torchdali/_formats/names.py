"""Puts together the names of a data set that was indexed piece by piece."""

import os
from collections.abc import Sequence

import numpy as np

from torchdali._core.batch import starts_of
from torchdali._core.strings import StringTable
from torchdali._formats import storage


def prefixed(prefix: str, names: Sequence[str]) -> StringTable:
    """Each name with ``prefix`` before it. None may hold a NUL."""
    blob = os.fsencode(prefix + f"\0{prefix}".join(names) + "\0") if names else b""
    ends = np.flatnonzero(np.frombuffer(blob, np.uint8) == 0)
    return StringTable(blob, np.append(0, ends + 1)[:-1])


def joined(tables: Sequence[StringTable]) -> StringTable:
    """Unlike ``StringTable.concatenate``, this copies whole blobs and looks at no single name."""
    shifts = starts_of(np.array([len(table.blob) for table in tables]))
    starts = [table.starts + shift for table, shift in zip(tables, shifts, strict=True)]
    return StringTable(b"".join(table.blob for table in tables), np.concatenate(starts))


def with_slashes(names: StringTable, root: str) -> StringTable:
    """A backslash parts folders in a list from Windows, but elsewhere it may belong to a name."""
    if b"\\" not in names.blob:
        return names
    if storage.exists(storage.join(root, next(name for name in names if "\\" in name))):
        return names
    return StringTable(names.blob.replace(b"\\", b"/"), names.starts)
