"""What jpeg_header.c and jpeg_scans.c do, written again in Python."""

import struct
from dataclasses import dataclass, field

import numpy as np

from torchdali._image.decode import orientation
from torchdali._image.decode.jpeg.ending import Band
from torchdali._image.decode.jpeg.header import CUDA, HEADER, HOST, PROGRESSIVE

_SOF0, _SOF2, _DHT, _SOS, _DQT, _DRI = 0xC0, 0xC2, 0xC4, 0xDA, 0xDB, 0xDD
_APP0, _APP1, _APP14, _APP15, _COM = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_MAX_SIDE = 65500
_MAX_CUDA_BYTES = (1 << 28) - 4096


def parse_headers(files):
    headers = np.zeros(len(files), HEADER)
    for index, file in enumerate(files):
        for name, value in _parse(file).items():
            headers[name][index] = value
    return headers


def holds_all_blocks(data, tables, nonzero, band):
    return _walk(data + bytes(3), 8 * len(data), tables, nonzero, band)


@dataclass
class _Segments:
    data: bytes
    frame_at: int = 0
    progressive: bool = False
    quant: dict[int, tuple[int, int]] = field(default_factory=dict)
    huffman_at: dict[int, int] = field(default_factory=dict)
    restart_interval: int = 0
    exif: bytes = b""
    xmp: bytes = b""
    adobe_transform: int | None = None
    jfif: bool = False

    def table(self, at: int) -> bytes:
        return self.data[at : at + 16 + sum(self.data[at : at + 16])]

    def note(self, marker: int, at: int, end: int) -> bool:
        """Take in one segment. Returns whether it is known and well-formed."""
        data, body = self.data, self.data[at:end]
        if _SOF0 <= marker <= _SOF2:
            if self.frame_at or len(body) < 6 or len(body) != 6 + 3 * body[5]:
                return False
            self.frame_at, self.progressive = at, marker == _SOF2
        elif marker == _DQT:
            while at < end:
                wide, number = divmod(data[at], 16)
                if wide > 1 or number > 3:
                    return False
                self.quant[number] = at + 1, wide
                at += 1 + (64 << wide)
            return at == end
        elif marker == _DHT:
            while at + 17 <= end:
                symbols = sum(data[at + 1 : at + 17])
                if data[at] & ~0x13 or symbols > 256:
                    return False
                self.huffman_at[data[at]] = at + 1
                at += 17 + symbols
            return at == end
        elif marker == _DRI:
            self.restart_interval = int.from_bytes(body, "big")
            return len(body) == 2
        elif marker == _APP0 and len(body) >= 14 and body.startswith(b"JFIF\0"):
            self.jfif = True
        elif marker == _APP1 and body.startswith(b"Exif\0\0"):
            self.exif = self.exif or body
        elif marker == _APP1 and body.startswith(XMP_PREFIX):
            self.xmp = body
        elif marker == _APP14 and len(body) >= 12 and body.startswith(b"Adobe"):
            self.adobe_transform = body[11]
        else:
            return _APP0 <= marker <= _APP15 or marker == _COM
        return True


def _parse(data: bytes) -> dict[str, object]:
    segments = _Segments(data)
    limit, at = min(len(data), _MAX_CUDA_BYTES), 2
    if not data.startswith(b"\xff\xd8"):
        return {}
    while True:
        while data.startswith(b"\xff\xff", at):
            at += 1
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if not at + 4 <= end <= limit or data[at] != 0xFF:
            return {}
        if data[at + 1] == _SOS:
            break
        if not segments.note(data[at + 1], at + 4, end):
            return {}
        at = end
    if not segments.frame_at:
        return {}
    depth, height, width, components = struct.unpack_from(">BHHB", data, segments.frame_at)
    fits = 0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE
    if depth != 8 or components not in (1, 3) or not fits:
        return {}
    return {
        "kind": HOST,
        "size": (height, width),
        "components": components,
        "orientation": orientation.from_metadata(segments.exif, segments.xmp),
        "height_at": segments.frame_at + 1,
        **_describe_scan(segments, data[at + 4 : end], end),
    }


def _is_valid_table(table: bytes, is_dc: bool) -> bool:
    codes = 0
    for length, count in enumerate(table[:16], 1):
        codes = 2 * codes + count
        if codes >= 1 << length:
            return False
    return not is_dc or max(table[16:], default=0) <= 15


def _describe_sampling(segments: _Segments, frame: bytes) -> list[tuple[int, int]] | None:
    """The (rows, columns) of blocks in an MCU, for luma and chroma."""
    blocks = [(factors & 15, factors >> 4) for factors in frame[1::3]]
    if not all(1 <= factor <= 4 for pair in blocks for factor in pair):
        return None
    if len(blocks) == 1:
        return [(1, 1), (1, 1)]
    names, transform = frame[::3], segments.adobe_transform
    is_rgb = not segments.jfif and (names == b"RGB" if transform is None else transform == 0)
    luma, chroma, other_chroma = blocks
    if is_rgb or len(set(names)) < 3 or chroma != other_chroma:
        return None
    halved_at_most = all(full in (part, 2 * part) for full, part in zip(luma, chroma, strict=True))
    fits_an_mcu = sum(rows * columns for rows, columns in blocks) <= 10
    return [luma, chroma] if halved_at_most and fits_an_mcu else None


def _describe_tables(segments: _Segments, scan: bytes, frame: bytes) -> dict[str, object] | None:
    count = len(frame) // 3
    if len(scan) != 4 + 2 * count or scan[0] != count or not scan.endswith(b"\0\x3f\0"):
        return None
    pair, dc_ats, ac_ats = np.zeros((3, 3), np.int32)
    pairs: list[tuple[bytes, bytes]] = []
    for i in range(count):
        dc, ac = divmod(scan[2 + 2 * i], 16)
        dc_at, ac_at = segments.huffman_at.get(dc), segments.huffman_at.get(16 + ac)
        if scan[1 + 2 * i] != frame[3 * i] or not dc_at or not ac_at:
            return None
        tables = segments.table(dc_at), segments.table(ac_at)
        if not _is_valid_table(tables[0], True) or not _is_valid_table(tables[1], False):
            return None
        if tables not in pairs:
            dc_ats[len(pairs)], ac_ats[len(pairs)] = dc_at, ac_at
            pairs.append(tables)
        pair[i] = pairs.index(tables)
    return {"kind": CUDA, "pair": pair, "dc_at": dc_ats, "ac_at": ac_ats}


def _describe_scan(segments: _Segments, scan: bytes, scan_at: int) -> dict[str, object]:
    data = segments.data
    height, width, count = struct.unpack_from(">HHB", data, segments.frame_at + 1)
    frame = data[segments.frame_at + 6 :][: 3 * count]
    sampling = _describe_sampling(segments, frame)
    if len(data) > _MAX_CUDA_BYTES or sampling is None or set(frame[2::3]) - set(segments.quant):
        return {}
    tables = (
        {"kind": PROGRESSIVE} if segments.progressive else _describe_tables(segments, scan, frame)
    )
    luma, chroma = sampling
    mcus = ((height - 1) // (8 * luma[0]) + 1) * ((width - 1) // (8 * luma[1]) + 1)
    restarts = (mcus - 1) // segments.restart_interval if segments.restart_interval else 0
    if tables is None or mcus * count * 2 + restarts * 16 > (len(data) - scan_at) * 8:
        return {}
    quant = np.zeros((3, 2), np.int32)
    quant[:count] = [segments.quant[number] for number in frame[2::3]]
    return tables | {
        "luma_blocks": luma,
        "chroma_blocks": chroma,
        "restart_interval": segments.restart_interval,
        "scan_at": scan_at,
        "quant_at": quant[:, 0],
        "quant_is_wide": quant[:, 1],
    }


def _walk(data: bytes, end: int, tables: np.ndarray, nonzero: np.ndarray, band: Band) -> bool:
    (first, last, refines), at, finished = band, 0, 0
    pairs = [(dc.data, ac.data) for dc, ac in tables]

    def peek() -> int:
        return int.from_bytes(data[at >> 3 : (at >> 3) + 3], "big") >> 8 - (at & 7) & 0xFFFF

    def take_symbol(table: memoryview) -> int:
        nonlocal at
        entry = table[peek()]
        at = at + (entry >> 8) if entry else end + 1
        return entry & 255

    for block in range(len(nonzero)):
        (dc, ac), mask, k = pairs[block % len(pairs)], int(nonzero[block]), first or 1
        if not first:
            length = 1 if refines else take_symbol(dc)
            at += length
        while k <= last and not finished:
            run, length = divmod(take_symbol(ac), 16)
            if not length and run < 15:
                run = run if first else 0
                finished = (1 << run) + (peek() >> 16 - run)
                at += run
                break
            at += length
            # Each coefficient on the way that is already set takes one bit, and does not count.
            while refines and k <= last and (run or mask >> k & 1):
                at, run = (at + 1, run) if mask >> k & 1 else (at, run - 1)
                k += 1
            k += run
            mask |= (length > 0 and k <= last) << k
            k += 1
        if finished:
            at += refines * (mask % (2 << last) >> k).bit_count()
            finished -= 1
        if first:
            nonzero[block] = mask
        if at > end:
            return False
    return True
