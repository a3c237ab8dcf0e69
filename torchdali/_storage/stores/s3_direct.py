"""Downloads ranges from S3 on the calling thread, straight into the caller's memory.

s3fs receives everything on one thread and copies it several times, and each of its requests takes
milliseconds to build. So once its client has read from a bucket, that request serves as a template:
its address, its headers and its signer. Whatever goes wrong here is tried again through s3fs.
"""

import functools
import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse
from typing import Any
from urllib.parse import quote, urlsplit

from torchdali._runtime.extras import import_extra
from torchdali._storage import remote
from torchdali._storage.stores import scope as scopes
from torchdali._storage.stores.connections import Connections
from torchdali._storage.stores.resource import Bytes, Room, Version

# botocore renews credentials ten minutes or more before they expire.
_LIFE_SECONDS = 60
_STEP_BYTES, _PART = 4 << 20, 206
_SIGNATURES_KEPT = 512
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")

_signed: ContextVar[dict[str, Any] | None] = ContextVar("signed", default=None)


def _note(request: Any, **details: Any) -> None:
    if (noted := _signed.get()) is not None:
        noted.update(details, url=request.url, headers={**request.headers}, context=request.context)


@contextmanager
def noting_request(client: Any) -> Iterator[dict[str, Any]]:
    """Gives what the client has signed last, on the way to a reply within this block."""
    for event in ("before-sign.s3.GetObject", "before-sign.s3.HeadObject"):
        client.meta.events.register(event, _note, unique_id=f"{__name__}.{event}")
    token = _signed.set(noted := dict[str, Any]())
    try:
        yield noted
    finally:
        _signed.reset(token)


def _connections(filesystem: Any, config: Any, url: str) -> Connections | None:
    """With the certificates and timeouts that botocore finds. None if it would use a proxy."""
    scheme, host, *_ = urlsplit(url)
    if (proxies := config.proxies) is None:
        proxies = import_extra("botocore.utils", "s3").get_environ_proxies(url)
    if proxies.get(scheme):
        return None
    choices = (
        filesystem.client_kwargs.get("verify"),
        filesystem.session.get_config_variable("ca_bundle"),
        os.environ.get("REQUESTS_CA_BUNDLE", True),
    )
    verify = next(choice for choice in choices if choice is not None)
    own = (config.client_cert,) if isinstance(config.client_cert, str) else config.client_cert
    tls = _tls(verify, *own or ()) if scheme == "https" else None
    return Connections(host, tls, (config.connect_timeout, config.read_timeout))


@functools.cache
def _tls(verify: bool | str, *own_certificate: str) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        tls.load_verify_locations(import_extra("botocore.httpsession", "s3").get_cert_path(verify))
    else:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if own_certificate:
        tls.load_cert_chain(*own_certificate)
    return tls


def _quoted(key: str) -> str:
    return quote(key, safe="/~")


def _signed_headers(prefix: str, headers: dict[str, str], signer: Any, key: str) -> dict[str, str]:
    """Without a range. S3 does not need that to be signed, so one signature serves for all."""
    request = import_extra("botocore.awsrequest", "s3").AWSRequest(
        "GET", prefix + _quoted(key), headers
    )
    if signer is not None:
        signer.add_auth(request)
    return dict(request.headers.items())


class Template:
    """How to ask for any object of one bucket. ``signer`` is None if the bucket is public."""

    def __init__(
        self, prefix: str, headers: dict[str, str], signer: Any, connections: Connections
    ) -> None:
        sign = functools.partial(_signed_headers, prefix, headers, signer)
        self._headers_for = functools.lru_cache(_SIGNATURES_KEPT)(sign)
        self._folder, self._connections = urlsplit(prefix).path, connections
        self._made = time.monotonic()
        self._has_worked = self._has_failed = False

    @classmethod
    async def after(
        cls, noted: dict[str, Any], key: str, filesystem: Any, earlier: "Template | None"
    ) -> "Template | None":
        """From a request for ``key`` that has succeeded, unless it was of an unusual kind."""
        if not noted or not noted["url"].endswith(f"/{_quoted(key)}"):
            return None
        signer, signing = None, noted["context"].get("signing", {})
        if noted["signature_version"] == "s3v4" and "request_credentials" not in signing:
            signer = await noted["request_signer"].get_auth_instance(
                signing.get("signing_name") or noted["signing_name"],
                signing.get("region") or noted["region_name"],
                "s3v4",
            )
        elif noted["signature_version"] is not import_extra("botocore", "s3").UNSIGNED:
            return None
        own = "amz-sdk-", "Range"  # These describe the one request.
        headers = {n: v for n, v in noted["headers"].items() if not n.startswith(own)}
        prefix, config = noted["url"].removesuffix(_quoted(key)), noted["context"]["client_config"]
        connections = earlier._connections if earlier else _connections(filesystem, config, prefix)
        return cls(prefix, headers, signer, connections) if connections else None

    @property
    def has_expired(self) -> bool:
        return time.monotonic() > self._made + _LIFE_SECONDS

    @property
    def is_usable(self) -> bool:
        return (self._has_worked or not self._has_failed) and not self.has_expired

    def get(
        self, key: str, wanted: str, start: int, most: int, room: Room
    ) -> tuple[Bytes, Version] | None:
        """The range ``wanted``, or None if the reply is for s3fs to judge.

        Args:
            start: its first byte. A negative one counts from the end.
            most: its size, unless the file ends first.
        """
        headers, reply = {**self._headers_for(key), "Range": wanted}, None
        try:
            with self._connections.get(self._folder + _quoted(key), headers) as reply:
                found = _contents(reply, start, most, room)
        finally:
            self._has_failed |= reply is None
        self._has_worked |= found is not None
        self._has_failed |= found is None
        return found


def _contents(
    reply: HTTPResponse, start: int, most: int, room: Room
) -> tuple[Bytes, Version] | None:
    status, headers = reply.status, reply.headers
    if status >= 500 or status == 429:
        raise remote.error_for(status)
    if status != _PART or not (given := _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))):
        return None
    first, last, size = map(int, given.groups())
    begin, end, _ = slice(start, start + most if start >= 0 else None).indices(size)
    if (first, last + 1) != (begin, end) or headers.get("Content-Length") != str(end - begin):
        return None
    if "ETag" not in headers:
        return None
    target, done = room(end - begin), 0
    while done < len(target):
        scopes.stop_if_unwanted()
        if not (count := reply.readinto(target[done : done + _STEP_BYTES])):
            raise OSError(f"the server sent only {done} of {len(target)} bytes")
        done += count
    modified = headers.get("Last-Modified")
    return target, Version(size, headers["ETag"], modified and str(parsedate_to_datetime(modified)))
