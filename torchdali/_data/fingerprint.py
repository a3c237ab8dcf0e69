"""Tells data sets apart, wherever they are stored."""

import os
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from torchdali._kernels import native
from torchdali._runtime.errors import SampleError
from torchdali._runtime.redaction import may_hold_secrets, redact, without_login_and_query
from torchdali._runtime.strings import LazyNames, StringTable
from torchdali._storage import storage
from torchdali._storage.batches import regular

_RECORDS_READ, _HEAD_BYTES = 8, 1 << 16
_NAMES_AT_ONCE, _USUAL_NAME_BYTES = 8192, 128
_LABELS_AT_ONCE = 1 << 16
# Set beside the checksum of names whose secrets were left out of it.
_SIGNED = 1 << 32


def fingerprint(
    names: StringTable, annotations: Iterable[np.ndarray], glimpse: Callable[[int], bytes]
) -> dict[str, Any]:
    """Checksums of all names and annotations, and of some bytes of a few records."""
    labels = 0
    for array in annotations:
        for first in range(0, len(array), _LABELS_AT_ONCE):
            values = array[first : first + _LABELS_AT_ONCE].astype(np.float64)
            labels = zlib.crc32(values.tobytes(), labels)
    records = np.unique(np.linspace(0, len(names) - 1, _RECORDS_READ).astype(np.int64))
    contents = [_of_record(record, glimpse) for record in records.tolist()]
    return {
        "samples": len(names),
        "names": _of_names(names),
        "labels": labels,
        "contents": contents,
    }


def difference(saved: dict[str, Any], found: dict[str, Any]) -> str | None:
    if saved["samples"] != found["samples"]:
        return f"had {saved['samples']} samples, and now has {found['samples']}"
    # A checksum without that flag may cover signatures, so the other checks have to do.
    may_be_renewed = found["names"] & ~saved["names"] & _SIGNED
    if (saved["names"] ^ found["names"]) & ~_SIGNED and not may_be_renewed:
        return "now has other files, or has them in another order"
    if saved["labels"] != found["labels"]:
        return "now has other labels"
    # A few files may have been damaged or repaired since.
    pairs = [p for p in zip(saved["contents"], found["contents"], strict=False) if None not in p]
    if 2 * sum(was != now for was, now in pairs) > len(pairs):
        return "now has files with other contents"
    return None


def head_of(path: str) -> bytes:
    return storage.read_bytes(regular(path), 0, _HEAD_BYTES)


def _of_names(names: StringTable) -> int:
    """The start that a run of names shares is left out, so that a data set may move."""
    checksum, flag = 0, 0
    for first in range(0, len(names), _NAMES_AT_ONCE):
        run = names.take(slice(first, first + _NAMES_AT_ONCE))
        if (rests := _plain_rests(run)) is None:
            given = [*run]
            some = _unsigned(given) if may_hold_secrets(os.fsencode("".join(given))) else given
            flag |= _SIGNED * (some != given)
            shared = len(os.path.commonprefix(some))  # noqa: RUF071
            rests = os.fsencode("\0".join(name[shared:] for name in some))
        checksum = zlib.crc32(rests, checksum)
    return checksum | flag


def _plain_rests(run: StringTable) -> bytes | None:
    """What follows the shared start, joined by NULs, if no name needs a look of its own."""
    if isinstance(run, LazyNames):
        return None
    helper, starts = native.library(), np.ascontiguousarray(run.starts, np.int64)
    table = run.blob, starts.ctypes.data, len(starts)
    # Only whole characters are shared.
    shared = run[0][: (size := helper.shared_start(*table))]
    while len(start := os.fsencode(shared)) > size:
        shared = shared[:-1]
    if "\udc80" <= shared[-1:] <= "\udcff":  # In another name this byte may begin a character.
        return None
    joined = np.empty(_USUAL_NAME_BYTES * len(run), np.uint8)
    size = helper.join_names(*table, len(start), joined.ctypes.data, len(joined))
    if size > len(joined):
        joined = np.empty(size, np.uint8)
        helper.join_names(*table, len(start), joined.ctypes.data, size)
    rests = joined[: size - 1].tobytes()
    return None if may_hold_secrets(b"/".join([start, rests])) else rests


def _unsigned(names: list[str]) -> list[str]:
    """Queries count only where they tell the files apart, for any part of one may be renewed."""
    bare = [*map(without_login_and_query, names)]
    if len({*bare}) < len({*names}):
        masked = [*map(redact, names)]
        return masked if len({*masked}) > len({*bare}) else bare
    return bare


def _of_record(record: int, glimpse: Callable[[int], bytes]) -> int | None:
    try:
        return zlib.crc32(data[:_HEAD_BYTES]) if (data := glimpse(record)) else None
    except (SampleError, OSError):
        return None
