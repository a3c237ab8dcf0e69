"""A folder of downloaded ranges, of a bounded size, which several processes may share."""

import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from torchdali._storage.stores.locks import locked
from torchdali._storage.stores.resource import Bytes

# The folder may hold other files too, and those are never touched.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(range|part)")
_CHECKSUM_BYTES = 4
# Entries share this many locks, so that lock files do not pile up.
_LOCKS = 1024


def _checksum(data: Bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class RangeCache:
    """When it is full, it only evicts what has not been used since it was opened.

    An epoch wants every range once, so evicting the least recently used one would never hit.

    Args:
        budget: in bytes. By default half of the room that the disk has for it.
    """

    def __init__(self, folder: str, budget: int | None) -> None:
        self._folder = Path(folder).expanduser().absolute()
        (self._folder / "locks").mkdir(0o700, parents=True, exist_ok=True)
        self._ledger = self._folder / "locks" / "bytes"
        with self._locked("ledger"):
            self._opened = time.time_ns()
            entries = []
            for path in self._folder.iterdir():
                with suppress(FileNotFoundError):
                    if _ENTRY.fullmatch(path.name):
                        entries.append(((found := path.stat()).st_mtime_ns, found.st_size, path))
            self._evictable = [path for _, _, path in sorted(entries, reverse=True)]
            used = sum(size for _, size, _ in entries)
            free = shutil.disk_usage(self._folder).free
            self._budget = (free + used) // 2 if budget is None else budget
            self._ledger.write_text(str(self._evicted(used, 0)))

    def _locked(self, name: str) -> AbstractContextManager[None]:
        return locked(self._folder / "locks" / f"{name}.lock")

    def fetch(self, key: str, download: Callable[[], Bytes]) -> tuple[Bytes, bool]:
        """The bytes, and whether they were kept. Of several that ask at once, one downloads."""
        digest = hashlib.sha256(os.fsencode(key)).hexdigest()
        path = self._folder / f"{digest}.range"
        data: Bytes | None
        if (data := self._read(path)) is not None:
            return data, True
        with self._locked(str(int(digest, 16) % _LOCKS)):
            if (data := self._read(path)) is not None:
                return data, True
            data = download()
            with suppress(OSError):  # A full disk must not stop the run.
                self._write(path, data)
            return data, False

    def _read(self, path: Path) -> bytes | None:
        """The checksum finds what a power cut has left, so writing need not wait for the disk."""
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(data):
                self._mark_as_used(path)
                return data
        return None

    @staticmethod
    def _mark_as_used(path: Path) -> None:
        # The clock of a file system may lag behind ours.
        os.utime(path, ns=(now := time.time_ns(), now))

    def _write(self, path: Path, data: Bytes) -> None:
        size, unfinished = len(data) + _CHECKSUM_BYTES, path.with_suffix(".part")
        with self._locked("ledger"):
            # A process that was killed may have left the ledger empty.
            used = int(self._ledger.read_text() or self._budget)
            used = self._evicted(used - _removed(path) - _removed(unfinished), size)
            fits = used + size <= self._budget
            self._ledger.write_text(str(used + size * fits))
            if not fits:
                return
            # It has its whole size at once, for another process may count the folder meanwhile.
            with open(unfinished, "wb", opener=_open_privately) as file:
                file.truncate(size)
        with open(unfinished, "r+b") as file:
            file.write(_checksum(data))
            file.write(data)
        self._mark_as_used(unfinished)
        unfinished.replace(path)

    def _evicted(self, used: int, wanted: int) -> int:
        """How many bytes are used once there is room for ``wanted`` more, if there can be."""
        while used + wanted > self._budget >= wanted and self._evictable:
            path = self._evictable.pop()
            with suppress(FileNotFoundError):
                used -= _removed(path) if path.stat().st_mtime_ns < self._opened else 0
        return used


def _removed(path: Path) -> int:
    """How many bytes that has freed."""
    with suppress(OSError):
        size = path.stat().st_size
        path.unlink()
        return size
    return 0
