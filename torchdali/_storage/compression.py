"""Decompresses gzip, zlib, bzip2 and xz a piece at a time, so that a reader can stop early."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from torchdali._runtime.errors import SampleError
from torchdali._runtime.limits import too_many_bytes

PIECE_BYTES = 1 << 20
_INPUT_BYTES = 1 << 18
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_OPENERS: dict[str, Callable[..., IO[bytes]]] = {"bzip2": bz2.BZ2File, "xz": lzma.LZMAFile}
_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<LZ4>\x04\x22\x4d\x18)|(?P<zip>PK\x03\x04)"
)


def method_of(head: bytes) -> str | None:
    """How a file with these first bytes seems to be compressed."""
    if match := _SIGNATURES.match(head):
        return match.lastgroup
    # Deflate with any window size and no dictionary, and a check of both bytes.
    word = int.from_bytes(head[:2], "big")
    return "zlib" if word & 0x8F20 == 0x0800 and word % 31 == 0 else None


def inflated(file: IO[bytes]) -> Iterator[bytes]:
    """``gzip.open`` cannot read zlib streams, and needs the GIL for every 8 KiB."""
    stream = None
    while data := file.read(_INPUT_BYTES):
        # Streams may follow each other, and zeros may follow them.
        while data := data if stream else data.lstrip(b"\0"):
            stream = stream or zlib.decompressobj(_GZIP_OR_ZLIB)
            yield stream.decompress(data, PIECE_BYTES)
            data, stream = (
                (stream.unused_data, None) if stream.eof else (stream.unconsumed_tail, stream)
            )
    if stream:
        raise EOFError


def pieces(file: IO[bytes], method: str, subject: str) -> Iterator[bytes]:
    """The contents in pieces of at most ``PIECE_BYTES``. Errors begin with ``subject``."""
    try:
        if method in ("gzip", "zlib"):
            yield from inflated(file)
        elif method in _OPENERS:
            with _OPENERS[method](file) as stream:
                yield from iter(lambda: stream.read(PIECE_BYTES), b"")
        else:
            raise ValueError(f"{subject} is compressed with {method}; decompress it first")
    except EOFError:
        raise ValueError(
            f"{subject} is cut off at offset {file.tell()}, within its {method} stream"
        ) from None
    except (zlib.error, lzma.LZMAError, OSError) as error:
        raise ValueError(f"{subject} is damaged: cannot read its {method} data: {error}") from error


def refusal(size: int, limit: int) -> str | None:
    """Why a sample of the size that its header claims is not worth decompressing, if so."""
    if size > limit:
        return too_many_bytes("the header", size, limit)
    if size > PIECE_BYTES:
        try:
            np.empty(size, np.uint8)  # This touches no memory.
        except MemoryError:
            return f"the header claims {size} bytes, which is more than fits in memory"
    return None


def too_large_for_memory(index: int) -> SampleError:
    """In place of a ``MemoryError``, which would not say which file to look at.

    Whether a sample fits depends on what else is in memory, so it is never skipped for that.
    """
    error = SampleError(index, "it holds more than fits in memory")
    error.is_certain = False
    return error
