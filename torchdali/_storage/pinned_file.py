"""Notices when a file is no longer the one whose records were indexed."""

import contextlib
import zlib

from torchdali._storage.storage import locate
from torchdali._storage.stores.local import LocalFile
from torchdali._storage.stores.resource import FileChanged, Resource, Version
from torchdali._storage.stores.scope import first_version

# A remote file may be sampled for every batch.
_LOCAL_SAMPLE_BYTES, _REMOTE_SAMPLE_BYTES = 64 << 10, 1 << 10
# The very end of a file is often padding.
_SAMPLED_EIGHTHS = 0, 4, 7


def _sample(file: Resource, size: int | None) -> int:
    length = _LOCAL_SAMPLE_BYTES if isinstance(file, LocalFile) else _REMOTE_SAMPLE_BYTES
    starts = sorted({(size or 0) * eighth // 8 for eighth in _SAMPLED_EIGHTHS})
    return zlib.crc32(b"".join(file.read(start, start + length).data for start in starts))


class PinnedFile:
    """Where versions leave it open whether the file has changed, samples of its bytes decide.

    So a ``chmod`` is no change, and a server that gives no versions cannot hide one.

    Attributes:
        version: the latest that was found to be good. ``None`` until the file exists.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._size: int | None = None
        self.version: Version | None = None
        self._sample: int | None = None
        # Whoever reads it will say so.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            self._pin(locate(path))

    def _pin(self, file: Resource) -> None:
        version = file.version()
        if first_version(self._path, version).contradicts(version):
            raise self._changed()
        # A FIFO or a device has no size, and could keep us waiting for ever.
        if version.size != 0 and (version.detail is not None or not version.is_reliable):
            self._size = version.size
            self._sample = _sample(file, self._size)
        self.version = version

    def is_confirmed_by(self, seen: Version) -> bool:
        """Without a request. ``seen`` is what came with some bytes."""
        if self.version is not None and self.version.contradicts(seen):
            raise self._changed()
        return self.version is not None and self.version.confirms(seen)

    def check(self) -> None:
        """Raise if the file has changed."""
        file = locate(self._path)
        if self.version is None:
            self._pin(file)
        elif not self.is_confirmed_by(current := file.version()):
            if self._sample is not None and self._sample != _sample(file, self._size):
                raise self._changed()
            self.version = current

    def _changed(self) -> FileChanged:
        return FileChanged(
            f"{self._path} has changed since its records were indexed; build the pipeline again"
        )
