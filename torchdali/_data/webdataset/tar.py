"""Finds the files of a tar archive. ``tarfile`` would take several times as long."""

import posixpath
import tarfile
import zlib
from collections.abc import Iterator

import numpy as np

from torchdali._data.containers.records import join_ranges
from torchdali._kernels import native
from torchdali._runtime.strings import decode_name
from torchdali._storage.compression import PIECE_BYTES
from torchdali._storage.contents import Contents, HeldContents, Read
from torchdali._storage.stores.resource import Bytes
from torchdali._storage.system.descriptors import open_to_read

# A name, the offset and size of the contents, and what a link points to.
Member = tuple[str, int, int, str]
# In place of a size.
HARD_LINK, SYMBOLIC_LINK = -1, -2

BLOCK, LONGEST_PLAIN_NAME = 512, 100
_END = bytes(BLOCK)
_REGULAR, _WITHOUT_DATA = b"0\x007", b"123456"
_LINKS = {ord("1"): HARD_LINK, ord("2"): SYMBOLIC_LINK}
_LONG_FIELDS = {ord("L"): b"path", ord("K"): b"linkpath"}
_SPARSE, _CONTINUED, _PAX = ord("S"), ord("M"), b"xX"
_LARGEST_EXTENSION = 1 << 24
_ADLER_MODULUS = 65521
# Writers pad an archive to a multiple of one of the usual sizes, or if told to, of another.
_USUAL_RECORDS = BLOCK, 20 * BLOCK
_OTHER_RECORDS = 126 * BLOCK, *(BLOCK << bits for bits in range(1, 15))
_MOST_LINKS_IN_A_ROW, _SKIMMED_AT_ONCE = 40, 1 << 12
# gzip needs two bytes even to repeat a header, so a member counts as several entries.
_ENTRIES_PER_MEMBER = 4


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's way to write 8 GiB and more.
        return int.from_bytes(field[1:], "big")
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


def is_header(block: bytes) -> bool:
    return _claimed_size(block) is not None


def describes(header: bytes, name: str, size: int) -> bool:
    """Whether it can be that of such a file. Long or escaped names, and none, are not compared."""
    is_comparable = 0 < len(name) <= LONGEST_PLAIN_NAME and name.isascii() and "\\" not in name
    return (
        is_header(header)
        and bool(describe_sizes(np.frombuffer(header, np.uint8), np.array([0]), np.array([size])))
        and (not is_comparable or _name(header).split() == name.encode().split())
    )


def describe_sizes(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Whether the header at each of ``starts`` is that of a regular file of that size."""
    digits = join_ranges(data, starts + 124, 12).reshape(-1, 12) - np.uint8(ord("0"))
    is_digit = digits < 8
    places = is_digit.sum(axis=1, keepdims=True) - is_digit.cumsum(axis=1)
    stated = ((digits * is_digit).astype(np.int64) << 3 * places).sum(axis=1)
    is_regular = (data[starts + 156, None] == np.frombuffer(_REGULAR, np.uint8)).any(axis=1)
    return is_regular & ((stated == sizes) | (sizes >= 8**11))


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
    if len(header) < BLOCK:
        return ValueError(f"{path} is cut off: it ends within the tar header at offset {offset}")
    return ValueError(f"{path} is damaged or is no tar archive: bad header at offset {offset}")


def _after_zeros(contents: Contents, read: Read, offset: int, first: int) -> int:
    """Where the end marker of the archive from ``first`` on ends, with its padding.

    Zeros that are neither are what an unfinished download leaves, or a wiped part of the file.
    """
    end, marked = offset, offset + 2 * BLOCK
    while (
        end <= marked + _OTHER_RECORDS[-1]
        and (block := read(end, BLOCK))
        and _END.startswith(block)
    ):
        end += len(block)
    is_last = not contents.reaches(end + 1)
    sizes = _USUAL_RECORDS + (_OTHER_RECORDS if is_last else ())
    if any(end == marked + (first - marked) % size for size in sizes):
        return end
    if is_last and end <= marked + _USUAL_RECORDS[-1]:
        return end
    raise ValueError(
        f"{contents.path} is damaged or cut off: it has zeros from offset {offset} to at least "
        f"offset {end}, which do not fit the end of a tar archive"
    )


def _expand_sparse(contents: Contents, offset: int) -> tuple[Member, int]:
    """Append the file to a copy of the archive. Also returns where the next header is."""
    copy = contents.copy or contents.start_copy(None)
    contents.finish()
    with open_to_read(copy.path) as file:
        file.seek(contents.origin + offset)
        try:
            archive = tarfile.TarFile(fileobj=file)
            member = archive.next()
            if member is None or (stream := archive.extractfile(member)) is None:
                raise tarfile.ReadError("it is no file")
            contents.admit(0, member.size, offset)
            start = copy.size - contents.origin
            while piece := stream.read(PIECE_BYTES):
                contents.append(piece)
        except (tarfile.TarError, ValueError, IndexError) as error:
            raise ValueError(
                f"cannot read the sparse file at offset {offset} of {contents.path}: {error}"
            ) from None
    return (member.name, start, member.size, ""), archive.offset - contents.origin


def _usual_members(data: Bytes, offset: int) -> tuple[list[Member], int]:
    """The plain files from there on, which the helper finds, and where the next header is."""
    stored = np.frombuffer(data, np.uint8)
    table = np.empty((min(len(stored) // BLOCK, _SKIMMED_AT_ONCE), 3), np.int64)
    where = stored.ctypes.data, len(stored), offset, table.ctypes.data, len(table)
    found = [
        (decode_name(bytes(data[start - BLOCK : start - BLOCK + length])), start, size, "")
        for start, size, length in table[: native.library().skim_tar(*where)].tolist()
    ]
    return found, found[-1][1] + found[-1][2] + -found[-1][2] % BLOCK if found else offset


def members(contents: Contents, read: Read, offset: int = 0, stop: float = 0) -> Iterator[Member]:
    """The files and links. With ``stop``, those of a part, and the archive's end is not judged."""
    path, is_copied = contents.path, contents.copy is not None
    # Where the latest of some joined archives starts, and where its latest member ends.
    first = used = offset
    # What earlier headers have said about the next member.
    fields: dict[bytes, bytes] = {}
    # The helper takes the first members for as long as they are plain, which often all are.
    while isinstance(contents, HeldContents) and not (is_copied or stop):
        found, offset = _usual_members(contents.whole(), offset)
        yield from found
        if len(found) < _SKIMMED_AT_ONCE:
            used = offset
            break
    while (not stop or offset < stop) and (header := read(offset, BLOCK)):
        start = offset + BLOCK
        # Zeros end an archive. Stopping there would miss joined archives and wiped headers.
        if not header[0] and _END.startswith(header):
            if fields:
                raise _bad_header(path, offset, header)
            first = used = offset = start if stop else _after_zeros(contents, read, offset, first)
            contents.admit(1, 0, offset)
            continue
        if (size := _claimed_size(header)) is None:
            raise _bad_header(path, offset, header)
        kind = header[156]
        if kind in _WITHOUT_DATA:
            size = 0
        elif kind in _REGULAR and b"size" in fields:
            size = int(fields[b"size"])
        is_extension = kind in _LONG_FIELDS or kind in _PAX
        if is_extension and size > _LARGEST_EXTENSION:
            raise _bad_header(path, offset, header)
        if is_copied:
            contents.admit(size // BLOCK + 1 if is_extension else _ENTRIES_PER_MEMBER, size, offset)
        if start + size > contents.size and not contents.reaches(start + size):
            raise ValueError(
                f"{path} is cut off: it ends within the {size} bytes at offset {start}"
            )
        following = start + size + -size % BLOCK
        if is_extension:
            data = read(start, size)
            try:
                fields |= (
                    _pax_fields(data) if kind in _PAX else {_LONG_FIELDS[kind]: data.rstrip(b"\0")}
                )
            except ValueError:
                raise _bad_header(path, offset, header) from None
            offset = following
            continue
        if kind == _SPARSE or (fields and b"GNU.sparse." in b"".join(fields)):
            member, following = _expand_sparse(contents, used)
            yield member
        elif kind in _REGULAR:
            yield decode_name(fields.get(b"path") or _name(header)), start, size, ""
        elif kind in _LINKS:
            target = fields.get(b"linkpath") or header[157:257].partition(b"\0")[0]
            name = decode_name(fields.get(b"path") or _name(header))
            yield name, start, _LINKS[kind], decode_name(target)
        elif kind == _CONTINUED:
            raise ValueError(f"{path} is one of several volumes; pack the files without -M")
        fields, offset = {}, following
        used = offset
    if stop:
        return
    if offset > contents.size or fields:
        raise ValueError(f"{path} is cut off: it ends within a member at offset {contents.size}")
    if first < offset or not offset:
        raise ValueError(
            f"{path} is cut off: it has no end marker at offset {offset}. If you know that it is "
            "complete, append 1,024 zero bytes to it"
        )


def normalised(name: str) -> str:
    """The same for all spellings that unpack to one place, such as ``./a`` and ``a``."""
    return posixpath.normpath("/" + name.lstrip("/"))


def with_links_resolved(members: list[Member]) -> list[Member]:
    """A link takes the place and size of its file. One that leads to none stays as it is."""
    if all(member[2] >= 0 for member in members):
        return members
    found: list[Member] = []
    by_name: dict[str, Member] = {}
    for member in members:
        name, _, size, target = member
        if size == HARD_LINK and (earlier := by_name.get(normalised(target))):
            if normalised(target) == normalised(name):  # tar was given the file twice.
                continue
            member = name, *earlier[1:]
        found.append(member)
        by_name[normalised(name)] = member

    def followed(link: Member) -> Member:
        member = link
        for _ in range(_MOST_LINKS_IN_A_ROW):
            name, _, size, target = member
            if size >= 0:
                return link[0], *member[1:]
            place = posixpath.normpath(posixpath.join(posixpath.dirname(name.lstrip("/")), target))
            if size == HARD_LINK or place.startswith(("/", "../")) or f"/{place}" not in by_name:
                break
            member = by_name[f"/{place}"]
        return link

    return [*map(followed, found)]
