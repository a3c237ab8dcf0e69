"""Tells data sets apart, wherever they are stored."""

import itertools
import os
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from torchdali._core.errors import SampleError
from torchdali._core.strings import StringTable
from torchdali._formats.cache import Read

_RECORDS_READ = 8
_NAMES_AT_ONCE = 8192


def fingerprint(
    names: StringTable, annotations: Iterable[np.ndarray], read: Read
) -> dict[str, Any]:
    """Checksums of all names and annotations, and of the bytes of a few records."""
    labels = 0
    for array in annotations:
        labels = zlib.crc32(array.astype(np.float64).tobytes(), labels)
    records = np.unique(np.linspace(0, len(names) - 1, _RECORDS_READ).astype(np.int64))
    contents = [_of_record(record, read) for record in records[:, None]]
    return {
        "samples": len(names),
        "names": _of_names(names),
        "labels": labels,
        "contents": contents,
    }


def _of_names(names: StringTable) -> int:
    """The folder that a run of names shares is left out, so that a data set may move."""
    checksum, remaining = 0, iter(names)
    while some := [*itertools.islice(remaining, _NAMES_AT_ONCE)]:
        shared = os.path.commonprefix(some)  # noqa: RUF071  It is cut at a slash next.
        folder = shared.rfind("/") + 1
        checksum = zlib.crc32(os.fsencode("\0".join(name[folder:] for name in some)), checksum)
    return checksum


def _of_record(record: np.ndarray, read: Read) -> int | None:
    try:
        return zlib.crc32(read(record).samples()[0].numpy().data)
    except SampleError:
        return None
