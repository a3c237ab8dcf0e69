"""Objects in S3. s3fs's own reads do not say which version they gave, and cannot be cancelled."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from torchdali._storage import remote
from torchdali._storage.stores.filesystems import FsspecFile, listing_of, version_in
from torchdali._storage.stores.resource import Bytes, Listing, Piece, Room, Version
from torchdali._storage.stores.s3_direct import Template, noting_request

_Result = TypeVar("_Result")
_CHUNK_BYTES, _BEYOND_THE_END = 8 << 20, 416


def _status_of(error: Exception) -> int | None:
    """s3fs turns the client's error into an OSError, and keeps it as the cause."""
    response = getattr(error.__cause__, "response", None)
    return response["ResponseMetadata"].get("HTTPStatusCode") if response else None


async def _body(reply: dict[str, Any], room: Room | None, limit: float | None) -> Bytes:
    chunks, done = [], 0
    target = room(reply["ContentLength"]) if room else None
    while chunk := await asyncio.wait_for(reply["Body"].read(_CHUNK_BYTES), limit):
        if target is None:
            chunks.append(chunk)
        else:
            target[done : (done := done + len(chunk))] = chunk
    return b"".join(chunks) if target is None else target[:done]


def _new_memory(size: int) -> memoryview:
    return memoryview(bytearray(size))


class S3Object(FsspecFile):
    async def _teaching(
        self, filesystem: Any, path: str, request: Callable[[], Awaitable[_Result]]
    ) -> _Result:
        """Makes the request, and from it a template for its bucket if one is needed."""
        (place, _, key), templates = self._url.path.partition("/"), self._scope.templates
        if (known := templates.get(place)) and not known.has_expired:
            return await request()
        await filesystem.set_session()
        with noting_request(await filesystem.get_s3(filesystem.split_path(path)[0])) as noted:
            result = await request()
        if templates.get(place) is known:
            # Another version of the client may tell other things, and then it does all the work.
            with suppress(LookupError, AttributeError, TypeError):
                templates[place] = await Template.after(noted, key, filesystem, known)
        return result

    def _run(
        self,
        request: Callable[[Any, str, float | None], Awaitable[_Result]],
        shortcut: Callable[[], _Result | None] = lambda: None,
    ) -> _Result:
        """The first two attempts take the ``shortcut``, unless that gives None."""
        shortcuts = [shortcut] * 2

        async def answer(filesystem: Any, path: str, patience: float) -> _Result:
            # Usually the client's own timeout applies, which the user may have set.
            limit = patience if patience < remote.PATIENCE else None
            try:
                return await self._teaching(
                    filesystem, path, partial(request, filesystem, path, limit)
                )
            except Exception as error:
                if (status := _status_of(error)) is not None:
                    raise remote.error_for(status, str(error)) from None
                if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
                    raise PermissionError(str(error)) from None
                raise

        def attempt(patience: float) -> _Result:
            if shortcuts and patience == remote.PATIENCE and (result := shortcuts.pop()()):
                return result
            shortcuts.clear()
            filesystem, path = self.locate()
            filesystem.retries = 1  # Its options are ours, and so is this instance.
            return remote.run(answer(filesystem, path, patience), filesystem.loop)

        return remote.ask(self.name, attempt, self._scope)

    def version(self) -> Version:
        async def request(filesystem: Any, path: str, limit: float | None) -> Version:
            return version_in(await asyncio.wait_for(filesystem._info(path, refresh=True), limit))

        return self._run(request)

    def edge(self, count: int, room: Room) -> tuple[Bytes, Version]:
        """In one request."""
        data, version = self._get(0, count, room) if count > 0 else self._get(count, None, room)
        return super().edge(count, room) if version.size is None else (data, version)

    def read(self, start: int, end: int | None) -> Piece:
        data, version = self._get(start, end, None)
        return Piece(bytes(data), version)

    def read_into(self, start: int, end: int, room: Room) -> tuple[Bytes, Version]:
        return self._get(start, end, room)

    def _get(self, start: int, end: int | None, room: Room | None) -> tuple[Bytes, Version]:
        """A negative ``start`` counts from the end."""
        is_part = start or end is not None
        wanted = f"bytes={start}" + ("" if start < 0 else "-" if end is None else f"-{end - 1}")
        most = -start if end is None else end - start

        def directly() -> tuple[Bytes, Version] | None:
            place, _, key = self._url.path.partition("/")
            known = self._scope.templates.get(place)
            # The client verifies a whole object's checksum. A question mark may lead to a version.
            if most > 0 and known and known.is_usable and "?" not in key:
                return known.get(key, wanted, start, most, room or _new_memory)
            return None

        async def request(filesystem: Any, path: str, limit: float | None) -> tuple[Bytes, Version]:
            bucket, key, version_id = filesystem.split_path(path)
            arguments = {"Bucket": bucket, "Key": key, **filesystem.req_kw}
            if version_id:
                arguments["VersionId"] = version_id
            if is_part:
                arguments["Range"] = wanted
            try:
                reply = await asyncio.wait_for(
                    filesystem._call_s3("get_object", **arguments), limit
                )
            except OSError as error:
                if _status_of(error) == _BEYOND_THE_END:
                    return Piece(b"", Version())
                raise
            # A server that ignores the range sends more than there may be room for.
            fits = reply.get("ContentLength", math.inf) <= most
            try:
                data = await _body(reply, room if fits else None, limit)
            finally:
                reply["Body"].close()
            total = reply.get("ContentRange", "").rpartition("/")[2]
            version = version_in(reply | {"size": int(total) if total.isdecimal() else None})
            if "ContentRange" in reply:
                return data, version
            return data[start:end] if is_part else data, version._replace(size=len(data))

        return self._run(request, directly)

    def listing(self) -> Listing:
        async def request(filesystem: Any, folder: str, _: float | None) -> Listing:
            entries = await filesystem._ls(folder, detail=True, refresh=True)
            filesystem.invalidate_cache(folder)  # It takes about a kilobyte for each file.
            return listing_of(entries, folder, filesystem)

        return self._run(request)
