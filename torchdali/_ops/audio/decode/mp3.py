"""Counts the packets of MPEG audio, which need not state its length anywhere."""

import functools
from typing import NamedTuple

ID3V1_BYTES, LARGEST_PACKET, TAG_REACH = 128, 2881, 64
# In kbit/s, by whether it is MPEG-1, and by layer.
_LOW_RATES = 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160
_BIT_RATES = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_RATES,
    (False, 3): _LOW_RATES,
}


class Packet(NamedTuple):
    nbytes: int
    frames: int


class Tag(NamedTuple):
    """The lengths that an encoder may put in the first packet. ``offset`` is that of its name."""

    offset: int
    packets: int
    nbytes: int


class Stream(NamedTuple):
    """Its whole packets, the frames of sound in them, and whether another has begun."""

    packets: int
    frames: int
    is_cut_off: bool


@functools.lru_cache(1024)
def packet_of(header: bytes) -> Packet | None:
    """The packet that starts with these three or more bytes, if one does."""
    bits = int.from_bytes(header[:3], "big")
    version, layer = bits >> 11 & 3, 4 - (bits >> 9 & 3)
    speed, pitch, padding = bits >> 4 & 15, bits >> 2 & 3, bits >> 1 & 1
    if bits >> 13 != 0x7FF or version == 1 or layer == 4 or speed in (0, 15) or pitch == 3:
        return None
    rate = (44100, 48000, 32000)[pitch] >> min(3 - version, 2)
    frames = 384 if layer == 1 else 1152 if layer == 2 or version == 3 else 576
    slot = 4 if layer == 1 else 1
    slots = frames * _BIT_RATES[version == 3, layer][speed - 1] * 125 // (rate * slot)
    return Packet((slots + padding) * slot, frames)


def id3_size(head: bytes) -> int:
    """Of the ID3v2 tag that starts with these bytes, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + footer + sum((byte & 127) << 7 * (3 - i) for i, byte in enumerate(head[6:10]))


def find_tag(head: bytes) -> Tag | None:
    """``nbytes`` is 0 if it is not stated. A tag that counts no packets was never filled in."""
    offset = max(head.find(name, 0, 42) for name in (b"Xing", b"Info"))
    flags, packets, nbytes = (
        int.from_bytes(head[offset + i : offset + i + 4], "big") for i in (4, 8, 12)
    )
    return Tag(offset, packets * (flags & 1), nbytes * (flags >> 1 & 1)) if offset > 0 else None


def _next_packet(data: bytes, start: int) -> int:
    """After tags or other bytes. A picture may seem to have a header, but not three in a row."""
    while (start := data.find(b"\xff", start)) >= 0:
        place = start
        for _ in range(3):
            if (packet := packet_of(data[place : place + 3])) is None:
                break
            place += packet.nbytes
        else:
            return start
        start += 1
    return len(data)


def measure(data: bytes) -> Stream:
    packets = frames = place = 0
    while place < len(data):
        if packet := packet_of(header := data[place : place + 3]):
            if (place := place + packet.nbytes) > len(data):
                return Stream(packets, frames, True)
            packets, frames = packets + 1, frames + packet.frames
        elif len(header) < 3:
            return Stream(packets, frames, header[0] == 0xFF)
        else:
            place = _next_packet(data, place + id3_size(data[place : place + 10]))
    return Stream(packets, frames, False)
