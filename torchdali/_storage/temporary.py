"""Temporary files for what has been downloaded or decompressed."""

import os
import queue
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from torchdali._storage.system.descriptors import path_of, write_at

_ZEROS = bytes(1 << 20)


class TemporaryFile:
    """Other users cannot open it, and it goes however the process ends."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0, prefix="torchdali-")  # noqa: SIM115
        weakref.finalize(self, file.close).atexit = False
        self.descriptor, self.path, self.size = file.fileno(), path_of(file), 0
        self.is_abandoned = False

    def append(self, data: bytes) -> None:
        if self.is_abandoned:
            raise CancelledError
        if _ZEROS.startswith(data):  # A hole takes no room.
            os.ftruncate(self.descriptor, self.size + len(data))
        else:
            write_at(self.descriptor, data, self.size)
        self.size += len(data)


class TemporaryFiles:
    """Containers take turns to append to a few files, because thousands could not be kept open."""

    def __init__(self) -> None:
        self._all: list[TemporaryFile] = []
        self._idle: queue.SimpleQueue[TemporaryFile] = queue.SimpleQueue()

    @contextmanager
    def borrow(self) -> Iterator[TemporaryFile]:
        try:
            file = self._idle.get_nowait()
        except queue.Empty:
            self._all.append(file := TemporaryFile())
        try:
            yield file
        finally:
            self._idle.put(file)

    def stop_writers(self) -> None:
        for file in self._all:
            file.is_abandoned = True
