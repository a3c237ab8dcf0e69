"""Finds the messages of an Arrow file. pyarrow would read all their bodies for that."""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
_FILE_MAGIC, _CONTINUATION = b"ARROW1\0\0", b"\xff\xff\xff\xff"
_PROBE_BYTES, _LARGEST_HEADER = 4 << 10, 1 << 26


class Message(NamedTuple):
    """
    Attributes:
        buffers: if its body is compressed, where in the file each buffer starts. A buffer's first
            eight bytes say how large it will be.
    """

    kind: int
    start: int
    end: int
    rows: int
    buffers: tuple[int, ...]


def _number(data: bytes, code: str, at: int) -> int:
    if at < 0:
        raise struct.error
    return struct.unpack_from(f"<{code}", data, at)[0]


class _Table:
    """Of a FlatBuffer. ``at`` is the place that points to it."""

    def __init__(self, data: bytes, at: int) -> None:
        self._data, self._start = data, at + _number(data, "I", at)
        self._vtable = self._start - _number(data, "i", self._start)

    def place(self, field: int) -> int:
        """Zero for a field that is left out."""
        entry = 4 + 2 * field
        is_listed = entry < _number(self._data, "H", self._vtable)
        offset = _number(self._data, "H", self._vtable + entry) if is_listed else 0
        return offset and self._start + offset

    def number(self, field: int, code: str) -> int:
        return (place := self.place(field)) and _number(self._data, code, place)

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self.place(field) or -1)

    def pairs(self, field: int) -> list[tuple[int, int]]:
        first = self.place(field) + self.number(field, "I")
        size = 16 * _number(self._data, "I", first)
        return [*struct.iter_unpack("<qq", self._data[first + 4 :][:size])]


def _message(header: bytes, start: int, body: int) -> Message:
    """The fields are numbered as in Arrow's Message.fbs."""
    message = _Table(header, 0)
    kind, rows, buffers = message.number(1, "B"), 0, ()
    if kind in (DICTIONARY, RECORD_BATCH):
        batch = message.table(2) if kind == RECORD_BATCH else message.table(2).table(1)
        rows = batch.number(0, "q")
        compressed = batch.pairs(2) if batch.place(3) else []
        buffers = tuple(body + offset for offset, size in compressed if size)  # type: ignore[assignment]
    return Message(kind, start, body + message.number(3, "q"), rows, buffers)


def messages(path: str, size: int, read: Callable[[int, int], bytes]) -> Iterator[Message]:
    """Of the stream format, or of the file format, which wraps it."""
    head = read(0, min(_PROBE_BYTES, size))
    start = first = len(_FILE_MAGIC) * head.startswith(_FILE_MAGIC)
    while True:
        head = head[start:] if start == first else read(start, min(start + _PROBE_BYTES, size))
        # Old writers leave out the continuation.
        prefix = 8 if head.startswith(_CONTINUATION) else 4
        if len(head) < prefix:
            raise ValueError(f"{path} is cut off: it has no end marker at offset {start}")
        if not (length := int.from_bytes(head[prefix - 4 : prefix], "little")) and start > first:
            if not first and start + prefix < size:
                raise ValueError(f"{path} is damaged: more follows the end marker at {start}")
            return
        fault = ValueError(f"{path} is cut off, damaged or no Arrow file: see offset {start}")
        if length > _LARGEST_HEADER or (body := start + prefix + length) > size:
            raise fault
        if body > start + len(head):
            head = read(start, body)
        try:
            message = _message(head[prefix : prefix + length], start, body)
        except struct.error:
            raise fault from None
        kinds = (SCHEMA,) if start == first else (DICTIONARY, RECORD_BATCH)
        is_within = all(body <= at <= message.end - 8 for at in message.buffers)
        if message.kind not in kinds or not body <= message.end <= size or not is_within:
            raise fault
        yield message
        start = message.end
