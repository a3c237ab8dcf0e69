"""What an HTTP response says, and what its body holds."""

import os
import re
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import IO, NamedTuple

from torchdali._storage.compression import inflated
from torchdali._storage.remote import Refused, error_for
from torchdali._storage.stores.resource import Piece, Version

_WHOLE, _PART, _BEYOND_THE_END = 200, 206, 416
_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(?:(\d+)|\*)")
# No header tells a compressed body's size, and counting up to the limit takes long. So one that
# grows as only a bomb does gets just a part of the limit.
_MOST_GROWTH, _PARTS, _ANY_GROWTH_BYTES = 200, 8, 1 << 29


def _seconds(date: str) -> int | None:
    parts = parsedate_tz(date)
    return None if parts is None else mktime_tz(parts)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    url: str

    @property
    def encoding(self) -> str:
        encoding = self.headers.get("Content-Encoding", "").strip().lower()
        # Some uploaders put the character set there, or the way in which they sent the file.
        is_none = encoding in ("identity", "none", "binary", "utf-8", "utf8", "aws-chunked")
        return "" if is_none else encoding

    @property
    def is_part(self) -> bool:
        return self.status == _PART or (self.status == _WHOLE and "Content-Range" in self.headers)

    @property
    def is_whole(self) -> bool:
        return self.has_body and not self.is_part

    @property
    def has_body(self) -> bool:
        return self.status in (_WHOLE, 203, _PART)

    @property
    def has_found_it(self) -> bool:
        """Also if the range lies beyond the file's end."""
        return self.has_body or self.status == _BEYOND_THE_END

    @property
    def range(self) -> tuple[int | None, int | None]:
        """Where the body starts in the file, and the file's size."""
        match = _CONTENT_RANGE.fullmatch(self.headers.get("Content-Range", ""))
        first, size = match.groups() if match else (None, None)
        return None if first is None else int(first), None if size is None else int(size)

    @property
    def version(self) -> Version:
        size, length = self.range[1], self.headers.get("Content-Length", "")
        if self.is_whole and length.isdecimal():
            size = int(length)
        modified, now = (_seconds(self.headers.get(key, "")) for key in ("Last-Modified", "Date"))
        # The time has whole seconds, so the file may be written again within the same one.
        is_settled = modified is None or now is None or now != modified
        tag = self.headers.get("ETag", "").removeprefix("W/") or None
        return Version(None if self.encoding else size, tag, modified, None, is_settled)

    def cut(self, body: bytes, start: int, end: int | None) -> Piece:
        """What a partial body has of the range that was asked for."""
        first, size = self.range
        skipped = 0 if first is None else start - first
        is_too_long = first is None and end is not None and len(body) > end - start
        if skipped < 0 or is_too_long or (len(body) <= skipped and size and start < size):
            raise OSError(f"the server answered a request for the bytes from {start} with others")
        return Piece(body[skipped:][: None if end is None else end - start], self.version)

    def error(self) -> OSError:
        return error_for(self.status, retry_after=self.headers.get("Retry-After", ""))


def decode_body(body: IO[bytes], encoding: str, target: IO[bytes], max_bytes: int) -> None:
    """Undo the compression that a server has put on it, though it was asked not to."""
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise Refused(f"the server sends it with the unsupported Content-Encoding {encoding!r}")
    plausible = max(_MOST_GROWTH * body.seek(0, os.SEEK_END), _ANY_GROWTH_BYTES)
    most, size = min(max_bytes, max(plausible, max_bytes // _PARTS)), 0
    # It is counted first, so that a bomb fills neither the memory nor the disk.
    body.seek(0)
    try:
        for part in inflated(body):
            if (size := size + len(part)) > most:
                raise Refused(
                    f"the server's {encoding} body holds more than the {most} bytes that "
                    "`max_sample_bytes` allows it"
                )
    except EOFError:
        raise OSError("the compressed body is cut off") from None
    body.seek(0)
    target.writelines(inflated(body))
