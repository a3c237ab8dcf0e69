"""Lets a worker leave a file unread if the loader's cache, in the training process, has it."""

import ctypes
import hashlib
import io
import multiprocessing
import os
import socket
import stat
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.util import Finalize
from typing import Any

import torch

from torchdali._runtime.cuda import driver
from torchdali._storage.files import status_of

# Files beyond half of these are read by the workers in every epoch.
_SLOTS = 1 << 22
_HEAD_BYTES = 4096  # Files are opened with buffers of several sizes, and none is smaller.


def key_of(file: Any, *header: Any) -> int:
    """Stands for what reading the whole file would give, or is 0 if it is no plain file on disk.

    Its beginning is part of the key, since that may have been buffered before the file changed.
    So is what the caller knows of its ``header``, which is only checked the first time.
    """
    if type(file) is not io.BufferedReader or type(file.raw) is not io.FileIO:
        return 0
    found = os.fstat(file.fileno())
    if isinstance(file.name, int) or not stat.S_ISREG(found.st_mode):
        return 0
    file.seek(0)
    status = status_of(file.fileno(), found)
    marks = header, file.name, found.st_dev, status, zlib.crc32(file.peek()[:_HEAD_BYTES])
    digest = hashlib.blake2b(repr(marks).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


class Catalogue:
    """The keys of the cached files, as a hash table in shared memory.

    The cache drops nothing, so a key that a worker has found stays valid.

    Args:
        bytes_of: the cache's method that gives the file with a key.
    """

    def __init__(self, bytes_of: Callable[[int], torch.Tensor]) -> None:
        self._keys = multiprocessing.RawArray(ctypes.c_int64, _SLOTS)
        self._room, self._adding = _SLOTS // 2, threading.Lock()
        self._requests, incoming = socket.socketpair(type=socket.SOCK_DGRAM)
        serving = incoming, weakref.WeakMethod(bytes_of)
        threading.Thread(None, _serve, "torchdali-cache", serving, daemon=True).start()
        Finalize(self, _stop_serving, (self._requests,))  # Forked workers do not run it.

    def __getstate__(self) -> dict[str, Any]:
        return {"_keys": self._keys, "_requests": self._requests}

    def _slot_of(self, key: int) -> int:
        keys, slot = self._keys, key % _SLOTS
        while keys[slot] not in (0, key):
            slot = (slot + 1) % _SLOTS
        return slot

    def __contains__(self, key: int) -> bool:
        return key != 0 and self._keys[self._slot_of(key)] == key

    def add(self, keys: Iterable[int]) -> None:
        with self._adding:
            for key in keys:
                if self._room:
                    self._keys[self._slot_of(key)] = key
                    self._room -= 1

    def read(self, key: int, path: str | bytes, *header: Any) -> bytes:
        """For a worker that needs the pixels after all. The file may have changed by then."""
        with suppress(OSError), open(path, "rb") as file:
            data = file.read()
            if key_of(file, *header) == key:
                return data
        own, other = socket.socketpair()
        with own, own.makefile("rb") as answer:
            with other:
                socket.send_fds(
                    self._requests, [key.to_bytes(8, "big", signed=True)], [other.fileno()]
                )
            if not (data := answer.read()):
                raise OSError(f"{path!r} has changed since it was loaded, and its loader is gone")
        return data


def _serve(incoming: socket.socket, method: Callable[[], Any]) -> None:
    """Each request brings a socket for its answer, so workers need no lock."""
    with incoming:
        while (request := socket.recv_fds(incoming, 8, 1))[1]:
            with socket.socket(fileno=request[1][0]) as worker, suppress(OSError):
                try:
                    worker.sendall(
                        _answer(int.from_bytes(request[0], "big", signed=True), method())
                    )
                finally:  # Closing would not be enough if a fork has just copied the socket.
                    worker.shutdown(socket.SHUT_WR)


def _answer(key: int, bytes_of: Callable[[int], torch.Tensor] | None) -> bytes:
    driver.ignore_captures()
    return b"" if bytes_of is None else bytes_of(key).numpy().tobytes()


def _stop_serving(requests: socket.socket) -> None:
    with requests:
        requests.send(b"\0")
