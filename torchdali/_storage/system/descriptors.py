"""Open files that threads share, and so read and write at given offsets."""

import io
import os
import sys
import threading
from collections import defaultdict
from typing import IO

from torchdali._kernels import native

# No system moves more than about twice as much in one call.
_MOST_AT_ONCE = 1 << 30

if sys.platform == "win32":
    _seeking: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)

    def _pread(descriptor: int, size: int, start: int) -> bytes:
        with _seeking[descriptor]:
            os.lseek(descriptor, start, os.SEEK_SET)
            return os.read(descriptor, size)

    def _pwrite(descriptor: int, data: memoryview, start: int) -> int:
        with _seeking[descriptor]:
            os.lseek(descriptor, start, os.SEEK_SET)
            return os.write(descriptor, data)

    def _open(path: str, flags: int) -> int:
        """Python's own way is refused for a file that is deleted when its maker closes it."""
        if "\0" in path:
            raise ValueError("embedded null byte")
        if (descriptor := native.library().open_for_reading(os.fsencode(path))) < 0:
            raise OSError(-descriptor, os.strerror(-descriptor), path)
        return descriptor

else:
    _pread, _pwrite, _open = os.pread, os.pwrite, os.open


def open_to_read(path: str) -> io.BufferedReader:
    """As ``open(path, "rb")``, and also for a ``path_of``."""
    return open(path, "rb", opener=_open)


def path_of(temporary: IO[bytes]) -> str:
    """By which this process can open a ``tempfile.TemporaryFile`` again.

    On macOS, all that open it share one position in the file.
    """
    return temporary.name if sys.platform == "win32" else f"/dev/fd/{temporary.fileno()}"


def read_at(descriptor: int, size: int, start: int) -> bytes:
    """Fewer than asked for only if the file ends first. It may move the file's position."""
    parts = []
    while size > 0 and (part := _pread(descriptor, min(size, _MOST_AT_ONCE), start)):
        parts.append(part)
        size, start = size - len(part), start + len(part)
    return b"".join(parts)


def write_at(descriptor: int, data: bytes, start: int) -> None:
    """It may move the file's position."""
    view, done = memoryview(data), 0
    while done < len(view):
        done += _pwrite(descriptor, view[done : done + _MOST_AT_ONCE], start + done)
