"""Notices video files that are cut off. FFmpeg would just give fewer frames."""

import io
from collections.abc import Callable, Iterator
from typing import IO

# The size of each packet that FFmpeg finds in the file, if these bytes are added to its end.
PacketSizes = Callable[[bytes], Iterator[int]]

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ASF, _OGG = b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", b"OggS\0"
_OGG_HEADER_BYTES, _LARGEST_OGG_PAGE = 27, 65307
_NUT, _Y4M = b"nut/multimedia container\0", b"YUV4MPEG2 "
_NUT_INDEX, _NUT_SYNCPOINT = b"NX\xdd\x67\x2f\x23\xe6\x4e", b"NK\xe4\xad\xee\xca\x45\x69"
_LONGEST_LINE, _NUT_TAIL_BYTES = 1024, 1 << 20
# Enough to reach the first frames of any MP4 file. A fragmented one has thousands of boxes.
_MOST_BOXES = 64
# The sizes of MPEG-TS packets, and where their first byte is a "G": plain, Blu-ray and DVB.
_PACKETS, _PACKETS_SEEN = ((188, 0), (192, 4), (204, 0)), 5


def _matroska_length(head: bytes) -> int:
    start = head.find(_SEGMENT) + len(_SEGMENT)
    if not len(_SEGMENT) <= start < len(head) - 8 or not head[start]:
        return 0
    width = 9 - head[start].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(head[start : start + width], "big") & unknown
    return 0 if size == unknown else start + width + size


def _mp4_length(file: IO[bytes], length: int) -> int:
    position = 0
    for _ in range(_MOST_BOXES):
        file.seek(position)
        box = file.read(16)
        size = int.from_bytes(box[:4], "big")
        size = int.from_bytes(box[8:], "big") if size == 1 else size
        position += size
        if size < 8 or position >= length:
            # Some cameras append data that is not a box.
            return position if box[4:8] in (b"mdat", b"moov") else 0
    return 0


def _transport_length(file: IO[bytes], head: bytes, length: int) -> int:
    """Up to the end of the last packet that has begun. A cut between two leaves no trace."""
    for size, sync in _PACKETS:
        if head[sync::size].startswith(b"G" * _PACKETS_SEEN):
            file.seek((length // size - 1) * size + sync)
            # Otherwise the tail is padding or another format, and not a packet.
            if file.read(size + 1)[::size] in (b"G", b"GG"):
                return -(-length // size) * size
    return 0


def _asf_length(file: IO[bytes], head: bytes, length: int) -> int:
    """The packets are one object behind the header. Each object has a name, and then its size."""
    start = min(int.from_bytes(head[16:24], "little"), length)
    file.seek(start + 16)
    return start + int.from_bytes(file.read(8), "little")


def _ogg_length(file: IO[bytes], length: int) -> int:
    """Up to the end of the last page that has begun."""
    file.seek(max(length - _LARGEST_OGG_PAGE, 0))
    _, found, rest = file.read().rpartition(_OGG)
    page = (found + rest).ljust(_OGG_HEADER_BYTES, b"\0")
    segments = page[_OGG_HEADER_BYTES - 1]
    size = _OGG_HEADER_BYTES + segments + sum(page[_OGG_HEADER_BYTES:][:segments])
    return length - len(found + rest) + size if found else 0


def _gif_length(file: IO[bytes], length: int) -> int:
    """Up to the end of the last image that has begun. Some writers leave out the final ";"."""

    def byte(offset: int) -> int:
        file.seek(offset)
        return (file.read(1) or b"\0")[0]

    def palette(flags: int) -> int:
        return 6 << (flags & 7) if flags & 128 else 0

    if (byte(length - 2), byte(length - 1)) == (0, ord(";")):
        return 0
    position = 13 + palette(byte(10))
    while (kind := byte(position)) in b"!,":
        position += 2 if kind == ord("!") else 11 + palette(byte(position + 9))
        while size := byte(position):
            position += 1 + size
        position += 1
    return position


def _y4m_length(file: IO[bytes], frame_bytes: int) -> int:
    """Up to the end of the last frame that has begun. Each comes after a line of text."""
    file.seek(0)
    position = len(file.readline(_LONGEST_LINE))
    while (line := file.readline(_LONGEST_LINE)) and b"FRAME".startswith(line[:5]):
        file.seek(position := position + len(line) + frame_bytes)
    return position


def _nut_is_cut(file: IO[bytes], length: int, packet_sizes: PacketSizes) -> bool:
    """Nothing announces the index at the end, so a file may well stop after any frame."""
    file.seek(max(length - _NUT_TAIL_BYTES, 0))
    tail = file.read()
    if (start := max(tail.rfind(_NUT_INDEX), tail.rfind(_NUT_SYNCPOINT))) >= 0:
        size, end = 0, start + len(_NUT_INDEX)
        for byte in tail[end : end + 9]:  # Its size has seven bits in each byte.
            size, end = size << 7 | byte & 127, end + 1
            if byte < 128:
                break
        if not size or end + size > len(tail):
            return True
        if tail.startswith(_NUT_INDEX, start):
            return False
    # Only a frame that lacks bytes takes further ones. No frame may start with an "N".
    return sum(packet_sizes(b"N" * 64)) > sum(packet_sizes(b""))


def require_whole(file: IO[bytes], packet_sizes: PacketSizes) -> None:
    """Raise if a file is shorter than it says."""
    head, length, stated = file.read(1024), file.seek(0, io.SEEK_END), 0
    if not length:
        raise ValueError("it is empty")
    if head.startswith(_MATROSKA):
        stated = _matroska_length(head[:128])
    elif head[4:8] == b"ftyp":
        stated = _mp4_length(file, length)
    elif head[:4] + head[8:12] == b"RIFFAVI " and head[4:8] != b"\xff" * 4:
        stated = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(_ASF):
        stated = _asf_length(file, head, length)
    elif head.startswith(_OGG):
        stated = _ogg_length(file, length)
    elif head.startswith(b"GIF8"):
        stated = _gif_length(file, length)
    elif head.startswith(_Y4M):
        stated = _y4m_length(file, next(packet_sizes(b""), 0))
    elif head.startswith(_NUT):
        if _nut_is_cut(file, length, packet_sizes):
            raise ValueError(f"it is cut off at offset {length}, within a packet")
    else:
        stated = _transport_length(file, head, length)
    if stated > length:
        raise ValueError(f"it is cut off at offset {length}, and should have {stated} bytes")
