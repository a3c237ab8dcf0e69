"""Reads one audio file, or a part of it, through libsndfile."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from torchdali._ops.audio.decode.sound_length import Verdict, judge
from torchdali._ops.audio.decode.waveforms import FORMAT
from torchdali._ops.media_faults import too_large
from torchdali._runtime.extras import import_extra
from torchdali._runtime.limits import Limits

# A compressed file is decoded in steps of this many values, so memory follows what it really has.
_STEP = 1 << 22
# What libsndfile gives as the length of a FLAC file that states none.
_UNKNOWN_LENGTH = 2**63 - 1
_SHORT_CODINGS = "PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"
_FLOAT_CODINGS = "FLOAT", "DOUBLE", "VORBIS", "OPUS", "MPEG"
# libsndfile makes up what an SDS file lacks, and needs the verdict to read any part of a VOC file.
_READ_ONLY_IF_WHOLE = "SDS", "VOC"


class _Callbacks:
    """A file for libsndfile, as the verdict would have it.

    An exception would be printed and lost there, so it is kept.
    """

    def __init__(self, file: IO[bytes], size: int, verdict: Verdict) -> None:
        self._file: Any = file
        self._size, self._end, self._patch = size, size + verdict.padding, verdict.patch
        self._position = 0
        self.failure: Exception | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        position = offset + (0, self._position, self._end)[whence]
        if 0 <= position < 2**63:  # A damaged header may point anywhere.
            self._position = position

    def readinto(self, buffer: Any) -> int:
        start, count = self._position, 0
        if start < self._size:
            try:
                self._file.seek(start)
                count = self._file.readinto(buffer)
            except Exception as error:
                self.failure = error
                return 0
        if self._size <= start + count < self._end:
            zeros = min(len(buffer), self._end - start) - count
            buffer[count : count + zeros] = bytes(zeros)
            count += zeros
        offset, patch = self._patch
        if (low := max(offset, start)) < (high := min(offset + len(patch), start + count)):
            buffer[low - start : high - start] = patch[low - offset : high - offset]
        self._position += count
        return count


@contextmanager
def _opened(callbacks: _Callbacks) -> Iterator[Any]:
    try:
        with import_extra("soundfile", "audio").SoundFile(callbacks) as sound:
            yield sound
    finally:
        if callbacks.failure is not None:
            raise callbacks.failure


def cut_off(size: int) -> str:
    return f"it is cut off at offset {size}"


def read_sound(
    file: IO[bytes], limits: Limits, offset: float = 0, duration: float = -1
) -> np.ndarray:
    """A ``FORMAT`` record and then the PCM, as bytes. Times are in seconds; -1 means to the end.

    Of a file that is cut off, only a part that ends before the cut can be read.
    """
    if not (size := file.seek(0, io.SEEK_END)):
        raise ValueError("it is empty")
    if offset > 0 and duration >= 0:
        # Judging may read all of a long recording, and only matters for a part near its end.
        with suppress(ValueError, RuntimeError):
            return _read_part(file, size, Verdict(is_cut_off=True), limits, offset, duration)
    return _read_part(file, size, judge(file), limits, offset, duration)


def duration_of(file: IO[bytes], limits: Limits) -> float:
    """In seconds. Only a file that does not state it is decoded."""
    if (verdict := judge(file)).is_cut_off:
        raise ValueError(cut_off(file.seek(0, io.SEEK_END)))
    with _opened(_Callbacks(file, file.seek(0, io.SEEK_END), verdict)) as sound:
        if (length := verdict.frames or sound.frames) == _UNKNOWN_LENGTH:
            length = sum(map(len, _decode(sound, length, limits)[1:]))
        return length / sound.samplerate


def _read_part(
    file: IO[bytes], size: int, verdict: Verdict, limits: Limits, offset: float, duration: float
) -> np.ndarray:
    if verdict.is_cut_off and duration < 0:
        raise ValueError(cut_off(size))
    with _opened(_Callbacks(file, size, verdict)) as sound:
        rate, length = sound.samplerate, verdict.frames or sound.frames
        is_before_end = (offset + duration) * rate < length
        if verdict.is_cut_off and (not is_before_end or sound.format in _READ_ONLY_IF_WHOLE):
            raise ValueError(cut_off(size))
        if offset * rate >= length + 1:
            raise ValueError(f"the offset is {offset} s, but it is only {length / rate:g} s long")
        first = int(offset * rate)
        count = length - first if duration < 0 else int(min(duration * rate, length - first))
        if first and count:
            _skip(sound, first)
        parts = _decode(sound, count, limits)
        done = sum(map(len, parts[1:]))
        if done < count and (length != _UNKNOWN_LENGTH or verdict.is_cut_off):
            raise ValueError(f"it is cut off after {first + done} of its {length} frames")
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])


def _skip(sound: Any, count: int) -> None:
    if sound.seekable() and not sound.subtype.startswith("DWVW"):
        sound.seek(count)
        return
    # Codings such as GSM can only be decoded from their start.
    sound.seekable = lambda: False
    step = _STEP // sound.channels
    while count and (done := len(sound.read(min(count, step), "int16"))):
        count -= done


def _decode(sound: Any, count: int, limits: Limits) -> list[np.ndarray]:
    """The ``FORMAT`` record, and then up to ``count`` frames in pieces."""
    channels, is_float = sound.channels, sound.subtype.startswith(_FLOAT_CODINGS)
    dtype = np.dtype("f4" if is_float else "i2" if sound.subtype in _SHORT_CODINGS else "i4")

    def require_room(frames: int, verb: str) -> None:
        if (nbytes := frames * channels * dtype.itemsize) > limits.max_sample_bytes:
            claim = f"the {frames} frames of {channels} channel(s) that it {verb}"
            raise ValueError(too_large(claim, nbytes, limits))

    if sound.frames != _UNKNOWN_LENGTH:
        require_room(count, "claims")
    # Otherwise soundfile seeks after each read, which fails at the end of an unknown length.
    sound.seekable = lambda: False
    parts, done = [np.array([(dtype.itemsize, is_float, channels, sound.samplerate)], FORMAT)], 0
    step = _STEP // channels
    while done < count and len(part := sound.read(min(count - done, step), dtype.name)):
        parts.append(part)
        done += len(part)
        require_room(done, "starts with")
    return parts
