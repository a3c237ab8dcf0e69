"""Compares a sound file with the length that it states, which libsndfile does not.

It gives what there is of a file that is cut off, and too little of some that state no length.
"""

import io
import re
import struct
from typing import IO, Any, NamedTuple

from torchdali._ops.audio.decode import mp3, rare_formats

_MOST_CHUNKS = 1024
_OGG_PAGE = struct.Struct("<5sB20xB")
_FIRST_PAGE, _LAST_PAGE = 2, 4
_HOLDS_MP3 = re.compile(rb"^RIFF.*fmt .{4}\x55\0", re.DOTALL)

_VOC_SOUND, _VOC_MORE, _VOC_NEW_SOUND = 1, 2, 9
_REPEATED_HEADER = "its header is repeated within it, as it was written to a pipe"


class Verdict(NamedTuple):
    """What is amiss with a file, and how libsndfile can read all of it even so.

    Attributes:
        patch: an offset, and the bytes that it should see there.
        padding: how many zeros it should see after the end. If negative, the end comes earlier.
        frames: how many there are, if it would only guess.
    """

    is_cut_off: bool = False
    patch: tuple[int, bytes] = (0, b"")
    padding: int = 0
    frames: int | None = None


class _Chunks(NamedTuple):
    """A format that is a list of chunks, each with a name and a size.

    Attributes:
        first: the offset of the first chunk.
        counted: how much of a chunk's header its size includes.
        preamble: the bytes in the chunk of samples that come before them.
    """

    first: int
    size: struct.Struct
    alignment: int = 2
    samples: bytes = b"data"
    name_bytes: int = 4
    counted: int = 0
    preamble: int = 0


_LITTLE_32, _BIG_32, _LITTLE_64, _BIG_64 = map(struct.Struct, ("<I", ">I", "<Q", ">Q"))
_FORMATS = {
    b"RIFF": _Chunks(12, _LITTLE_32),
    b"RF64": _Chunks(12, _LITTLE_32),
    b"RIFX": _Chunks(12, _BIG_32),
    b"FORM": _Chunks(12, _BIG_32, samples=b"SSND", preamble=8),
    b"caff": _Chunks(8, _BIG_64, alignment=1, preamble=4),
    b"riff": _Chunks(40, _LITTLE_64, alignment=8, name_bytes=16, counted=24),
}


def is_placeholder(size: Any) -> Any:
    """Whether a 32-bit size, or each of an array, is one that programs write to pipes.

    They cannot go back to fill it in, so they claim about 2 or 4 GiB.
    """
    return (size >= 0x7EFF0000) & (size <= 0x8000FFFF) | (size >= 0xFFF00000)


def _read(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _is_chunk(file: IO[bytes], offset: int, end: int, chunks: _Chunks) -> bool:
    header = _read(file, offset, width := chunks.name_bytes + chunks.size.size)
    if len(header) < width or not re.match(rb"[ -~]{4}", header):
        return False
    return offset + width + chunks.size.unpack_from(header, chunks.name_bytes)[0] <= end


def _find_samples(file: IO[bytes], start: int, end: int, chunks: _Chunks) -> tuple[int, int] | None:
    """The offset and the stated size of what the chunk of samples holds."""
    width = chunks.name_bytes + chunks.size.size
    for _ in range(_MOST_CHUNKS):
        if start >= end:
            break
        header = _read(file, start, width).ljust(width, b"\0")
        size = max(chunks.size.unpack_from(header, chunks.name_bytes)[0] - chunks.counted, 0)
        if header.startswith(chunks.samples):
            return start + width, size
        start += width + size + -size % chunks.alignment
    return None


def _judge_chunks(file: IO[bytes], origin: int, end: int, head: bytes) -> Verdict:
    chunks = _FORMATS[magic := head[:4]]
    number, head = chunks.size, head.ljust(64, b"\0")
    if (found := _find_samples(file, origin + chunks.first, end, chunks)) is None:
        # libsndfile may find them even so, and the whole file has a size too.
        (size,) = number.unpack_from(head, 4)
        return Verdict(number.size == 4 and origin + 8 + size > end and not is_placeholder(size))
    body, size = found
    field = body - number.size
    if head[12:16] == b"ds64":  # There RF64 has its sizes.
        number, field = _LITTLE_64, origin + 28
        (size,) = number.unpack_from(head, 28)
    is_empty = size <= chunks.preamble
    if is_empty and _read(file, body + chunks.preamble, 4) == magic:
        raise ValueError(_REPEATED_HEADER)
    is_doubtful = is_empty or (is_placeholder(size) if number.size == 4 else size >= 1 << 62)
    is_stated = not is_doubtful or _is_chunk(file, min(body + size, end), end, chunks)
    if _HOLDS_MP3.search(head) and not (is_stated and body + size > end):
        return _judge_mp3(file, body, body + size if is_stated else end)
    if is_stated:
        return Verdict(body + size > end)
    if body + chunks.preamble > end:
        return Verdict(is_cut_off=True)
    present = min(end - body + chunks.counted, 256**number.size - 1)
    return Verdict(patch=(field, number.pack(present)))


def _judge_ogg(file: IO[bytes], start: int, end: int) -> Verdict:
    flags = _FIRST_PAGE
    while (header := _read(file, start, _OGG_PAGE.size)).startswith(b"OggS"):
        if len(header) < _OGG_PAGE.size:
            return Verdict(is_cut_off=True)
        before, (_, flags, segments) = flags, _OGG_PAGE.unpack(header)
        if flags & ~before & _FIRST_PAGE:
            raise ValueError(f"it is several files joined, and the second starts at offset {start}")
        start += len(header) + segments + sum(file.read(segments))
    return Verdict(start > end or not flags & _LAST_PAGE)


def _judge_au(head: bytes, length: int) -> Verdict:
    number = _BIG_32 if head.startswith(b".snd") else _LITTLE_32
    (start,), (size,) = number.iter_unpack(head[4:12].ljust(8, b"\0"))
    if not size or is_placeholder(size):
        return Verdict(start > length, (8, b"\xff" * 4))
    return Verdict(start + size > length)


def _judge_sphere(head: bytes, length: int) -> Verdict:
    def number(name: bytes) -> int:
        return int(found[1]) if (found := re.search(name + rb"\s+(\d{1,20})\n", head)) else 0

    size = number(b"sample_count -i") * number(b"channel_count -i")
    return Verdict(number(b"NIST_1A") + size * number(rb"sample_n_bytes -\w+") > length)


def _judge_voc(file: IO[bytes], end: int) -> Verdict:
    """FFmpeg writes many blocks, whose headers libsndfile would play, so it is shown one."""

    def block(start: int) -> tuple[int, int]:
        header = _read(file, start, 4).ljust(4, b"\0")
        return header[0], int.from_bytes(header[1:], "little")

    first = 26
    for _ in range(_MOST_CHUNKS):
        kind, size = block(first)
        if kind in (0, _VOC_SOUND, _VOC_NEW_SOUND):
            break
        first += 4 + size
    start = first + 4 + size
    # A size has only 24 bits. SoX states 8 bytes too few, and once stated half.
    if start > end or (end - start) % (1 << 24) in (0, 1, 9) or 2 * size == end - 39:
        return Verdict(start > end)
    parts = [_read(file, first + 4, size)]
    while (following := block(start))[0] == _VOC_MORE:
        parts.append(file.read(following[1]))
        start += 4 + following[1]
    if following[0]:
        raise ValueError(f"it has a block of type {following[0]} in its sound, at offset {start}")
    body = b"".join(parts)
    joined = (len(body) % (1 << 24)).to_bytes(3, "little") + body + b"\0"
    return Verdict(start > end, (first + 1, joined), first + 1 + len(joined) - end)


def _judge_mp3(file: IO[bytes], start: int, end: int) -> Verdict:
    tag = mp3.find_tag(_read(file, start, mp3.TAG_REACH))
    if tag is not None and end - start <= tag.nbytes + mp3.ID3V1_BYTES:
        return Verdict()  # The decoder knows the length, and fails if it does not get there.
    stream = mp3.measure(_read(file, start, end - start))
    if not stream.packets or (tag is not None and stream.packets <= tag.packets + 1):
        return Verdict()
    # The decoder stops at the length in the tag, which only covers the first of joined files.
    # Without one, it stops at the file's size divided by that of the first packet.
    patch = (0, b"") if tag is None else (start + tag.offset, bytes(4))
    return Verdict(stream.is_cut_off, patch, stream.packets * mp3.LARGEST_PACKET, stream.frames)


def judge(file: IO[bytes]) -> Verdict:
    """FLAC is left to its decoder, which notices a cut."""
    end = file.seek(0, io.SEEK_END)
    start = 0
    while skipped := mp3.id3_size(head := _read(file, start, 1024)):
        start += skipped
    if (magic := head[:4]) in _FORMATS:
        return _judge_chunks(file, start, end, head)
    if magic == b"OggS":
        return _judge_ogg(file, start, end)
    if magic in (b".snd", b"dns.") and not start:
        return _judge_au(head, end)
    if magic == b"NIST":
        return _judge_sphere(head, end - start)
    if mp3.packet_of(magic):
        return _judge_mp3(file, start, end)
    if head.startswith(b"Creative Voice File") and not start:
        return _judge_voc(file, end)
    if (samples := rare_formats.find_samples(head, end - start)) is None:
        return Verdict()
    if not samples.size and _read(file, start + samples.start, 4) == magic:
        raise ValueError(_REPEATED_HEADER)
    return Verdict(samples.is_cut_off(end - start))
