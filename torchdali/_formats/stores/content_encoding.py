"""Undoes the compression that a web server has put on a body, though it was asked not to."""

import zlib
from collections.abc import Iterator
from typing import IO

from torchdali._formats.remote import Refused

_STEP_BYTES = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def _inflated(body: IO[bytes]) -> Iterator[bytes]:
    body.seek(0)
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    while data := body.read(_STEP_BYTES):
        while data:
            if stream.eof:  # A gzip file may have several members.
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield stream.decompress(data, _STEP_BYTES)
            data = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if body.tell() and not stream.eof:
        raise OSError("the compressed body is cut off")


def decode(body: IO[bytes], encoding: str, target: IO[bytes], max_bytes: int) -> None:
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise Refused(f"the server sends it with the unsupported Content-Encoding {encoding!r}")
    # It is counted first, so that a bomb fills neither the memory nor the disk.
    size = 0
    for part in _inflated(body):
        if (size := size + len(part)) > max_bytes:
            raise Refused(
                f"the server's {encoding} body holds more than the {max_bytes} bytes that "
                "`max_sample_bytes` allows"
            )
    target.writelines(_inflated(body))
