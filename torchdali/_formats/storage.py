"""Paths that are local or, if they are URLs, anywhere that fsspec reaches."""

import errno
import functools
import io
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from torchdali._core.threads import Threads
from torchdali._formats import remote

_Result = TypeVar("_Result")
_REMOTE_BUFFER = 1 << 20
# fsspec chains file systems, as in simplecache::s3://bucket/key and zip://folder::s3://bucket/a.zip.
_URL = re.compile(r"((?:\w+::)*[A-Za-z][\w+.-]*://)(.*?)(::\w+(?:::|://).*|::/.*)?", re.DOTALL)
# pathlib drops the second slash.
_SQUEEZED_URL = re.compile(r"(s3a?|gs|gcs|az|abfss?|https?|hf|s?ftp|hdfs|memory|file):/(?!/)")


def _as_url(path: str) -> re.Match[str] | None:
    """Its groups are the protocol, the path, and any file systems that it lies within."""
    if ":/" not in path:
        return None
    if (squeezed := _SQUEEZED_URL.match(path)) and not os.path.isdir(squeezed[0]):
        path = path.replace(":/", ":///" if squeezed[1] == "file" else "://", 1)
    return _URL.fullmatch(path)


def is_url(path: str) -> bool:
    return _as_url(path) is not None


def absolute(path: str) -> str:
    return url[0] if (url := _as_url(path)) else os.path.abspath(path)


def join(root: str, name: str) -> str:
    if is_url(name):
        return name
    if (url := _as_url(root)) is None or os.path.isabs(name):
        return os.path.join(root, name)
    # Object stores take `.` and `..` literally.
    path = posixpath.normpath(posixpath.join(url[2], name)) if name else url[2]
    return url[1] + path + (url[3] or "")


def parent(path: str) -> str:
    if url := _as_url(path):
        return url[1] + posixpath.dirname(url[2]) + (url[3] or "")
    return os.path.dirname(path)


def remotely(url: str, request: Callable[[Any, str], _Result]) -> _Result:
    """``request(filesystem, path)``, tried again a few times if it fails for a passing reason."""
    return remote.ask(absolute(url), request)


def concurrently(task: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
    """Like ``map``, for tasks that wait for storage. A failure cancels those not yet begun."""
    with Threads(remote.REQUESTS_AT_ONCE, "request") as pool:
        return [*pool.map(task, *columns)]


def map_over(
    paths: Iterable[str], task: Callable[..., _Result], *columns: Iterable[Any]
) -> list[_Result]:
    """Concurrently if any of the ``paths`` is remote. Local tasks would only fight for the GIL."""
    return concurrently(task, *columns) if any(map(is_url, paths)) else [*map(task, *columns)]


def exists(path: str) -> bool:
    return remotely(path, lambda fs, p: fs.exists(p)) if is_url(path) else os.path.exists(path)


def size_of(path: str) -> int:
    if is_url(path):
        return remotely(path, lambda fs, p: fs.size(p))
    if stat.S_ISDIR((status := os.stat(path)).st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    return status.st_size


def read_bytes(path: str, start: int = 0, end: int | None = None) -> bytes:
    """Fewer than asked for if the file ends first."""
    if end is not None and end <= start:
        return b""
    if is_url(path):
        return remotely(path, functools.partial(remote.fetch, start=start, end=end))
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


def open_file(path: str) -> io.BufferedReader:
    """For reading and seeking."""
    if is_url(path):
        return io.BufferedReader(_RemoteFile(path), _REMOTE_BUFFER)
    return open(path, "rb")


def files_and_folders(path: str) -> tuple[list[str], list[str]]:
    """The names in a folder, in no order. A broken link counts as a file."""
    if is_url(path):
        return remotely(path, remote.files_and_folders)
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir() else files).append(entry.name)
    return files, folders
