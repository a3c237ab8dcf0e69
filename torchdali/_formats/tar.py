"""Finds the regular files of a tar archive. ``tarfile`` would take several times as long."""

import os
import warnings
import zlib
from collections.abc import Iterator

from torchdali._formats import storage
from torchdali._formats.records import regular

BLOCK, LONGEST_PLAIN_NAME = 512, 100
_END = bytes(BLOCK)
_REGULAR, _WITHOUT_DATA = b"0\x007", b"123456"
_LONG_NAME, _SPARSE, _PAX = ord("L"), ord("S"), b"xX"
_LARGEST_EXTENSION = 1 << 24
_COMPRESSED = b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04"
_ADLER_MODULUS = 65521
# Writers pad by 10 KiB or so. An unfinished download may leave the rest of its file as zeros.
_MOST_PADDING = 1 << 17


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's way to write 8 GiB and more.
        return int.from_bytes(field[1:])
    return int(field.strip(b"\0 ") or b"0", 8)


def _claimed_size(header: bytes) -> int | None:
    """None unless this is a sound header."""
    if len(header) != BLOCK:
        return None
    try:
        size, checksum = _number(header[124:136]), _number(header[148:156])
    except ValueError:
        return None
    # The checksum adds up the bytes, with blanks in its own place. Adler's low half is their sum
    # plus one, and comes much faster than from `sum`.
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(header[148:156]) + 8 * ord(" ")
    return size if size >= 0 and (total - checksum) % _ADLER_MODULUS == 0 else None


def has_file_at(path: str, offset: int) -> bool:
    header = storage.read_bytes(path, offset - BLOCK, offset)
    return _claimed_size(header) is not None and header[156] in _REGULAR


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    fields, start = {}, 0
    while start < len(data) and data[start]:
        blank = data.index(b" ", start)
        end = start + int(data[start:blank])
        if not blank < end <= len(data):
            raise ValueError
        key, _, value = data[blank + 1 : end - 1].partition(b"=")
        fields[key], start = value, end
    if not fields.get(b"size", b"0").isdigit():
        raise ValueError
    return fields


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _bad_header(path: str, offset: int, header: bytes) -> ValueError:
    if not offset and header.startswith(_COMPRESSED):
        return ValueError(f"{path} is compressed; decompress it to a plain tar archive")
    if len(header) < BLOCK:
        return ValueError(f"{path} is cut off: it ends within the tar header at offset {offset}")
    return ValueError(f"{path} is damaged or is no tar archive: bad header at offset {offset}")


def members(path: str) -> Iterator[tuple[str, int, int]]:
    """The name of each regular file, and the offset and size of its contents."""
    with storage.open_file(regular(path)) as file:
        length, offset, used = file.seek(0, os.SEEK_END), 0, 0
        # What earlier headers have said about the next member.
        fields: dict[bytes, bytes] = {}
        while offset < length:
            file.seek(offset)
            header, start = file.read(BLOCK), offset + BLOCK
            # Zeros end an archive. Stopping there would miss joined archives and wiped headers.
            if not header[0] and _END.startswith(header):
                offset = start
                continue
            if (size := _claimed_size(header)) is None:
                raise _bad_header(path, offset, header)
            kind = header[156]
            if kind in _WITHOUT_DATA:
                size = 0
            elif kind in _REGULAR and b"size" in fields:
                size = int(fields[b"size"])
            if start + size > length:
                raise ValueError(
                    f"{path} is cut off: it ends within the {size} bytes at offset {start}"
                )
            if kind == _SPARSE or (fields and b"GNU.sparse." in b"".join(fields)):
                raise ValueError(f"{path} has a sparse file at offset {offset}; pack it without -S")
            if kind in _REGULAR:
                yield os.fsdecode(fields.get(b"path") or _name(header)), start, size
                fields = {}
            elif kind == _LONG_NAME or kind in _PAX:
                if size > _LARGEST_EXTENSION:
                    raise _bad_header(path, offset, header)
                data = file.read(size)
                try:
                    fields |= _pax_fields(data) if kind in _PAX else {b"path": data.rstrip(b"\0")}
                except ValueError:
                    raise _bad_header(path, offset, header) from None
            elif kind in _WITHOUT_DATA:
                fields = {}
            offset = used = start + size + -size % BLOCK
    # Some writers leave the end marker out, but none stops within a member.
    if used > length or fields:
        raise ValueError(
            f"{path} is cut off: it ends within a member at offset {min(used, length)}"
        )
    if used == length:
        warnings.warn(
            f"{path} may be cut off: it has no end marker at offset {length}", stacklevel=1
        )
    elif length - used > _MOST_PADDING:
        warnings.warn(
            f"{path} may be cut off: it has only zeros from offset {used} on", stacklevel=1
        )
