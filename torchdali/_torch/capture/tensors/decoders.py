"""The decoders of ``torchvision.io``."""

import io
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.io import ImageReadMode
from torchvision.io import image as library

from torchdali._torch.capture.cached import key_of
from torchdali._torch.capture.fetch import Fetch, current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.pillow.core import MOST_SENT_PIXELS, is_size
from torchdali._torch.capture.pillow.jpeg import vouched
from torchdali._torch.capture.record import Record, Source
from torchdali._torch.capture.steps import pillow
from torchdali._torch.capture.tensors.expression import Images
from torchdali._torch.capture.tensors.layout import Layout, in_order_of, interleaved, shrunk
from torchdali._torch.capture.tensors.tensor import deferred, of_record

_APP1, _START_OF_SCAN = 0xE1, 0xDA
_FRAMES = 0xC0, 0xC1, 0xC2
# Versions of libjpeg upsample 4:4:0 in different ways.
_USUAL_SAMPLINGS = {
    luma + chroma for luma in (b"\x11", b"\x21", b"\x22") for chroma in (b"", b"\x11\x11")
}
# Pillow's transpositions: whether each swaps the axes, and which it then reverses.
_TRANSPOSITIONS = {
    0: (False, [2]),
    1: (False, [1]),
    2: (True, [1]),
    3: (False, [1, 2]),
    4: (True, [2]),
    5: (True, []),
    6: (True, [1, 2]),
}
_decode_image, _decode_jpeg = original_of(library.decode_image), original_of(library.decode_jpeg)


def _decode(
    data: bytes | Callable[[], bytes], mode: ImageReadMode, turns: bool = False
) -> torch.Tensor:
    file = torch.frombuffer(bytearray(data() if callable(data) else data), dtype=torch.uint8)
    return torch.ops.image.decode_jpeg(file, mode.value, turns)


@cache
def _noise(height: int, width: int, subsampling: int) -> bytes:
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", subsampling=subsampling)
    return file.getvalue()


@cache
def _decodes_as_pillow() -> bool:
    """torchvision brings its own libjpeg, which in some builds upsamples in another way."""
    for data in (_noise(19, 21, subsampling) for subsampling in range(3)):
        own = Image.frombytes("RGB", (21, 19), data, "jpeg", "RGB", "").tobytes()
        if own != _decode(data, ImageReadMode.RGB).permute(1, 2, 0).numpy().tobytes():
            return False
    return True


def _transposed(method: int, image: torch.Tensor) -> torch.Tensor:
    swaps, axes = _TRANSPOSITIONS[method]
    return (image.transpose(1, 2) if swaps else image).flip(axes)


def _exif_segments(data: bytes) -> bytes | None:
    """``None`` unless the header is plain, and its subsampling one that has been tried."""
    at, found = 2, b""
    while data[at] == 0xFF and (marker := data[at + 1]) != 0xFF:
        if marker == _START_OF_SCAN:
            return found
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if marker in _FRAMES and data[at + 11 : end : 3] not in _USUAL_SAMPLINGS:
            return None
        at, found = end, found + data[at:end] * (marker == _APP1)
    return None


def _upright(record: Record, channels: int, segments: bytes) -> Any:
    """torchvision has its own reader of EXIF, so it is shown a tiny image with the same data."""
    small = _noise(2, 3, 0)
    mode = ImageReadMode.RGB if channels == 3 else ImageReadMode.GRAY
    stored, seen = _decode(small, mode), _decode(small[:2] + segments + small[2:], mode, True)
    for method, (swaps, _) in _TRANSPOSITIONS.items() if not seen.equal(stored) else ():
        if _transposed(method, stored).equal(seen):
            size = record.size[::-1] if swaps else record.size
            steps = pillow.transpose(method) or ()
            record = record.then(partial(_transposed, method), *steps, size=size)
    layout = in_order_of(shrunk(Layout.of(seen)), (channels, *record.size))
    return deferred(Images((record,), channels, torch.uint8), layout, torch.uint8)


def _deferred_file(fetch: Fetch, file: Any, name: str, mode: Any, turns: Any) -> Any:
    """``None`` unless it is a JPEG whose pixels the engine is sure to give."""
    is_bytes = type(file) is torch.Tensor and file.dtype == torch.uint8 and file.ndim == 1
    if not (is_bytes and file.is_cpu and file.is_contiguous() and type(turns) is bool):
        return None
    if (found := vouched(data := file.numpy().tobytes())) is None:
        return None
    return _deferred_jpeg(fetch, Source(data, found[:2], name), found[2], data, data, mode, turns)


def _header_of(file: Any) -> tuple[bytes, tuple[int, int, int]]:
    """The segments of a usual JPEG up to its first scan, and its size and components."""
    header, found = file.read(2), (0, 0, 0)
    while header.startswith(b"\xff\xd8") and len(start := file.read(4)) == 4 and start[0] == 0xFF:
        header += start + (body := file.read(max(int.from_bytes(start[2:], "big") - 2, 0)))
        if start[1] == _START_OF_SCAN:
            break
        if start[1] in _FRAMES and len(body) > 5:
            found = struct.unpack_from(">xHHB", body)
    return header, found


def _cached_file(fetch: Fetch, name: str, mode: Any, turns: Any) -> Any:
    """The same for a path, by way of the loader's cache."""
    if fetch.catalogue is None or type(turns) is not bool or not os.path.isfile(name):
        return None
    with suppress(OSError), open(name, "rb") as file:
        header, found = _header_of(file)
        if not found[2] or not (key := key_of(file, found)):
            return None
        data: Any = partial(fetch.catalogue.read, key, name, found)
        source = Source(b"", found[:2], name, key=key)
        if key not in fetch.catalogue:
            source.data = data = file.read()
            if vouched(data) != found:
                return None
        return _deferred_jpeg(fetch, source, found[2], data, header, mode, turns)
    return None


def _deferred_jpeg(
    fetch: Fetch, source: Any, components: int, data: Any, header: bytes, mode: Any, turns: bool
) -> Any:
    size = source.size
    mode = ImageReadMode.__members__.get(mode.upper()) if isinstance(mode, str) else mode
    # In gray, a file with colours gives its luma, which is not what Pillow computes.
    keeps = mode is ImageReadMode.UNCHANGED or (mode is ImageReadMode.GRAY and components == 1)
    channels = components if keeps else 3 if mode is ImageReadMode.RGB else 0
    segments = _exif_segments(header)
    if channels not in (1, 3) or segments is None or not (is_size(size) and _decodes_as_pillow()):
        return None
    if not fetch.has_room(len(source.data)):
        return None
    getattr(library, "_warn_deprecated", lambda: None)()
    fetch.has_deferred = True
    record = Record.of(source, partial(_decode, data, mode))
    if segments and turns:
        return _upright(record, channels, segments)
    return of_record(record, channels, torch.uint8, interleaved)


def _deferred_pixels(fetch: Fetch, image: Any, name: str) -> Any:
    """What is done to an image that torchvision has decoded can still be left to the engine."""
    if image.ndim != 3 or image.dtype != torch.uint8 or len(image) not in (1, 3):
        return image
    channels, height, width = image.shape
    if not 0 < height * width <= MOST_SENT_PIXELS:
        return image

    def pixels() -> bytes:
        return image.permute(1, 2, 0).numpy().tobytes()

    record = Record.of(Source(pixels, (height, width), name, is_counted=False), image.clone)
    fetch.has_deferred = True
    layout = Layout(image.shape, image.stride())
    return deferred(Images((record,), channels, torch.uint8), layout, torch.uint8)


@intercepts(library.decode_image)
def _image(input: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    if (fetch := current.fetch) is None:
        return NotImplemented
    name = "" if isinstance(input, torch.Tensor) else str(input)
    if name and (image := _cached_file(fetch, name, mode, apply_exif_orientation)) is not None:
        return image
    file = input if isinstance(input, torch.Tensor) else library.read_file(name)
    image = _deferred_file(fetch, file, name, mode, apply_exif_orientation)
    if image is None:
        return _deferred_pixels(fetch, _decode_image(file, mode, apply_exif_orientation), name)
    return image


@intercepts(library.read_image)
def _read(path: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    """It would work without a hook, but the image would not know its file's name."""
    return _image(str(path), mode, apply_exif_orientation)


@intercepts(library.decode_jpeg)
def _jpeg(input: Any, mode: Any, device: Any, apply_exif_orientation: Any) -> Any:
    if (fetch := current.fetch) is None or str(device) != "cpu":
        return NotImplemented
    if type(input) is list and input and all(type(file) is torch.Tensor for file in input):
        return [_jpeg(file, mode, device, apply_exif_orientation) for file in input]
    if type(input) is not torch.Tensor:
        return NotImplemented
    image = _deferred_file(fetch, input, "", mode, apply_exif_orientation)
    if image is None:
        return _deferred_pixels(
            fetch, _decode_jpeg(input, mode, device, apply_exif_orientation), ""
        )
    return image
