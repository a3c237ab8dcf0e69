"""Local copies of files that cannot be read in parts where they are."""

import os
import shutil
import tempfile
import threading
from collections import deque
from typing import IO, NamedTuple, Protocol

from torchdali._storage.stores.resource import Piece, Resource, Version
from torchdali._storage.system.descriptors import read_at, write_at
from torchdali._storage.temporary import TemporaryFile

# Thousands of copies could not each keep a file open, so they share at most about this many.
_SEGMENTS = 64
_STEP_BYTES = 8 << 20


class Copy(Protocol):
    @property
    def original(self) -> Version: ...

    def read(self, start: int, end: int | None) -> Piece | None:
        """``None`` if the copy is gone."""


class _Segment(TemporaryFile):
    def __init__(self) -> None:
        super().__init__()
        self.urls: list[str] = []


class _TemporaryCopy(NamedTuple):
    segment: _Segment
    offset: int
    size: int
    original: Version

    def read(self, start: int, end: int | None) -> Piece:
        end = self.size if end is None else min(end, self.size)
        data = read_at(self.segment.descriptor, end - start, self.offset + start)
        return Piece(data, self.original)


class Copies:
    """Copies by URL. Temporary ones go with this object, or oldest first when the disk fills."""

    def __init__(self) -> None:
        self._copies: dict[str, Copy] = {}
        self._segments: deque[_Segment] = deque()
        self._lock = threading.Lock()

    def read(self, url: str, start: int, end: int | None) -> Piece | None:
        copy = self._copies.get(url)
        return None if copy is None else copy.read(start, end)

    def add(self, url: str, copy: Copy) -> None:
        self._copies[url] = copy

    def forget_unless(self, url: str, current: Version) -> None:
        if (copy := self._copies.get(url)) is not None and copy.original.contradicts(current):
            self._copies.pop(url, None)

    def keep(self, url: str, file: IO[bytes], version: Version) -> None:
        """Make a temporary copy of the ``file``'s contents."""
        size = file.seek(0, os.SEEK_END)
        segment, offset = self._reserve(url, size)
        file.seek(0)
        for done in range(0, size, _STEP_BYTES):
            write_at(segment.descriptor, file.read(_STEP_BYTES), offset + done)
        self.add(url, _TemporaryCopy(segment, offset, size, version._replace(size=size)))

    def download(self, url: str, original: Resource) -> None:
        with spool() as file:
            self.keep(url, file, original.download(file))

    def _reserve(self, url: str, size: int) -> tuple[_Segment, int]:
        with self._lock:
            segments, used = self._segments, sum(segment.size for segment in self._segments)
            budget = (shutil.disk_usage(tempfile.gettempdir()).free + used) // 2
            while segments and used + size > budget:
                used -= (oldest := segments.popleft()).size
                for dropped in oldest.urls:
                    self._copies.pop(dropped, None)
            if not segments or segments[-1].size > budget // _SEGMENTS:
                segments.append(_Segment())
            segments[-1].urls.append(url)
            segments[-1].size += size
            return segments[-1], segments[-1].size - size


def spool(in_memory: int = 0) -> IO[bytes]:
    """For a download whose size is not known yet. At least so many bytes stay ``in_memory``."""
    return tempfile.SpooledTemporaryFile(max(in_memory, _STEP_BYTES))
