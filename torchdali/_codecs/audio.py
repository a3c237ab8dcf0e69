"""Gets PCM out of audio files: plain WAV where it lies, and all else through libsndfile."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import IO

import numpy as np
import torch

from torchdali._codecs.wav import WavHeaders
from torchdali._core.batch import Batch
from torchdali._core.dtypes import type_name
from torchdali._core.errors import SampleError
from torchdali._core.extras import import_extra
from torchdali._core.workspace import CPU, Workspace
from torchdali._kernels.audio.pcm import FORMAT, Pcm
from torchdali._kernels.files import gather

# Of one sound, over all its channels: 9 hours of 16 kHz mono, or 93 minutes of 48 kHz stereo.
MAX_VALUES = 1 << 29
# A compressed file is decoded in steps of this many values, so memory follows what it really has.
_STEP = 1 << 22
# A program that writes WAV to a pipe cannot know the size, and claims about 2 or 4 GB.
_UNKNOWN_SIZE = 0x7FF00000
_OGG_PAGE, _OGG_HEADER_BYTES = b"OggS\0", 27
_SHORT_CODINGS = "PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"
_FLOAT_CODINGS = "FLOAT", "DOUBLE", "VORBIS", "OPUS", "MPEG"


def read_sound(file: IO[bytes], offset: float = 0, duration: float = -1) -> np.ndarray:
    """A ``FORMAT`` record and then the PCM, as bytes. Times are in seconds; -1 means to the end."""
    with import_extra("soundfile", "audio").SoundFile(file) as sound:
        rate, channels, length = sound.samplerate, sound.channels, sound.frames
        if offset * rate >= length + 1:
            raise ValueError(f"the offset is {offset} s, but it is only {length / rate:g} s long")
        first = int(offset * rate)
        count = length - first if duration < 0 else int(min(duration * rate, length - first))
        if count * channels > MAX_VALUES:
            raise ValueError(
                f"it claims {count} frames of {channels} channel(s), and the limit is "
                f"{MAX_VALUES} values; it is too long, cut off or damaged"
            )
        if first and count:
            sound.seek(first)
        is_float = sound.subtype.startswith(_FLOAT_CODINGS)
        dtype = np.dtype("f4" if is_float else "i2" if sound.subtype in _SHORT_CODINGS else "i4")
        parts, done = [np.array([(dtype.itemsize, is_float, channels, rate)], FORMAT)], 0
        while done < count:
            parts.append(sound.read(min(count - done, _STEP // channels), dtype.name))
            if not len(parts[-1]):
                raise ValueError(f"it is cut off after {first + done} of its {length} frames")
            done += len(parts[-1])
    return np.concatenate([part.reshape(-1).view(np.uint8) for part in parts])


def read_each(
    read: Callable[[int], np.ndarray], indices: Sequence[int], workspace: Workspace
) -> list[np.ndarray]:
    """Call ``read`` on the worker threads, and report a failure as that sample's."""
    import_extra("soundfile", "audio")
    results = {}

    def read_one(index: int) -> None:
        try:
            results[index] = read(index)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            # libsndfile's whole message would describe our file object.
            cause = getattr(error, "error_string", error)
            raise SampleError(index, f"cannot decode the audio: {cause}") from error

    workspace.run(read_one, indices)
    workspace.count("audio.soundfile", len(indices))
    return [results[index] for index in indices]


def _has_last_page(ogg: bytes) -> bool:
    """Whether it has all of a page that is marked as the last. libsndfile does not ask."""
    start = max(ogg.rfind(_OGG_PAGE + bytes([flags])) for flags in range(4, 8))
    table = start + _OGG_HEADER_BYTES
    if start < 0 or table > len(ogg):
        return False
    body = table + ogg[table - 1]
    return body + sum(ogg[table:body]) <= len(ogg)


def _warn_cut_off(files: Batch, index: int) -> None:
    name, size = files.source(index) or f"sample {index}", files.shapes[index, 0]
    warnings.warn(f"{name} is cut off at offset {size}; decoding what there is", stacklevel=1)


def find_pcm(files: Batch, workspace: Workspace) -> Pcm:
    """Of a batch of whole files."""
    if files.dtype != torch.uint8 or files.ndim != 1:
        raise TypeError(
            "encoded audio is a 1-D array of uint8, but the input is "
            f"{files.ndim}-D {type_name(files.dtype)}"
        )
    files = files.to(CPU)
    wav = WavHeaders(files)
    data, offsets, sizes, formats = files.data, files.offsets + wav.starts, wav.sizes, wav.formats
    is_short = (wav.starts + wav.claimed > files.shapes[:, 0]) & (wav.claimed < _UNKNOWN_SIZE)
    for index in np.flatnonzero(wav.is_plain & is_short).tolist():
        _warn_cut_off(files, index)
    others = np.flatnonzero(~wav.is_plain).tolist()
    workspace.count("audio.wav", len(files) - len(others))
    if others:
        contents = files.samples()

        def read(index: int) -> np.ndarray:
            file = contents[index].numpy().tobytes()
            sound = read_sound(io.BytesIO(file))
            if file.startswith(_OGG_PAGE) and not _has_last_page(file):
                _warn_cut_off(files, index)
            return sound

        sounds = read_each(read, others, workspace)
        addresses = data.data_ptr() + offsets
        addresses[others] = [sound.ctypes.data + FORMAT.itemsize for sound in sounds]
        sizes[others] = [len(sound) - FORMAT.itemsize for sound in sounds]
        formats[others] = np.concatenate([s[: FORMAT.itemsize] for s in sounds]).view(FORMAT)
        data, offsets = gather(addresses, sizes, workspace)
    return Pcm(Batch(data, sizes[:, None], "", files.sources, offsets), formats)


def split_sounds(sounds: Batch) -> Pcm:
    """Of a batch of what ``read_sound`` gives."""
    offsets, skip = sounds.offsets, FORMAT.itemsize
    formats = sounds.data.numpy()[offsets[:, None] + np.arange(skip)].view(FORMAT)[:, 0]
    return Pcm(Batch(sounds.data, sounds.shapes - skip, "", None, offsets + skip), formats)
