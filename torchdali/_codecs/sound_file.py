"""Reads one audio file, or a part of it, through libsndfile."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from torchdali._codecs.media_faults import too_large
from torchdali._core.extras import import_extra
from torchdali._core.limits import Limits
from torchdali._kernels.audio.pcm import FORMAT

# A compressed file is decoded in steps of this many values, so memory follows what it really has.
_STEP = 1 << 22
# A program that writes WAV to a pipe cannot know the size, and claims about 2 or 4 GB.
UNKNOWN_SIZE = 0x7FF00000
# libsndfile gives what a WAV, AIFF or AU file has, and only its log tells that more was promised.
_PROMISE = re.compile(
    r"^ *(?:data|SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE
)
_OGG_PAGE, _OGG_HEADER_BYTES, _OGG_LARGEST_PAGE = b"OggS\0", 27, 65307
_SHORT_CODINGS = "PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"
_FLOAT_CODINGS = "FLOAT", "DOUBLE", "VORBIS", "OPUS", "MPEG"


class _Callbacks:
    """A file for libsndfile. An exception would be printed and lost there, so it is kept."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file: Any = file
        self.tell = file.tell
        self.failure: Exception | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        with suppress(OSError, ValueError, OverflowError):  # A damaged header may point anywhere.
            self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto(buffer)
        except Exception as error:
            self.failure = error
            return 0


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    callbacks = _Callbacks(file)
    try:
        with import_extra("soundfile", "audio").SoundFile(callbacks) as sound:
            yield sound
    finally:
        if callbacks.failure is not None:
            raise callbacks.failure


def read_sound(
    file: IO[bytes], name: str, limits: Limits, offset: float = 0, duration: float = -1
) -> np.ndarray:
    """A ``FORMAT`` record and then the PCM, as bytes. Times are in seconds; -1 means to the end."""
    if not (size := file.seek(0, io.SEEK_END)):
        raise ValueError("it is empty")
    file.seek(0)
    with _opened(file) as sound:
        rate, channels, length = sound.samplerate, sound.channels, sound.frames
        if offset * rate >= length + 1:
            raise ValueError(f"the offset is {offset} s, but it is only {length / rate:g} s long")
        first = int(offset * rate)
        count = length - first if duration < 0 else int(min(duration * rate, length - first))
        is_float = sound.subtype.startswith(_FLOAT_CODINGS)
        dtype = np.dtype("f4" if is_float else "i2" if sound.subtype in _SHORT_CODINGS else "i4")
        if (nbytes := count * channels * dtype.itemsize) > limits.max_sample_bytes:
            claim = f"the {count} frames of {channels} channel(s) that it claims"
            raise ValueError(too_large(claim, nbytes, limits))
        if first and count:
            sound.seek(first)
        parts, done = [np.array([(dtype.itemsize, is_float, channels, rate)], FORMAT)], 0
        while done < count:
            parts.append(sound.read(min(count - done, _STEP // channels), dtype.name))
            if not len(parts[-1]):
                raise ValueError(f"it is cut off after {first + done} of its {length} frames")
            done += len(parts[-1])
        if first + count == length and _is_cut_off(sound, file, size):
            if not count:
                raise ValueError(nothing_left(size))
            warn_cut_off(name, size)
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])


def _has_last_page(ogg: bytes) -> bool:
    """Whether it has all of a page that is marked as the last. libsndfile does not ask."""
    start = max(ogg.rfind(_OGG_PAGE + bytes([flags])) for flags in range(4, 8))
    table = start + _OGG_HEADER_BYTES
    if start < 0 or table > len(ogg):
        return False
    body = table + ogg[table - 1]
    return body + sum(ogg[table:body]) <= len(ogg)


def _is_cut_off(sound: Any, file: IO[bytes], size: int) -> bool:
    if sound.format == "OGG":
        file.seek(max(size - 2 * _OGG_LARGEST_PAGE, 0))
        return not _has_last_page(file.read())
    promises = _PROMISE.findall(sound.extra_info)
    return any(int(present) < int(claimed) < UNKNOWN_SIZE for claimed, present in promises)


def warn_cut_off(name: str, size: int) -> None:
    warnings.warn(f"{name} is cut off at offset {size}; decoding what there is", stacklevel=1)


def nothing_left(size: int) -> str:
    return f"it is cut off at offset {size}, before the first frame to read"
