"""Keeps the names in a list or an annotation file to the place that the user has pointed to.

Such files are often downloaded, so they must not be able to name a private file or another server.
"""

import functools
import os
import posixpath
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from torchdali._runtime.strings import StringTable, decode_name
from torchdali._storage import storage, urls
from torchdali._storage.urls import local_path

_LONGEST_PATH, _BYTES_AT_ONCE = 4096, 1 << 18


class _Address(NamedTuple):
    """A URL such as ``simplecache::zip://set/a.jpg::s3://bucket/set.zip``.

    Attributes:
        layers, outer: the file systems that are chained before and after it.
        parts: the host or bucket, if the protocol has one, and the folders and the file.
    """

    layers: str
    protocol: str
    parts: tuple[str, ...]
    outer: str

    @classmethod
    def of(cls, text: str) -> "_Address":
        url = urls.parse(storage.absolute(text))
        assert url is not None
        layers, protocol, path, outer = url
        if protocol in urls.WEB:
            host, path, _ = url.web_parts()
            # A server decodes the path before it follows `..`.
            path = posixpath.normpath(unquote(path or "/").replace("\\", "/"))
            parts = [host.rpartition("@")[2].lower(), *path.split("/")]
        else:
            parts = posixpath.normpath(path).split("/")
            # An archive has no host, and in sftp:///data the host is the configured one.
            parts = ["/", *parts] if path.startswith("/") and not outer else parts
        return cls(layers, protocol, tuple(p for p in parts if p not in ("", ".")), outer)

    def holds(self, other: "_Address") -> bool:
        return (
            (other.protocol, other.outer) == (self.protocol, self.outer)
            and other.layers in ("", self.layers)
            and other.parts[: len(self.parts)] == self.parts
            and ".." not in other.parts[len(self.parts) :]
        )


class Resolver:
    """Where the names in the file ``listing`` count from, and what they may reach.

    With a ``file_root`` that is the inside of it. Without one, a remote list may reach its own
    host, bucket or archive, and a local list anything.

    Attributes:
        root: what the names are relative to; by default ``file_root``, or else the list's folder.
    """

    def __init__(self, listing: str, file_root: str | None, root: str | None = None) -> None:
        self.listing, self._file_root = listing, file_root
        self.root = (file_root or storage.parent(listing)) if root is None else root
        self._base = storage.absolute(self.root)
        self._real = functools.cache(os.path.realpath)
        self._folder = local_path(self._base) if file_root else None
        self._address: _Address | None = None
        if file_root and self._folder is None:
            self._address = _Address.of(file_root)
        elif not file_root and local_path(listing) is None:
            address = _Address.of(listing)
            if address.protocol not in urls.WEB:  # In memory://list.txt, the list is no host.
                address = _Address.of(storage.parent(listing))
            self._address = address._replace(parts=() if address.outer else address.parts[:1])
        self._is_free = self._folder is None and self._address is None

    def has(self, name: str) -> bool:
        """Whether there is such a file. Nothing is asked about one that is out of reach."""
        allowed = self._allowed(name)
        return allowed is not None and storage.exists(storage.join(self.root, allowed))

    def resolve(self, names: StringTable) -> StringTable:
        """The names to read the files by. One that is out of reach is an error."""
        names = self._with_slashes(names)
        self._require_utf8(names)
        if self._is_free:
            return names
        respelt = {}
        for index in self._doubtful(names).tolist():
            if (allowed := self._allowed(name := names[index])) is None:
                raise ValueError(self._refusal(name))
            if allowed != name:
                respelt[index] = allowed
        if respelt:
            return StringTable.of(respelt.get(index, name) for index, name in enumerate(names))
        return names

    def _refusal(self, name: str) -> str:
        if self._file_root:
            return (
                f"{self.listing} names {name!r:.300}, which is outside `file_root` "
                f"({self._base}); give a `file_root` that holds all the files"
            )
        return (
            f"{self.listing} names {name!r:.300}, but a file that comes from a URL may only name "
            "files on its own host. If you trust it, give a `file_root` that holds the files, or "
            "use a local copy of it"
        )

    def _with_slashes(self, names: StringTable) -> StringTable:
        """A backslash parts folders in a list from Windows, but elsewhere may belong to a name."""
        if b"\\" not in names.blob:
            return names
        if os.sep == "/" and self.has(next(name for name in names if "\\" in name)):
            return names
        return StringTable(names.blob.replace(b"\\", b"/"), names.starts)

    def _require_utf8(self, names: StringTable) -> None:
        """Other bytes are right only if the file's own name has them too."""
        try:
            _ = names.blob.isascii() or names.blob.decode()
        except UnicodeDecodeError as error:
            name = names[int(names.starts.searchsorted(error.start, "right")) - 1]
            if not self.has(name):
                raise ValueError(
                    f"{self.listing} is not a UTF-8 text file, so {os.fsencode(name)!r:.300} is "
                    "not found; save it as UTF-8"
                ) from None

    def _doubtful(self, names: StringTable) -> np.ndarray:
        """The names that need a look of their own. Most are settled at once, or by their folder."""
        blob, starts = names.blob, names.starts
        data = np.frombuffer(blob, np.uint8)
        marks = [b"..", b":/", b"::"] if b":" in blob else [b".."]
        marks += [b":"] if os.sep != "/" else []  # D:a.jpg lies on another drive.
        marks += [b"%2", b"%5", b"\\"] if self._address else []
        places = np.concatenate([_places(data, mark) for mark in marks])
        owners = starts.searchsorted(places, "right") - 1
        is_doubtful = (data[starts] == ord("/")) | (not self._is_within("-"))
        is_doubtful[owners] = True
        if not len(rows := np.flatnonzero(is_doubtful)):
            return rows
        ends, slashes = _places(data, b"\0"), np.append(-1, _places(data, b"/"))
        last_slashes = slashes[slashes.searchsorted(ends[ends.searchsorted(starts)]) - 1]
        file_starts = np.maximum(last_slashes + 1, starts)
        is_open = functools.cache(lambda folder: self._is_within(decode_name(folder) + "-"))
        folders = map(slice, starts[rows].tolist(), file_starts[rows].tolist())
        is_doubtful[rows] = [not is_open(blob[folder]) for folder in folders]
        is_doubtful[owners[places >= file_starts[owners]]] = True
        return np.flatnonzero(is_doubtful)

    def _allowed(self, name: str) -> str | None:
        """The name, or a spelling of it that stays within reach. None if there is none."""
        if self._is_free or self._is_within(name):
            return name
        path = local_path(storage.join(self._base, name))
        if self._folder is None or path is None or not self._may_follow(path):
            return None
        # After a link, the system takes ".." to another folder than whoever wrote the name did.
        as_written = os.path.normpath(path)
        if self._is_within(as_written) and os.path.lexists(as_written):
            return as_written
        return name if self._is_within(os.path.realpath(path)) else None

    def _is_within(self, name: str) -> bool:
        path = storage.join(self._base, name)
        if self._address is None:
            return (local := local_path(path)) is not None and self._enters_folder(local)
        return storage.is_url(path) and self._address.holds(_Address.of(path))

    def _may_follow(self, path: str) -> bool:
        """On Windows, merely following the links of //server/share would log in there."""
        assert self._folder is not None
        drive, *own = (
            os.path.normcase(os.path.splitdrive(place)[0])
            for place in (path, self._folder, self._real(self._folder))
        )
        return len(path) <= _LONGEST_PATH and drive in own

    def _enters_folder(self, path: str) -> bool:
        """Whether the path comes into ``file_root``, and from there on only leads down.

        The links that it follows from there are the user's own, wherever they lead.
        """
        assert self._folder is not None
        if not self._may_follow(path):
            return False
        inside = os.path.join(self._real(self._folder), "")
        parts = path.replace(os.sep, "/").split("/")
        last_ascent = max((at for at, part in enumerate(parts) if part == ".."), default=0)
        folders = ("/".join(parts[:end]) + "/" for end in range(last_ascent + 1, len(parts)))
        return any((self._real(folder) + os.sep).startswith(inside) for folder in folders)


def _places(data: np.ndarray, mark: bytes) -> np.ndarray:
    """Where one or two bytes occur. Pieces that fit the processor's cache are searched faster."""
    found = [np.empty(0, np.int64)]
    for start in range(0, len(data), _BYTES_AT_ONCE):
        piece = data[start : start + _BYTES_AT_ONCE + len(mark) - 1]
        hits = piece == mark[0]
        if len(mark) > 1:
            hits = hits[:-1] & (piece[1:] == mark[1])
        found.append(np.flatnonzero(hits) + start)
    return np.concatenate(found)
