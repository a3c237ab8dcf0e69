"""``simplecache::`` and ``filecache::``.

fsspec's own write a download straight to its final name, where other threads and processes read it
half finished, and where it stays if the download breaks off.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from torchdali._storage.stores.local import LocalFile
from torchdali._storage.stores.locks import locked
from torchdali._storage.stores.resource import Listing, Piece, Resource, Version
from torchdali._storage.stores.scope import Scope


class _StoredCopy(NamedTuple):
    """The ``original``'s version, and the copy's ``own``, which shows that nobody replaced it."""

    path: str
    original: Version
    own: Version

    @classmethod
    def at(cls, path: str, original: Version) -> "_StoredCopy":
        own = LocalFile(path).version()
        return cls(path, original._replace(size=own.size), own)

    def read(self, start: int, end: int | None) -> Piece | None:
        try:
            data, own = LocalFile(self.path).read(start, end)
        except FileNotFoundError:
            return None
        return None if own.contradicts(self.own) else Piece(data, self.original)


def _copy_if_current(path: Path, current: Version) -> _StoredCopy | None:
    """Beside each copy lies the version that it was made from."""
    try:
        original = Version(*json.loads(path.with_suffix(".version").read_text()))
        copy = _StoredCopy.at(str(path), original)
    except (OSError, ValueError):
        return None
    return None if copy.original.contradicts(current) else copy


class CachedFile(Resource):
    """Each pipeline asks once whether the copy is still the original's version.

    Args:
        options: those that fsspec has been configured with.
    """

    def __init__(
        self, name: str, original: Resource, options: dict[str, Any], scope: Scope
    ) -> None:
        super().__init__(name)
        self._original, self._options, self._scope = original, options, scope

    def version(self) -> Version:
        self._scope.copies.forget_unless(self.name, version := self._original.version())
        return version

    def measure(self) -> tuple[int, Version]:
        if (version := self.version()).size is None:
            version = self.read(0, 0).version
        return version.size or 0, version

    def listing(self) -> Listing:
        return self._original.listing()

    def read(self, start: int, end: int | None) -> Piece:
        copies = self._scope.copies
        return self._scope.once(self.name, lambda: copies.read(self.name, start, end), self._copy)

    def _copy(self) -> None:
        copies, storage = self._scope.copies, self._options.get("cache_storage", "TMP")
        if storage == "TMP":
            return copies.download(self.name, self._original)
        # Of several folders, only the last is written to.
        folders = [storage] if isinstance(storage, str | os.PathLike) else storage
        digest = hashlib.sha256(os.fsencode(self._original.name)).hexdigest()
        paths, current = [Path(folder, digest) for folder in folders], self._original.version()
        found = next(filter(None, (_copy_if_current(path, current) for path in paths[:-1])), None)
        copies.add(self.name, found or self._download(paths[-1], current))

    def _download(self, path: Path, current: Version) -> _StoredCopy:
        path.parent.mkdir(self._options.get("cache_storage_mode") or 0o777, True, exist_ok=True)
        with locked(path.with_suffix(".lock")), open(path.with_suffix(".version"), "a") as record:
            if copy := _copy_if_current(path, current):
                return copy
            record.truncate(0)
            try:
                with open(unfinished := path.with_suffix(".part"), "wb") as file:
                    version = self._original.download(file)
                    file.flush()
                    os.fsync(file.fileno())
                unfinished.replace(path)
            finally:
                path.with_suffix(".part").unlink(missing_ok=True)
            json.dump(version[:3], record)
            return _StoredCopy.at(str(path), version)
