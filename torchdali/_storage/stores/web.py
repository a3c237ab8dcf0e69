"""Files on web servers.

Requests go through the client that fsspec has been configured with, but not through its methods.
Those report any failure as a missing file, and hide which bytes of which version came back.
"""

import functools
import io
import os
import re
from collections.abc import Callable
from typing import IO, Any
from urllib.parse import quote

from torchdali._runtime.extras import import_extra
from torchdali._storage import remote
from torchdali._storage.stores.copies import spool
from torchdali._storage.stores.resource import Listing, Piece, Resource, Version
from torchdali._storage.stores.scope import Scope
from torchdali._storage.stores.web_pages import listing_in
from torchdali._storage.stores.web_replies import Reply, decode_body
from torchdali._storage.urls import Url

_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


def _as_sent(text: str) -> str:
    """Only what cannot stand in a URL is encoded, because a signature covers the spelling."""
    return quote(os.fsencode(_LONE_PERCENT.sub("%25", text)), safe="%/:?&=@+,;$!*'()[]")


class WebFile(Resource):
    def __init__(self, url: Url, scope: Scope) -> None:
        super().__init__(str(url))
        self._url, self._scope = url, scope
        self._host, self._path, self._query = url.web_parts()

    def _send(
        self,
        method: str,
        patience: float,
        wanted: str = "",
        path: str | None = None,
        sinks: tuple[IO[bytes], IO[bytes]] | None = None,
    ) -> Reply:
        """One request for the ``wanted`` range. ``sinks`` take a plain and an encoded body."""
        aiohttp, yarl = import_extra("aiohttp", "remote"), import_extra("yarl", "remote")
        client = remote.get_client(import_extra("fsspec", "remote").filesystem, self._url.protocol)
        origin = str(yarl.URL(f"{self._url.protocol}://{self._host}")).rstrip("/")
        path = self._path if path is None else path
        url = yarl.URL(origin + _as_sent((path or "/") + self._query), encoded=True)
        headers = {**client.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={wanted}"} if wanted else {}
        options = client.kwargs | {"headers": headers, "auto_decompress": False}
        if "timeout" not in client.kwargs | client.client_kwargs:
            options["timeout"] = aiohttp.ClientTimeout(sock_connect=patience, sock_read=patience)

        async def exchange() -> Reply:
            session = await client.set_session()
            async with session.request(method, url, **options) as response:
                reply = Reply(response.status, response.headers, str(response.url))
                if sinks and reply.has_body:
                    sink = sinks[bool(reply.encoding)]
                    async for chunk in response.content.iter_any():
                        sink.write(chunk)
                return reply

        return remote.run(exchange(), client.loop)

    def _ask(self, attempt: Callable[[float], Any]) -> Any:
        return remote.ask(self.name, attempt, self._scope)

    def _get(
        self, patience: float, target: IO[bytes], wanted: str = "", path: str | None = None
    ) -> Reply:
        """Write the ``wanted`` range as it comes, or else the whole file, checked and decoded."""
        target.seek(0)
        target.truncate()
        with spool() as encoded:
            reply = self._send("GET", patience, wanted, path, (target, encoded))
            if not (reply.has_found_it if wanted else reply.has_body):
                raise reply.error()
            if wanted and not reply.is_whole:
                return reply
            if reply.encoding:
                decode_body(encoded, reply.encoding, target, self._scope.limits.max_sample_bytes)
                return reply
        size = reply.range[1]
        # Other bodies end when the connection does, which a broken connection does too.
        is_framed = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
        if path is None and not is_framed and (head := self._send("HEAD", patience)).is_whole:
            size = head.version.size
        if size and target.tell() < size:
            raise OSError(f"the server sent only {target.tell()} of {size} bytes")
        return reply

    def download(self, target: IO[bytes]) -> Version:
        reply = self._ask(lambda patience: self._get(patience, target))
        return reply.version._replace(size=target.tell())

    def version(self) -> Version:
        def attempt(patience: float) -> Version:
            tries_head = self._host not in self._scope.refuses_head
            head = self._send("HEAD", patience) if tries_head else None
            # Some servers give the length of the answer's own body, which HEAD leaves empty.
            if head and head.is_whole and head.version.size != 0:
                return head.version
            if head and isinstance(error := head.error(), remote.Busy):
                raise error
            # A signed URL is good for one method only, and some servers know no other than GET.
            reply = self._send("GET", patience, wanted="0-0")
            if not reply.has_found_it:
                raise reply.error()
            if reply.version.size != 0:
                self._scope.refuses_head.add(self._host)
            return reply.version

        version = self._ask(attempt)
        self._scope.copies.forget_unless(self.name, version)
        return version

    def measure(self) -> tuple[int, Version]:
        if (version := self.version()).size is None:
            version = self.read(0, 1).version
        if version.size is None:
            copies, name = self._scope.copies, self.name
            download = functools.partial(copies.download, name, self)
            version = self._scope.once(name, lambda: copies.read(name, 0, 0), download).version
        assert version.size is not None
        return version.size, version

    def read(self, start: int, end: int | None) -> Piece:
        if not start and end is None:
            version = self.download(buffer := io.BytesIO())
            return Piece(buffer.getvalue(), version)
        scope = self._scope

        def look_up() -> Piece | None:
            piece = scope.copies.read(self.name, start, end)
            if piece is None and self._host in scope.serves_ranges:
                return self._read_part(start, end)
            return piece

        # The answer may be the whole file, so requests go one at a time until ranges have worked.
        return scope.once(self.name, look_up, lambda: self._read_part(start, end))

    def _read_part(self, start: int, end: int | None) -> Piece | None:
        """``None`` if the server gives no ranges of this file. There is then a copy of it."""
        parts: list[Piece] = []
        # A server may send less than it was asked for.
        while end is None or start < end:
            if (part := self._ask(functools.partial(self._get_part, start, end))) is None:
                return None
            if parts and parts[0].version.contradicts(part.version):
                raise self.changed()
            parts.append(part)
            start += len(part.data)
            if not part.data or (part.version.size is not None and start >= part.version.size):
                break
        return Piece(b"".join(part.data for part in parts), parts[0].version)

    def _get_part(self, start: int, end: int | None, patience: float) -> Piece | None:
        with spool(in_memory=(end or start) - start) as body:
            reply = self._get(patience, body, f"{start}-{'' if end is None else end - 1}")
            if reply.encoding and not reply.is_whole:  # The range is one of the compressed bytes.
                reply = self._get(patience, body)
            elif reply.is_part:
                body.seek(0)
                piece = reply.cut(body.read(), start, end)
                self._scope.serves_ranges.add(self._host)
                return piece
            elif not reply.is_whole:
                return Piece(b"", Version(reply.range[1]))
            self._scope.serves_ranges.discard(self._host)
            self._scope.copies.keep(self.name, body, reply.version)
            return None

    def listing(self) -> Listing:
        def attempt(patience: float) -> Listing:
            page, path = io.BytesIO(), self._path.rstrip("/")
            try:
                reply = self._get(patience, page, path=f"{path}/")
            except FileNotFoundError:
                reply = self._get(patience, page, path=path)
            if "html" not in reply.headers.get("Content-Type", "html"):
                raise NotADirectoryError
            return listing_in(page.getvalue().decode(errors="surrogateescape"), reply.url)

        return self._ask(attempt)
