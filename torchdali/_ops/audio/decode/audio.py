"""Gets PCM out of audio files: plain WAV where it lies, and all else through libsndfile."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import torch

from torchdali._ops.audio.decode.sound_file import cut_off, read_sound
from torchdali._ops.audio.decode.wav import WavHeaders
from torchdali._ops.audio.decode.waveforms import FORMAT, Pcm
from torchdali._ops.media_faults import is_exhaustion
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.extras import import_extra
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._storage.compression import too_large_for_memory
from torchdali._storage.files import gather


def read_each(
    read: Callable[[int], np.ndarray], indices: Sequence[int], workspace: Workspace
) -> list[np.ndarray]:
    """Call ``read`` on the worker threads, and report a failure as that sample's."""
    import_extra("soundfile", "audio")

    def read_one(index: int) -> np.ndarray:
        try:
            return read(index)
        except ImportError:
            raise
        except MemoryError:
            raise too_large_for_memory(index) from None
        except Exception as error:
            if is_exhaustion(error):
                raise
            # libsndfile's whole message would describe our file object.
            cause = getattr(error, "error_string", error)
            raise SampleError(index, _undecodable(cause)) from error

    results = workspace.workers.map(read_one, indices)
    workspace.paths.add("audio.soundfile", len(indices))
    return results


def _undecodable(cause: object) -> str:
    return f"cannot decode the audio: {cause}"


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
    require(~(wav.is_plain & wav.is_cut_off), lambda i: _undecodable(cut_off(files.shapes[i, 0])))
    others = np.flatnonzero(~wav.is_plain).tolist()
    workspace.paths.add("audio.wav", len(files) - len(others))
    if others:
        contents = dict(zip(others, files.take(np.array(others)).samples(), strict=True))

        def read(index: int) -> np.ndarray:
            file = io.BytesIO(contents[index].numpy().tobytes())
            return read_sound(file, workspace.limits)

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
