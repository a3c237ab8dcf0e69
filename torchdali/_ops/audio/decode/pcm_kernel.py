"""From the bytes of uncompressed sound to numbers."""

from dataclasses import dataclass

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import Workspace

_KERNEL = Kernel("audio_pcm.cu", (Entry("unpack_pcm", 8192),))
# `width` is in bytes. Integers are little-endian, and have a sign unless they are single bytes.
FORMAT = np.dtype([(name, "i8") for name in ("width", "is_float", "channels", "rate")])


@dataclass
class Pcm:
    """For each sample whole frames of interleaved channels, and their ``FORMAT``."""

    data: Batch
    formats: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.data.shapes[:, 0] // (self.formats["width"] * self.formats["channels"])

    def shapes(self, downmix: bool) -> np.ndarray:
        if downmix:
            return self.lengths[:, None]
        return np.stack([self.lengths, self.formats["channels"]], axis=1)

    def take(self, rows: np.ndarray) -> "Pcm":
        return Pcm(self.data.take(rows), self.formats[rows])


def _values(data: np.ndarray, width: int, is_float: bool) -> np.ndarray:
    """Integers fill the range of their type."""
    if width == 1:
        return (data ^ 128).astype(np.int16) << 8
    if width != 3:
        return data.view("<f4" if is_float else f"<i{width}")
    words = np.zeros((len(data) // 3, 4), np.uint8)
    words[:, 1:] = data.reshape(-1, 3)
    return words.view("<i4").ravel()


def unpack(pcm: Pcm, dtype: torch.dtype, downmix: bool, workspace: Workspace) -> Chain:
    """To float32 in [-1, 1), or to int16 or int32 over their whole range."""
    shapes, jobs = pcm.shapes(downmix), _KERNEL.jobs(len(pcm.data))
    jobs["count"] = shapes.prod(axis=1)
    jobs["width"], jobs["is_float"] = pcm.formats["width"], pcm.formats["is_float"]
    jobs["mixed"] = pcm.formats["channels"] if downmix else 1
    jobs["gain"] = gain = 1 if dtype.is_floating_point else torch.iinfo(dtype).max
    if not dtype.is_floating_point:
        jobs["keeps_bits"] = (jobs["mixed"] == 1) & (jobs["is_float"] == 0)

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        job = jobs[index]
        values = _values(sample.cpu().numpy(), int(job["width"]), bool(job["is_float"]))
        if job["keeps_bits"]:
            shift = 8 * (dtype.itemsize - values.itemsize)
            result = values.astype(np.int32) << shift if shift > 0 else values >> -shift
            result = result.astype(f"i{dtype.itemsize}", copy=False)
            return torch.from_numpy(result).to(sample.device)
        unit = 1 if job["is_float"] else 2.0 ** (1 - 8 * values.itemsize)
        first, *others = values.reshape(-1, job["mixed"]).T
        share = np.float32(unit / job["mixed"])
        result = np.multiply(first, share, dtype=np.float32)
        for channel in others:
            result += np.multiply(channel, share, dtype=np.float32)
        if gain != 1:
            result *= np.float32(gain)
        return torch.from_numpy(result).to(sample.device)

    return Chain.of(pcm.data, workspace).then(_KERNEL, jobs, twin, shapes=shapes, dtype=dtype)
