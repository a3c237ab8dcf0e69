"""Members of archives, which are opened once and not for each sample as fsspec would."""

import errno
import io
import lzma
import os
import struct
import tarfile
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import IO, Any, TypeVar

from torchdali._storage import compression, remote
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.copies import spool
from torchdali._storage.stores.filesystems import FsspecFile
from torchdali._storage.stores.resource import (
    FileChanged,
    Listing,
    Piece,
    RangeFile,
    Resource,
    Version,
)
from torchdali._storage.stores.scope import Scope
from torchdali._storage.urls import Url

_Result = TypeVar("_Result")
# A member's own header: its signature, and the lengths of the name and the extra field behind it.
_HEADER, _SIGNATURE, _USUAL_EXTRA_BYTES = struct.Struct("<4s22xHH"), b"PK\x03\x04", 256
_ENCRYPTED, _BUFFER_BYTES = 1, 1 << 20
# zipfile expands all that it has read of a member at once, unless that is deflated. In bzip2,
# 45 MB of zeros take 32 bytes. Other methods grow less.
_READ_BYTES = {
    zipfile.ZIP_STORED: _BUFFER_BYTES,
    zipfile.ZIP_DEFLATED: _BUFFER_BYTES,
    zipfile.ZIP_BZIP2: 32,
}
_OTHER_READ_BYTES = 256
# For callers outside a pipeline. Only the last is kept, for an index may be large.
_last_opened: dict[str, "_ZipIndex"] = {}


def _normalised(path: str) -> str:
    return "/".join(step for step in path.split("/") if step not in ("", "."))


class _ZipIndex:
    """It holds no open file, so that members can be read concurrently and after a fork."""

    def __init__(self, archive: Resource) -> None:
        file = RangeFile(archive)
        try:
            with zipfile.ZipFile(io.BufferedReader(file)) as opened:
                entries = opened.infolist()
        except zipfile.BadZipFile as error:
            raise OSError(f"{archive.name} is damaged or is no ZIP archive: {error}") from None
        self.version = file.version
        self.members: dict[str, zipfile.ZipInfo] = {}
        folders: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        folders[""] = set(), set()
        for entry in entries:
            path = _normalised(entry.filename)
            if entry.is_dir():
                folders.setdefault(path, (set(), set()))
            else:
                self.members[path] = entry
                path, _, name = path.rpartition("/")
                folders[path][0].add(name)
            while path:
                path, _, name = path.rpartition("/")
                folders[path][1].add(name)
        self.folders = dict(folders)


class ZipMember(Resource):
    def __init__(self, url: Url, archive: Resource, scope: Scope) -> None:
        super().__init__(str(url))
        self._path, self._archive, self._scope = _normalised(url.path), archive, scope

    def _index(self, current: Version | None = None) -> _ZipIndex:
        """Opened anew if the archive's ``current`` version is another."""
        name, opened = self._archive.name, self._scope.archives

        def look_up() -> _ZipIndex | None:
            index = opened.get(name)
            return None if index and current and _differs(index.version, current) else index

        def open_archive() -> _ZipIndex:
            index = _last_opened.get(name)
            if index is None or not index.version.confirms(self._archive.version()):
                index = _ZipIndex(self._archive)
            if scopes.active() is None:
                _last_opened.clear()
                _last_opened[name] = index
            opened[name] = index
            return index

        return self._scope.once(f"zip::{name}", look_up, open_archive)

    def _entry(self, index: _ZipIndex) -> zipfile.ZipInfo:
        if (entry := index.members.get(self._path)) is None:
            code = errno.EISDIR if self._path in index.folders else errno.ENOENT
            raise OSError(code, os.strerror(code), self.name)
        if entry.flag_bits & _ENCRYPTED:
            raise OSError(f"{self.name} is encrypted")
        return entry

    def version(self) -> Version:
        version = _version_of(self._entry(self._index(self._archive.version())))
        self._scope.copies.forget_unless(self.name, version)
        return version

    def listing(self) -> Listing:
        if (names := (index := self._index()).folders.get(self._path)) is None:
            code = errno.ENOTDIR if self._path in index.members else errno.ENOENT
            raise OSError(code, os.strerror(code), self.name)
        return [*names[0]], [*names[1]]

    def read(self, start: int, end: int | None) -> Piece:
        try:
            return self._read(self._index(), start, end)
        except (FileChanged, FileNotFoundError):
            return self._read(self._index(self._archive.version()), start, end)

    def _read(self, index: _ZipIndex, start: int, end: int | None) -> Piece:
        entry, copies = self._entry(index), self._scope.copies
        is_whole = not start and end is None
        end = entry.file_size if end is None else min(end, entry.file_size)
        if is_whole or entry.file_size <= _BUFFER_BYTES:
            _, stored = self._after_header(index, entry, entry.compress_size)
            self._extract(entry, io.BytesIO(stored), data := io.BytesIO())
            return Piece(data.getvalue()[start:end], _version_of(entry))
        if entry.compress_type == zipfile.ZIP_STORED:
            first, _ = self._after_header(index, entry, 0)
            part = self._stored_bytes(index, first + start, first + max(end, start + 1))
            # Nothing checks the member's checksum here, so only the archive can vouch for it.
            version = _version_of(entry) if index.version.confirms(part.version) else Version()
            return Piece(part.data[: max(end - start, 0)], version)

        def copy() -> None:
            archive = io.BufferedReader(file := RangeFile(self._archive), _BUFFER_BYTES)
            if _differs(index.version, file.version):
                raise self._archive.changed()
            archive.seek(self._after_header(index, entry, 0)[0])
            with spool() as target:
                self._extract(entry, archive, target)
                copies.keep(self.name, target, _version_of(entry))

        copies.forget_unless(self.name, _version_of(entry))
        return self._scope.once(
            self.name, lambda: copies.read(self.name, start, max(end, start)), copy
        )

    def _stored_bytes(self, index: _ZipIndex, start: int, end: int) -> Piece:
        if _differs(index.version, (piece := self._archive.read(start, end)).version):
            raise self._archive.changed()
        return piece

    def _after_header(
        self, index: _ZipIndex, entry: zipfile.ZipInfo, count: int
    ) -> tuple[int, bytes]:
        """Where the member's bytes start, and the first ``count``, usually in one request."""
        start, room = entry.header_offset, _HEADER.size + len(entry.filename) + _USUAL_EXTRA_BYTES
        data = self._stored_bytes(index, start, start + room + count).data
        if len(data) < _HEADER.size or not data.startswith(_SIGNATURE):
            raise FileChanged(f"{self._archive.name} is damaged or has changed")
        skipped = _HEADER.size + sum(_HEADER.unpack_from(data)[1:])
        if count and skipped > room:
            data = self._stored_bytes(index, start, start + skipped + count).data
        return start + skipped, data[skipped : skipped + count]

    def _extract(self, entry: zipfile.ZipInfo, stored: IO[bytes], target: IO[bytes]) -> None:
        limit = self._scope.limits.max_sample_bytes
        is_compressed = entry.compress_type != zipfile.ZIP_STORED
        if is_compressed and (reason := compression.refusal(entry.file_size, limit)):
            raise OSError(f"cannot unpack {self.name}: {reason}")
        step = _READ_BYTES.get(entry.compress_type, _OTHER_READ_BYTES)
        source: Any = SimpleNamespace(read=lambda count: stored.read(min(count, step)))
        try:
            member = zipfile.ZipExtFile(source, "r", entry)
            while piece := member.read1(_BUFFER_BYTES):
                target.write(piece)
        except (zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError) as error:
            raise FileChanged(f"{self.name} is damaged or has changed: {error}") from None
        except NotImplementedError as error:
            raise OSError(f"cannot unpack {self.name}: {error}") from None


def _differs(opened: Version, found: Version) -> bool:
    """Opening an archive again is cheap enough to do on any doubt."""
    return opened.contradicts(found) or (found.detail is not None and opened.detail != found.detail)


def _version_of(entry: zipfile.ZipInfo) -> Version:
    return Version(entry.file_size, f"{entry.CRC:08x}")


def _refuse_tar_bomb(archive: Resource, limit: int) -> None:
    """fsspec would decompress all of it to list its members, however large they claim to be."""
    file = io.BufferedReader(RangeFile(archive), _BUFFER_BYTES)
    if compression.method_of(file.peek()) not in ("gzip", "bzip2", "xz"):
        return
    left_to_fsspec = suppress(tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)
    with left_to_fsspec, tarfile.open(fileobj=file) as members:
        for member in members:
            if reason := compression.refusal(member.size, limit):
                raise OSError(f"cannot unpack {member.name} in {archive.name}: {reason}")


class ChainedFile(FsspecFile):
    """In another kind of archive or cache. Those share their files, so threads take turns."""

    def __init__(self, url: Url, archive: Resource | None, scope: Scope) -> None:
        super().__init__(url, scope)
        self._archive = archive

    def ask(self, request: Callable[[Any, str], _Result]) -> _Result:
        url, opened = self._url, self._scope.archives
        key = str(url._replace(path="" if url.outer else url.path.partition("/")[0]))
        current = self._archive.version() if self._archive else Version()

        def look_up() -> tuple[Any, threading.Lock, Version] | None:
            found = opened.get(key)
            return None if found is None or _differs(found[2], current) else found

        def open_archive() -> tuple[Any, threading.Lock, Version]:
            if self._archive and url.protocol == "tar":
                _refuse_tar_bomb(self._archive, self._scope.limits.max_sample_bytes)
            opened[key] = FsspecFile.ask(self, lambda fs, _: fs), threading.Lock(), current
            return opened[key]

        filesystem, lock, _ = self._scope.once(f"chain::{key}", look_up, open_archive)
        path = filesystem._strip_protocol(f"{url.protocol}://{url.path}")
        with lock:
            return remote.ask(self.name, lambda _: request(filesystem, path), self._scope)
