"""Walks a PNG's chunks, so that Pillow can inflate its pixels in one call without the GIL.

Pillow's own plugin finds late metadata only by decoding, drops half of 16-bit colour, and leaves
missing rows black.
"""

import struct
import zlib
from contextlib import suppress
from dataclasses import replace

import numpy as np

from torchdali._image.decode import orientation
from torchdali._image.decode.interface import Format
from torchdali._image.decode.levels import Colours, Description, Levels, Request
from torchdali._image.decode.pillow.format import AsPillow
from torchdali._image.decode.pillow.plugins import decode_rows, largest_icon
from torchdali._image.decode.png.header import (
    GRAY,
    GRAY_ALPHA,
    HEADER,
    PALETTE,
    RGB,
    RGBA,
    parse_headers,
)
from torchdali._image.decode.png.kernels import EarlyPngDecoder, PngDecoder
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import Limits

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK, _IHDR = struct.Struct(">I4s"), struct.Struct(">IIBBBBB")
_SAMPLES = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
# By colour type and depth: a mode and a raw mode that make Pillow keep the values as they are.
# Up to four bytes of a pixel come through. Of more, these are the upper ones.
_MODES = {
    **{(kind, bits): ("P", f"P;{bits}") for kind in (GRAY, PALETTE) for bits in (1, 2, 4)},
    (GRAY, 8): ("L", "L"),
    (PALETTE, 8): ("L", "L"),
    (GRAY_ALPHA, 8): ("LA", "LA"),
    (RGB, 8): ("RGBX", "RGB"),
    (RGBA, 8): ("RGBA", "RGBA"),
    (GRAY, 16): ("LA", "LA"),
    (GRAY_ALPHA, 16): ("RGBA", "RGBA"),
    (RGB, 16): ("RGB", "RGB;16B"),
    (RGBA, 16): ("RGBA", "RGBA;16B"),
}
# The first row and column of each pass of interlacing, and its steps.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
_ADAM7 += [(1, 0, 2, 1)]
_TO_GRAY = (9797, 19234, 3737), 0, 15
_EXIF_AS_TEXT, _XMP = b"Raw profile type exif", b"XML:com.adobe.xmp"
_MOST_TEXT_BYTES, _UNWRITTEN, _PIECE_BYTES = 1 << 23, 0xA5, 1 << 14


class _File:
    def __init__(self, file: np.ndarray) -> None:
        self._chunks: dict[bytes, memoryview] = {}
        self._texts: dict[bytes, tuple[bytes, memoryview]] = {}
        self._compressed: list[memoryview] = []
        self._checksums: list[int] = []
        self.has_end = self._walk(file.data)
        if len(self._chunks.get(b"IHDR", b"")) < _IHDR.size or not self._compressed:
            raise ValueError("the PNG file is truncated or damaged")
        header = _IHDR.unpack_from(self._chunks[b"IHDR"])
        self.width, self.height, self.bits, self.kind, _, filtering, self.interlaced = header
        has_size = 0 < self.height < 2**31 and 0 < self.width < 2**31
        if filtering or not has_size or (self.kind, self.bits) not in _MODES:
            raise ValueError("the PNG header is damaged")
        self.samples = _SAMPLES[self.kind]
        transparency = bytes(self._chunks.get(b"tRNS", b""))
        least = {PALETTE: 1, GRAY: 2, RGB: 6}.get(self.kind)
        self.transparency = transparency if least and len(transparency) >= least else b""

    def _walk(self, data: memoryview) -> bool:
        at = len(_SIGNATURE)
        while at + 8 <= len(data):
            length, kind = _CHUNK.unpack_from(data, at)
            body, at = data[at + 8 : at + 8 + length], at + 12 + length
            checksum = int.from_bytes(data[at - 4 : at])
            if kind == b"IDAT":
                self._compressed.append(body)
                self._checksums.append(checksum)
            elif kind in (b"IHDR", b"PLTE", b"tRNS") and not self._compressed:
                if zlib.crc32(body, zlib.crc32(kind)) != checksum:
                    raise ValueError(f"its {kind.decode()} chunk is truncated or damaged")
                self._chunks[kind] = body
            elif kind == b"eXIf":
                self._texts[b"exif"] = kind, body
            elif kind in (b"tEXt", b"zTXt", b"iTXt"):
                key = bytes(body[:80]).partition(b"\0")[0]
                if key in (b"exif", _EXIF_AS_TEXT, _XMP):
                    self._texts[key] = kind, body[len(key) + 1 :]
            elif kind == b"IEND" or not kind.isalpha():
                return kind == b"IEND"
        return False

    def _text(self, key: bytes) -> bytes:
        kind, body = self._texts.get(key, (b"", b""))
        text, is_compressed = bytes(body), kind == b"zTXt"
        if kind == b"iTXt":
            text, is_compressed = text[2:].split(b"\0", 2)[-1], any(text[:1])
        if not is_compressed:
            return text
        try:
            text = zlib.decompressobj().decompress(text[kind == b"zTXt" :], _MOST_TEXT_BYTES + 1)
        except zlib.error:
            return b""
        if len(text) > _MOST_TEXT_BYTES:
            raise ValueError(f"its {key.decode()!r} text is above the limit of 8 MiB")
        return text

    def orientation(self) -> int:
        if not self._texts:
            return 1
        exif = self._text(b"exif")
        if not exif and (text := self._text(_EXIF_AS_TEXT)):
            with suppress(ValueError):  # Hexadecimal digits follow a name and a length.
                exif = bytes.fromhex(text.split(b"\n", 3)[-1].replace(b"\n", b"").decode())
        return orientation.from_metadata(exif, self._text(_XMP))

    def palette(self) -> np.ndarray:
        if not (stored := self._chunks.get(b"PLTE")):
            raise ValueError("its palette is missing")
        colours = np.frombuffer(stored, np.uint8)[: min(len(stored) // 3, 256) * 3].reshape(-1, 3)
        alpha = np.frombuffer(self.transparency, np.uint8)[:256]
        palette = np.full((256, 4), [0, 0, 0, 255], np.uint8)
        palette[: len(colours), :3], palette[: len(alpha), 3] = colours, alpha
        return palette

    def decode(self, request: Request) -> np.ndarray:
        """The stored values in a window. For bytes, only the upper halves of 16-bit colours."""
        rows = range(self.height)[request.rows].stop
        # Only the end of the data tells of damage, so it takes a sound file to stop before it.
        if rows < self.height and (self.interlaced or not self._is_sound()):
            rows = self.height
        mode, raw_mode = _MODES[self.kind, self.bits]
        pixels = request.window(self._inflate(rows, mode, raw_mode))
        if self.bits < 16:
            return pixels
        needs_all = request.deep or self.kind == GRAY or self.transparency
        if self.samples < 3:
            upper, lower = pixels[..., ::2], pixels[..., 1::2]
        elif needs_all:  # Read as little-endian, the other halves are the upper ones.
            upper, lower = pixels, request.window(self._inflate(rows, mode, f"{mode};16L"))
        else:
            return pixels
        return upper.astype(np.uint16) << 8 | lower if needs_all else upper

    def _is_sound(self) -> bool:
        start = zlib.crc32(b"IDAT")
        return self.has_end and self._checksums == [zlib.crc32(c, start) for c in self._compressed]

    def _inflate(self, rows: int, mode: str, raw_mode: str) -> np.ndarray:
        data, pixels = b"".join(self._compressed), np.empty((rows, self.width, len(mode)), np.uint8)
        # If the data ends in good order but early, Pillow leaves the other rows as they are.
        pixels[-1] = _UNWRITTEN
        pixels = decode_rows(data, pixels, mode, "zip", raw_mode, self.interlaced)
        is_doubtful = self.interlaced or (pixels[-1] == _UNWRITTEN).all()
        if is_doubtful and not _inflates_to(data, self._filtered_bytes(rows)):
            raise ValueError("the compressed data is truncated")
        return pixels

    def _filtered_bytes(self, rows: int) -> int:
        total = 0
        for top, left, down, across in _ADAM7 if self.interlaced else [(0, 0, 1, 1)]:
            if bits := len(range(left, self.width, across)) * self.samples * self.bits:
                total += len(range(top, rows, down)) * (1 + (bits + 7) // 8)
        return total


def _inflates_to(data: bytes, size: int) -> bool:
    stream = zlib.decompressobj()
    for at in range(0, len(data), _PIECE_BYTES):
        if (size := size - len(stream.decompress(data[at : at + _PIECE_BYTES], size))) <= 0:
            return True
    return False


def _without_icon(file: np.ndarray) -> np.ndarray:
    """An ICO file may hold a PNG."""
    return file if (icon := largest_icon(file)) is None else icon


class Png(Format):
    extensions = ("png",)
    signature = rb"\x89PNG"
    decoders = EarlyPngDecoder, PngDecoder
    name, header = "PNG", HEADER
    in_pillow = AsPillow()

    parse_headers = staticmethod(parse_headers)

    def recognises(self, file: np.ndarray) -> bool:
        return _without_icon(file)[:8].tobytes() == _SIGNATURE

    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        png = _File(_without_icon(file))
        channels = (3 if png.kind == PALETTE else png.samples) + bool(png.transparency)
        return Description((png.height, png.width), channels, png.orientation(), png.bits == 16)

    def read(self, file: np.ndarray, request: Request) -> Levels:
        png = _File(_without_icon(file))
        pixels = png.decode(request)
        peak = 2 ** min(png.bits, 8 * pixels.itemsize) - 1
        levels = Levels(pixels, peak, Colours.usual(png.samples), _TO_GRAY)
        if png.kind == PALETTE:
            return replace(levels, peak=255, colours=Colours.RGB, palette=png.palette())
        if png.transparency and request.image_type == DALIImageType.ANY_DATA:
            return levels.with_colour_key(struct.unpack_from(f">{png.samples}H", png.transparency))
        return levels

    def equals_pillow(self, file: np.ndarray) -> bool:
        """A whole file of 8-bit colour does. How much text is too much is for Pillow to say."""
        if file[:8].tobytes() == _SIGNATURE and file[24:26].tobytes() in (b"\x08\x02", b"\x08\x06"):
            with suppress(ValueError):
                (png := _File(file)).orientation()
                return png.has_end
        return False
