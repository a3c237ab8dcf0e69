"""Puts together the names of a data set that was indexed piece by piece."""

import os
from collections.abc import Sequence

import numpy as np

from torchdali._runtime.batch import starts_of
from torchdali._runtime.strings import StringTable
from torchdali._storage import urls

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


def local_path(path: str) -> str | None:
    """The path from the top of this machine's files, or None if it is a URL of another place."""
    if url := urls.parse(path):
        if url.protocol not in ("file", "local") or url.layers or url.outer:
            return None
        path = os.path.expanduser(url.path)
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
