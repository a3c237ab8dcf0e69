"""Local copies of files that cannot be read in parts where they are."""

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from torchdali._formats.stores.local import LocalFile
from torchdali._formats.stores.resource import Piece, Version


class Copy(NamedTuple):
    """The ``original``'s version, and the copy's ``own``, which shows that nobody replaced it."""

    path: str
    original: Version
    own: Version

    @classmethod
    def at(cls, path: str, original: Version) -> "Copy":
        own = LocalFile(path).version()
        return cls(path, original._replace(size=own.size), own)

    def read(self, start: int, end: int | None) -> Piece | None:
        try:
            data, own = LocalFile(self.path).read(start, end)
        except FileNotFoundError:
            return None
        return None if own.contradicts(self.own) else Piece(data, self.original)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)


class Copies:
    """Copies by URL. Temporary ones go with this object, or oldest first when the disk fills."""

    def __init__(self) -> None:
        self._copies: dict[str, Copy] = {}
        self._temporary: dict[str, int] = {}
        self._folder, self._used = "", 0
        self._lock = threading.Lock()

    def get(self, url: str) -> Copy | None:
        return self._copies.get(url)

    def read(self, url: str, start: int, end: int | None) -> Piece | None:
        copy = self.get(url)
        return copy and copy.read(start, end)

    def add(self, url: str, copy: Copy) -> None:
        self._copies[url] = copy

    def forget_unless(self, url: str, current: Version) -> None:
        if (copy := self.get(url)) and copy.original.contradicts(current):
            self._copies.pop(url, None)

    @contextlib.contextmanager
    def new_file(self) -> Iterator[IO[bytes]]:
        """It is deleted afterwards, unless it was given to ``keep``."""
        with self._lock:
            if not self._folder:
                self._folder = tempfile.mkdtemp(prefix="torchdali-")
                weakref.finalize(self, _remove, self._folder, os.getpid())
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            try:
                yield file
            finally:
                if file.name not in self._temporary:
                    Path(file.name).unlink(missing_ok=True)

    def keep(self, url: str, file: IO[bytes], version: Version) -> None:
        file.flush()
        copy = Copy.at(file.name, version)
        with self._lock:
            # They may take half of the room that there would be without them.
            while self._temporary and self._used > shutil.disk_usage(self._folder).free:
                self._used -= self._temporary.pop(oldest := next(iter(self._temporary)))
                Path(oldest).unlink(missing_ok=True)
            self._temporary[file.name] = size = copy.own.size or 0
            self._used += size
            self.add(url, copy)
