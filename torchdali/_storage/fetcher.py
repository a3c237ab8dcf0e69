"""Large reads of a data set's files, each in several requests at once."""

from contextvars import copy_context
from functools import partial

from torchdali._runtime.concurrency.threads import Threads
from torchdali._runtime.memory.recycling import Pool
from torchdali._runtime.redaction import redact
from torchdali._runtime.workspace import Workspace
from torchdali._storage import remote, storage, urls
from torchdali._storage.batches import regular
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.range_cache import RangeCache
from torchdali._storage.stores.resource import Bytes, FileChanged, Room, Version

# One connection to an object store gives about 100 MB/s, so a larger read is split.
_PART_BYTES = 8 << 20


class Fetcher:
    """A file must stay the version that was seen first, for its samples have been counted."""

    def __init__(self, workspace: Workspace, cache: RangeCache | None) -> None:
        self.counts, self._cache = workspace.paths, cache
        self.has_cache = cache is not None
        self._versions: dict[str, Version] = {}
        self._pool = Threads(remote.REQUESTS_AT_ONCE, "request")
        self.memory = Pool()

    def room(self, size: int) -> memoryview:
        """Memory that is reused once nothing refers to it."""
        return self.memory.take(size).data

    def pin(self, path: str, seen: Version) -> Version:
        if (first := self._versions.setdefault(path, seen)).contradicts(seen):
            raise _changed(path)
        return first

    def check(self, path: str) -> Version:
        """Ask the store, and raise if the file has changed."""
        size, version = storage.locate(path if path in self._versions else regular(path)).measure()
        return self.pin(path, version._replace(size=size))

    def size(self, path: str) -> int:
        return (self._versions.get(path) or self.check(path)).size or 0

    def edge(self, path: str, count: int) -> Bytes:
        """The first ``count`` bytes, or the last ones if it is negative."""
        data, version = storage.locate(regular(path)).edge(count, self.room)
        self.pin(path, version)
        self.counts.add("read.ranges", 1)
        return data

    def whole(self, path: str, limit: int) -> Bytes:
        # The first part tells the size, which saves a request.
        is_blind = path not in self._versions and self._cache is None and storage.is_url(path)
        head = self.edge(path, _PART_BYTES) if is_blind else b""
        if (size := self.size(path)) > limit:
            raise ValueError(
                f"{path} has {size} bytes, but at most {limit} are read at once "
                "(`max_sample_bytes`)"
            )
        return self.read(path, 0, size, head)

    def peek(self, path: str, start: int, end: int) -> bytes:
        """A few bytes within the file, which are not worth a place in the cache."""
        self.size(path)
        return bytes(self._confirmed(path, start, end, self.room)) if start < end else b""

    def read(self, path: str, start: int, end: int, head: Bytes = b"") -> Bytes:
        """A range within the file, of which ``head`` has been read already."""
        if not 0 <= start <= end <= self.size(path):
            raise ValueError(f"{path} is cut off or damaged: it has no bytes {start} to {end}")
        if start + len(head) == end:
            return head
        if end - start <= _PART_BYTES or urls.local_path(path):
            data, is_confirmed = self._part(path, start, end, self.room)
        else:
            data, is_confirmed = self._in_parts(path, start, end, head)
        if not is_confirmed:
            self.check(path)
        return data

    def _in_parts(self, path: str, start: int, end: int, head: Bytes) -> tuple[Bytes, bool]:
        whole = self.room(end - start)
        whole[: len(head)] = head

        def fill(first: int) -> bool:
            own = whole[first - start :][:_PART_BYTES]
            data, is_confirmed = self._part(path, first, first + len(own), lambda size: own[:size])
            if isinstance(data, bytes):
                own[:] = data
            return is_confirmed

        with scopes.cancelling_on_failure():
            firsts = range(start + len(head), end, _PART_BYTES)
            parts = [self._pool.submit(copy_context().run, fill, first) for first in firsts]
            return whole, all([*map(scopes.result_of, parts)])

    def _part(self, path: str, start: int, end: int, room: Room) -> tuple[Bytes, bool]:
        """Also returns whether the store has said that the file is unchanged."""
        version = self._versions[path]
        if self._cache is None or urls.local_path(path) or not version.is_reliable:
            return self._download(path, start, end, room)
        # Without its signature, so that the entry outlasts it.
        key = repr((redact(path), version[:3], start, end))
        data, was_kept = self._cache.fetch(key, partial(self._confirmed, path, start, end, room))
        self.counts.add("read.disk_cache", was_kept)
        return data, not was_kept

    def _confirmed(self, path: str, start: int, end: int, room: Room) -> Bytes:
        data, is_confirmed = self._download(path, start, end, room)
        if not is_confirmed:
            self.check(path)
        return data

    def _download(self, path: str, start: int, end: int, room: Room) -> tuple[Bytes, bool]:
        scopes.stop_if_unwanted()
        data, seen = storage.locate(path).read_into(start, end, room)
        self.pin(path, seen)
        if len(data) != end - start:
            raise _changed(path)
        self.counts.add("read.ranges", 1)
        return data, seen.is_reliable


def _changed(path: str) -> FileChanged:
    return FileChanged(f"{path} has changed since it was first read; build the pipeline again")
