"""Where the samples lie in libsndfile's rarer formats, going by the first KiB of a file.

libsndfile takes their length from the size of the file, and has no call for the stated one.
"""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

_Order = Literal["little", "big"]
_MAT5_MATRIX = 14


class Samples(NamedTuple):
    """All in bytes. The size is 0 if the file states none; it still has whole frames then."""

    start: int
    size: int = 0
    frame: int = 1

    def is_cut_off(self, length: int) -> bool:
        if self.start + self.size > length:
            return True
        return not self.size and (length - self.start) % max(self.frame, 1) > 0


def _number(head: bytes, offset: int, order: _Order = "little", width: int = 4) -> int:
    return int.from_bytes(head[offset : offset + width], order)


def _avr(head: bytes, length: int) -> Samples:
    size = _number(head, 26, "big") * (head[15] // 8)
    # The format does not say whether a stereo file counts frames or values.
    return Samples(128, size if 128 + size == length else size << (head[13] & 1))


def _ircam(head: bytes, length: int) -> Samples:
    order: _Order = "little" if head[8] else "big"
    return Samples(1024, frame=_number(head, 8, order) * (_number(head, 12, order) & 0xFFFF))


def _mat4(head: bytes, length: int) -> Samples:
    order: _Order = "big" if head[3] else "little"
    matrix = 20 + _number(head, 16, order) + 8  # The rate comes first.
    kind, rows, columns, _, name = (_number(head, matrix + 4 * i, order) for i in range(5))
    return Samples(matrix + 20 + name, rows * columns * {0: 8, 30: 2}.get(kind % 1000, 4))


def _mat5(head: bytes, length: int) -> Samples:
    order: _Order = "big" if head[126:128] == b"MI" else "little"
    has_rate = _number(head, 160, order) == _number(head, 164, order) == 1
    start, size = 128, 0
    # A matrix has a tag of its own, and one each for its flags, shape, name and values.
    for _ in range(10 if has_rate else 5):
        tag = start + size + -size % 8
        kind, start = _number(head, tag, order), tag + 8
        size = 0 if kind == _MAT5_MATRIX or kind >> 16 else _number(head, tag + 4, order)
    return Samples(start, size)


def _mpc2k(head: bytes, length: int) -> Samples:
    return Samples(42, _number(head, 30) * (4 if head[21] else 2))


def _paf(head: bytes, length: int) -> Samples:
    order: _Order = "big" if head.startswith(b" paf") else "little"
    width = {0: 2, 1: 32}.get(_number(head, 16, order), 1)  # Ten values of 24 bits share a block.
    return Samples(2048, frame=width * _number(head, 20, order))


def _pvf(head: bytes, length: int) -> Samples:
    if found := re.match(rb"PVF1\n(\d+) \d+ (\d+)\n", head):
        return Samples(found.end(), frame=int(found[1]) * int(found[2]) // 8)
    return Samples(length + (length < 32))


def _sds(head: bytes, length: int) -> Samples:
    """MIDI bytes have seven bits, and a packet of 127 has 120 for samples."""
    frames = head[10] | head[11] << 7 | head[12] << 14
    per_packet = 120 // max(-(-head[6] // 7), 1)
    return Samples(21, -(-frames // per_packet) * 127)


def _wve(head: bytes, length: int) -> Samples:
    return Samples(32, _number(head, 18, "big"))


def _xi(head: bytes, length: int) -> Samples:
    return Samples(298 + 40 * max(head[296], 1), _number(head, 298), 2 if head[312] & 16 else 1)


_FORMATS: dict[bytes, Callable[[bytes, int], Samples]] = {
    rb"2BIT": _avr,
    rb"\x64\xa3[\0-\7]\0|\0[\0-\7]\xa3\x64": _ircam,
    rb"\0{4}(\x01\0\0\0){2}|\0\0\x03\xe8(\0\0\0\x01){2}": _mat4,
    rb"MATLAB 5": _mat5,
    rb"\x01\x04": _mpc2k,
    rb" paf|fap ": _paf,
    rb"PVF1": _pvf,
    rb"\xf0\x7e[\0-\x7f]\x01": _sds,
    rb"ALawSoundFile": _wve,
    rb"Extended Instrument": _xi,
}


def find_samples(head: bytes, length: int) -> Samples | None:
    """``length`` is that of the file. Returns None for any other format."""
    for signature, find in _FORMATS.items():
        if re.match(signature, head):
            return find(head.ljust(1024, b"\0"), length)
    return None
