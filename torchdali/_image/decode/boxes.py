"""Walks the nested boxes that JPEG 2000, AVIF and HEIC files are made of."""

from collections.abc import Iterator


def boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The type and the contents of each box at the top level of ``data``."""
    while len(data) >= 8:
        size, kind, start = int.from_bytes(data[:4], "big"), bytes(data[4:8]), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16], "big"), 16
        if (size := size or len(data)) < start:
            return
        yield kind, data[start:size]
        data = data[size:]


def find(data: memoryview, kind: bytes) -> memoryview:
    """The contents of the first box of a type, or nothing."""
    return next((body for found, body in boxes(data) if found == kind), data[:0])
