"""A PNG's texts and profiles, which may be compressed, and the orientation that they state."""

import zlib
from contextlib import suppress

from torchdali._image.decode import orientation

# The name and the body of a chunk.
Text = tuple[bytes, bytes | memoryview]

CHUNKS = b"eXIf", b"tEXt", b"zTXt", b"iTXt", b"iCCP"
PILLOWS_LIMIT, _LIMIT = 1 << 20, 1 << 23
_EXIF_AS_TEXT, _XMP = b"Raw profile type exif", b"XML:com.adobe.xmp"
# Pillow keeps texts in one dictionary with these facts about the pixels.
_PILLOWS_OWN_KEYS = b"bbox", b"interlace", b"transparency"


def _key(kind: bytes, body: bytes | memoryview) -> bytes:
    if kind in (b"eXIf", b"iCCP"):
        return b"exif" if kind == b"eXIf" else b""
    return bytes(body[:80]).partition(b"\0")[0]


def _value(kind: bytes, body: bytes | memoryview, limit: int) -> bytes | None:
    """``None`` if it would expand beyond the limit."""
    text = bytes(body) if kind == b"eXIf" else bytes(body).partition(b"\0")[2]
    if kind in (b"zTXt", b"iCCP"):
        text = text[1:]
    elif kind == b"iTXt":
        is_compressed, text = any(text[:1]), text[2:].split(b"\0", 2)[-1]
        if not is_compressed:
            return text
    else:
        return text
    try:
        text = zlib.decompressobj().decompress(text, limit + 1)
    except zlib.error:
        return b""
    return text if len(text) <= limit else None


def suit_pillow(texts: list[Text]) -> bool:
    """Whether Pillow is sure to take them, and to read the same pixels as without them."""
    room = PILLOWS_LIMIT
    for text in texts:
        if _key(*text) in _PILLOWS_OWN_KEYS or (value := _value(*text, room)) is None:
            return False
        if (room := room - len(value)) <= 0:
            return False
    return True


def stated_orientation(texts: list[Text]) -> int:
    by_key = {_key(*text): text for text in texts}

    def value(key: bytes) -> bytes:
        found = _value(*by_key[key], _LIMIT) if key in by_key else b""
        if found is None:
            raise ValueError(f"its {key.decode()!r} text is above the limit of 8 MiB")
        return found

    exif = value(b"exif")
    if not exif and (text := value(_EXIF_AS_TEXT)):
        with suppress(ValueError):  # Hexadecimal digits follow a name and a length.
            exif = bytes.fromhex(text.split(b"\n", 3)[-1].replace(b"\n", b"").decode())
    return orientation.from_metadata(exif, value(_XMP))
