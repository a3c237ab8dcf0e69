"""What every kind of storage can do."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from torchdali._runtime.redaction import redact

_DOWNLOAD_STEP = 32 << 20


class Version(NamedTuple):
    """What a store says about a file's contents. It may leave any of it out.

    Attributes:
        tag: changes with the contents and with nothing else, as an ETag does.
        modified: the time of the last write.
        detail: changes with the contents, but also with a ``chmod`` or a new mount.
        is_settled: false while another write could still get the same time.
    """

    size: int | None = None
    tag: str | None = None
    modified: int | str | None = None
    detail: Any = None
    is_settled: bool = True

    @property
    def is_reliable(self) -> bool:
        """Whether other contents would have another version."""
        return self.tag is not None or (self.modified is not None and self.is_settled)

    def contradicts(self, other: "Version") -> bool:
        marks = (self.tag, other.tag) if self.tag and other.tag else (self.modified, other.modified)
        return any(None not in pair and pair[0] != pair[1] for pair in (marks, (self[0], other[0])))

    def confirms(self, later: "Version") -> bool:
        if not self.is_reliable or self.contradicts(later):
            return False
        if self.tag is not None and later.tag is not None:
            return True
        return later.modified is not None and self[2:4] == later[2:4]


class Piece(NamedTuple):
    """Some bytes, and the version that they are from."""

    data: bytes
    version: Version


Bytes = bytes | memoryview
# Gives so many bytes to write to.
Room = Callable[[int], memoryview]
# The names of a folder's files, and those of its folders.
Listing = tuple[list[str], list[str]]


class FileChanged(OSError):
    """A file is no longer the one that was opened or indexed."""


class Resource(ABC):
    """A file or a folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def version(self) -> Version:
        """As it is now. A folder raises ``IsADirectoryError`` if the store can tell."""

    @abstractmethod
    def read(self, start: int, end: int | None) -> Piece:
        """Fewer bytes than asked for if the file ends first."""

    @abstractmethod
    def listing(self) -> Listing:
        """In no order."""

    def measure(self) -> tuple[int, Version]:
        """Its size, even if it has to be read for that."""
        version = self.version()
        return len(self.read(0, None).data) if version.size is None else version.size, version

    def read_into(self, start: int, end: int, room: Room) -> tuple[Bytes, Version]:
        """Like ``read``. A store that can may put the bytes into memory that ``room`` gives."""
        return self.read(start, end)

    def edge(self, count: int, room: Room) -> tuple[Bytes, Version]:
        """The first ``count`` bytes, or the last ones if it is negative, with the file's size."""
        size, version = self.measure()
        start, end = (0, min(count, size)) if count > 0 else (max(size + count, 0), size)
        data, found = self.read_into(start, end, room) if size else (b"", version)
        # Some stores do not say which version they have given.
        if len(data) < end - start or version.contradicts(
            found if found.is_reliable else self.version()
        ):
            raise self.changed()
        return data, version._replace(size=size)

    def download(self, target: IO[bytes]) -> Version:
        size, version = self.measure()
        for start in range(0, size, _DOWNLOAD_STEP):
            target.write(self.read_unchanged(start, min(start + _DOWNLOAD_STEP, size), version))
        if version.contradicts(self.version()):
            raise self.changed()
        return version

    def read_unchanged(self, start: int, end: int, version: Version) -> bytes:
        """A range that lies within the file, as long as that has this ``version``."""
        data, found = self.read(start, end)
        if len(data) < end - start or version.contradicts(found):
            raise self.changed()
        return data

    def changed(self) -> FileChanged:
        return FileChanged(f"{self.name} changed while being read")


class RangeFile(io.RawIOBase):
    """Reads a resource as a file. It fails rather than mix two versions."""

    def __init__(self, resource: Resource) -> None:
        # Libraries quote a file's name in their errors and logs.
        self._resource, self.name, self._position = resource, redact(resource.name), 0
        self._size, self.version = resource.measure()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(f"cannot seek before the start of {self.name}")
        self._position = position
        return position

    def _take(self, count: int) -> bytes:
        start, end = self._position, min(self._position + count, self._size)
        data = self._resource.read_unchanged(start, end, self.version) if start < end else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._take(self._size)
