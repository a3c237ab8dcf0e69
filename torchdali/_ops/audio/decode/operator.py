"""Decoding audio files."""

from typing import Annotated

import numpy as np

from torchdali._graph.arguments import DType, between, one_of
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.audio.decode.audio import find_pcm
from torchdali._ops.audio.decode.waveforms import Pcm, Waveforms
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require

_SAMPLE_TYPES = one_of(DALIDataType.INT16, DALIDataType.INT32, DALIDataType.FLOAT)


class DecodesAudio(Operator):
    """What the decoder and the readers of audio share."""

    downmix: bool = False
    dtype: Annotated[DType, _SAMPLE_TYPES] = DALIDataType.FLOAT
    quality: Annotated[float, between(0, 100)] = 50.0

    def waveforms(self, call: Call, pcm: Pcm) -> tuple[Waveforms, np.ndarray]:
        """Also returns their rates. A ``sample_rate`` that is not positive keeps the file's."""
        rates = pcm.formats["rate"]
        if self.has("sample_rate"):
            wanted = call.scalars("sample_rate")
            require(np.isfinite(wanted), lambda i: f"`sample_rate` is {wanted[i]}")
            rates = np.where(wanted > 0, wanted, rates)
        dtype = to_torch_type(self.dtype)
        return Waveforms(pcm, dtype, self.downmix, rates, self.quality, call.workspace), rates


def rates_batch(rates: np.ndarray) -> Batch:
    return Batch.from_numpy(rates.astype(np.float32))


class Audio(DecodesAudio, path="decoders.Audio", aliases=("AudioDecoder",)):
    """Decodes WAV, FLAC and OGG. Returns (time, channels) arrays, and their rates as float32.

    All but plain WAV needs the ``audio`` extra. If only the GPU uses the sound, it is converted,
    mixed and resampled there.

    Args:
        downmix: give the mean of the channels, as a 1-D array.
        dtype: float32 in [-1, 1], or int16 or int32 over their whole range.
        sample_rate: resample to this rate, as ``audio_resample`` does with that ``quality``.
    """

    sample_rate: float | DataNode = 0.0

    inputs = ("encoded",)
    moves_inputs = False
    samplewise = True
    sample_rank = 1
    outputs = ("sound", "rate")

    def run(self, call: Call, encoded: Batch) -> tuple[Batch, Batch]:
        sound, rates = self.waveforms(call, find_pcm(encoded, call.workspace))
        result = sound.to(call.device)
        if call.is_eager:  # Afterwards the user is free to change the input.
            result = result.packed()
        return result, rates_batch(rates).to(call.device)
