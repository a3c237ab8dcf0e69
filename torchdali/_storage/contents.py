"""The bytes of container files, whether or not they are compressed.

Records are read in any order, which no compressed stream allows. So a compressed file is
decompressed once, into a temporary file. That happens while it is indexed, and only as far as the
index has got, so a bomb is refused at its first bad header.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, TypeVar

import numpy as np

from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import MAX_SAMPLE_BYTES, Limits
from torchdali._runtime.workspace import Workspace
from torchdali._storage import compression, storage
from torchdali._storage.batches import FileRanges, Watch, regular
from torchdali._storage.files import Checksums
from torchdali._storage.system.descriptors import open_to_read, read_at
from torchdali._storage.temporary import TemporaryFile, TemporaryFiles

_Result = TypeVar("_Result")
# Gives up to so many bytes from an offset on.
Read = Callable[[int, int], bytes]

_HEAD_BYTES = 512
_LOCAL_BLOCK, _REMOTE_BLOCK, _PROBED_BLOCK = 1 << 12, 1 << 20, 1 << 14
# A bomb may also consist of valid entries. No data grows this much to such a size, or has this
# many more entries than its file has bytes.
_MOST_GROWTH, _ANY_GROWTH_BYTES, _SPARE_ENTRIES = 200, MAX_SAMPLE_BYTES, 1 << 20


class Contents(ExitStack):
    """Of one file, while it is indexed.

    Attributes:
        size: how many bytes there are; of a compressed file, so far.
        copy: the temporary file that holds them, if the file itself does not.
        descriptor, origin: the local file that holds them, if any, and where in it they start.
    """

    def __init__(
        self, path: str, limits: Limits, temporary: TemporaryFiles | None = None, size: int = 0
    ) -> None:
        """The file's ``size``, if it is known, saves a request."""
        super().__init__()
        self.path, self._limits, self._temporary = path, limits, temporary or TemporaryFiles()
        self.origin, self._entries = 0, 0
        self.copy: TemporaryFile | None = None
        self._pieces: Iterator[bytes] = iter(())
        self.descriptor: int | None = None
        self.size = self._stored_size = self._open(size)

    def _open(self, size: int) -> int:
        """Returns the file's size."""
        size = size or storage.size_of(regular(self.path))
        if not storage.is_url(self.path):
            self.descriptor = self.enter_context(open_to_read(self.path)).fileno()
        return size

    def _stored_file(self) -> IO[bytes]:
        return storage.open_file(self.path)

    def _read_stored(self, start: int, size: int) -> bytes:
        return storage.read_bytes(self.path, start, start + size)

    def start_copy(self, method: str | None) -> TemporaryFile:
        """From now on, the contents are the file as it decompresses by that method, if any."""
        self._file = file = self.enter_context(self._stored_file())
        self.copy = copy = self.enter_context(self._temporary.borrow())
        self.descriptor, self.origin, self.size = copy.descriptor, copy.size, 0
        if method is None:
            self._pieces = iter(lambda: file.read(compression.PIECE_BYTES), b"")
        else:
            self._pieces = compression.pieces(file, method, self.path)
        return copy

    def reaches(self, end: float) -> bool:
        """Whether there are that many bytes. They can then be read."""
        while self.size < end and (piece := next(self._pieces, None)) is not None:
            self.append(piece)
            self.size += len(piece)
        return end <= self.size

    def finish(self) -> int:
        """The whole size. A compressed stream's checksum is at its end."""
        self.reaches(np.inf)
        return self.size

    def append(self, piece: bytes) -> None:
        """To the copy."""
        assert self.copy is not None
        most = max(self._limits.max_sample_bytes, _ANY_GROWTH_BYTES)
        if self.copy.size - self.origin > max(most, _MOST_GROWTH * self._stored_size):
            raise ValueError(
                f"{self.path} decompresses to more than {_MOST_GROWTH} times its size and more "
                f"than {most} bytes (`max_sample_bytes`)"
            )
        try:
            self.copy.append(piece)
        except OSError as error:
            raise OSError(
                f"cannot decompress {self.path} into {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with room for the data"
            ) from error

    def admit(self, entries: int, largest: int, offset: int) -> None:
        """Judge what headers claim before it is decompressed. A plain file's size bounds that."""
        if self.copy is None:
            return
        if reason := compression.refusal(largest, self._limits.max_sample_bytes):
            raise ValueError(f"{self.path}, offset {offset}: {reason}")
        self._entries += entries
        if self._entries > _SPARE_ENTRIES and self._entries - _SPARE_ENTRIES > self._file.tell():
            raise ValueError(
                f"{self.path} decompresses to far more entries than it has bytes; if it really is "
                "data, decompress it first"
            )

    def read(self, start: int, size: int) -> bytes:
        """Fewer than asked for if the contents end first."""
        if not self.reaches(start + size) and (size := self.size - start) <= 0:
            return b""
        if self.descriptor is None:
            return self._read_stored(start, size)
        return read_at(self.descriptor, size, self.origin + start)

    def reader(self, scans: bool = True) -> Read:
        """A buffered ``read``, for following all headers or for looking at a few."""
        remote_block = _REMOTE_BLOCK if scans else _PROBED_BLOCK
        least = remote_block if self.descriptor is None else _LOCAL_BLOCK
        first, block = 0, b""

        def read(start: int, size: int) -> bytes:
            nonlocal first, block
            if not first <= start <= first + len(block) - size:
                first, block = start, self.read(start, max(size, least))
            return block[start - first : start - first + size]

        return read


class HeldContents(Contents):
    """Of a file whose stored bytes are in memory."""

    def __init__(self, path: str, stored: bytes | memoryview, limits: Limits) -> None:
        self._stored = stored
        super().__init__(path, limits)

    def _open(self, size: int) -> int:
        return len(self._stored)

    def _stored_file(self) -> IO[bytes]:
        return io.BytesIO(self._stored)

    def _read_stored(self, start: int, size: int) -> bytes:
        return bytes(self._stored[start : start + size])

    def reader(self, scans: bool = True) -> Read:
        return self._read_stored if self.copy is None else super().reader(scans)

    def whole(self) -> bytes | memoryview:
        """All of them, with what has been appended to a copy."""
        if self.copy is None:
            return self._stored
        self.finish()
        if reason := compression.refusal(self.copy.size, self._limits.max_sample_bytes):
            raise ValueError(f"{self.path} is too large to stream: {reason}")
        self.size, whole = self.copy.size, bytearray()
        while piece := self.read(len(whole), compression.PIECE_BYTES):
            whole += piece
        return memoryview(whole)


class ContainerFiles:
    """Indexes the files of a data set, and then reads ranges of their contents.

    Attributes:
        copies: by the number of a file. Only this process can read them.
    """

    def __init__(self, paths: Sequence[str], limits: Limits) -> None:
        self.paths, self._limits = paths, limits
        # Made before indexing, so that it notices a file that is replaced meanwhile.
        self._ranges = FileRanges(paths)
        self._origins = np.zeros(len(paths), np.int64)
        self.copies: dict[int, TemporaryFile] = {}

    def index(
        self,
        task: Callable[[Contents, int], _Result],
        is_plain: Callable[[bytes], bool] = lambda head: False,
        holds_gil: bool = False,
        in_turn: bool = False,
    ) -> list[_Result]:
        """``task(contents, number)`` for each file.

        Args:
            is_plain: recognises the format's own first bytes, if they can look compressed.
            holds_gil: whether the task does, so that threads gain nothing on plain local files.
            in_turn: whether it needs the results for the earlier files.
        """

        def method_of(path: str) -> str | None:
            head = storage.read_bytes(regular(path), 0, _HEAD_BYTES)
            return None if is_plain(head) else compression.method_of(head)

        def index_one(number: int, method: str | None) -> _Result:
            with Contents(self.paths[number], self._limits, temporary) as contents:
                if method:
                    contents.start_copy(method)
                try:
                    result = task(contents, number)
                    contents.finish()
                except MemoryError:
                    raise ValueError(f"the index of {contents.path} exceeds the memory") from None
                finally:
                    if contents.copy is not None:
                        self.copies[number], self._origins[number] = contents.copy, contents.origin
            return result

        temporary, methods = TemporaryFiles(), storage.map_over(self.paths, method_of, self.paths)
        try:
            if in_turn:
                return [*map(index_one, range(len(methods)), methods)]
            if holds_gil and not any(methods):
                return storage.map_over(self.paths, index_one, range(len(methods)), methods)
            return storage.concurrently(index_one, range(len(methods)), methods)
        finally:
            temporary.stop_writers()
            if self.copies:
                self._ranges = FileRanges(
                    [c.path if (c := self.copies.get(n)) else p for n, p in enumerate(self.paths)]
                )

    def watch(self, numbers: np.ndarray) -> Watch:
        """As ``FileRanges.watch``. A copy never changes."""
        return self._ranges.watch(numbers)

    def read(
        self,
        numbers: np.ndarray,
        starts: np.ndarray,
        sizes: np.ndarray,
        workspace: Workspace,
        checksums: Checksums | None = None,
    ) -> Batch:
        """As ``FileRanges.read``."""
        if not self.copies:
            return self._ranges.read(numbers, starts, sizes, workspace, checksums)
        try:
            return self._ranges.read(
                numbers, starts + self._origins[numbers], sizes, workspace, checksums
            )
        except MemoryError:
            raise compression.too_large_for_memory(int(sizes.argmax())) from None
