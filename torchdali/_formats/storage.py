"""Paths that are local or, if they have "://" in them, anywhere that fsspec reaches."""

import io
import os
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

from torchdali._core.extras import import_extra

_Result = TypeVar("_Result")
_PAUSES = 0.2, 0.6, 1.8
# Asking again cannot help with these.
_LASTING = FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError
_REMOTE_BUFFER = 1 << 20


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def join(root: str, name: str) -> str:
    return name if is_url(name) else os.path.join(root, name)


def remotely(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """``request(filesystem, path)``, tried again a few times if it fails for a passing reason."""
    filesystem, path = import_extra("fsspec", "remote").url_to_fs(url)
    for pause in _PAUSES:
        try:
            return request(filesystem, path)
        except _LASTING:
            raise
        except Exception:
            time.sleep(pause)
    return request(filesystem, path)


def size_of(path: str) -> int:
    return remotely(path, lambda fs, p: fs.size(p)) if is_url(path) else os.path.getsize(path)


def read_bytes(path: str, start: int = 0, end: int | None = None) -> bytes:
    """Fewer than asked for if the file ends first."""
    if end is not None and end <= start:
        return b""
    if is_url(path):
        return remotely(path, lambda fs, p: fs.cat_file(p, start=start or None, end=end))
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(-1 if end is None else end - start)


class _RemoteFile(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self.name, self._size, self._position = url, size_of(url), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = read_bytes(self.name, self._position, min(self._position + len(buffer), self._size))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""


def open_file(path: str) -> IO[bytes]:
    """For reading and seeking."""
    if is_url(path):
        return io.BufferedReader(_RemoteFile(path), _REMOTE_BUFFER)
    return open(path, "rb")


def list_folder(path: str) -> list[tuple[str, bool]]:
    """The names in a folder, in no order, each with whether it is a folder."""
    if not is_url(path):
        with os.scandir(path) as entries:
            return [(entry.name, entry.is_dir()) for entry in entries]

    def request(filesystem: Any, folder: str) -> list[tuple[str, bool]]:
        found = [(e["name"].rstrip("/"), e["type"]) for e in filesystem.ls(folder, detail=True)]
        inside = [entry for entry in found if entry[0] != folder.rstrip("/")]
        return [(name.rpartition("/")[2], kind == "directory") for name, kind in inside]

    return remotely(path, request)
