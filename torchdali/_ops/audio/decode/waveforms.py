"""From the bytes of uncompressed sound to numbers, on the device that first wants them."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchdali._kernels import cuda
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.audio.resampling_kernel import resample, resampled_shapes
from torchdali._ops.media_faults import require_room
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.shared import Shared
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


def _unpack(pcm: Pcm, dtype: torch.dtype, downmix: bool, workspace: Workspace) -> Chain:
    """To float32 in [-1, 1), or to int16 or int32 over their whole range."""
    shapes, jobs = pcm.shapes(downmix), _KERNEL.jobs(len(pcm.data))
    jobs["count"] = shapes.prod(axis=1)
    jobs["width"], jobs["is_float"] = pcm.formats["width"], pcm.formats["is_float"]
    jobs["mixed"] = pcm.formats["channels"] if downmix else 1
    jobs["gain"] = gain = 1 if dtype.is_floating_point else torch.iinfo(dtype).max
    if not dtype.is_floating_point:
        jobs["keeps_bits"] = (jobs["mixed"] == 1) & (jobs["is_float"] == 0)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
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

    return Chain.of(pcm.data, workspace).then(_KERNEL, jobs, reference, shapes=shapes, dtype=dtype)


class Waveforms(Batch, Shared):
    """A batch whose elements are only computed when something looks at them.

    Most pipelines move decoded sound straight to the GPU. Then the files' own bytes are uploaded
    from where they were read, and the GPU converts, mixes and resamples them.

    Args:
        rates: the rate that each sample is to have.
    """

    def __init__(
        self,
        pcm: Pcm,
        dtype: torch.dtype,
        downmix: bool,
        rates: np.ndarray,
        quality: float,
        workspace: Workspace,
    ) -> None:
        self._pcm, self._dtype, self._downmix, self._quality = pcm, dtype, downmix, quality
        self._workspace, self._steps = workspace, pcm.formats["rate"] / rates
        stored = pcm.shapes(False)
        self.shapes = stored[:, :1].copy() if downmix else stored
        self.layout, self.sources, self._offsets = "", pcm.data.sources, None
        self._data: torch.Tensor | None = None
        require_room("sound", self.shapes, dtype.itemsize, workspace.limits)
        require_int_offsets(stored)
        if (self._steps != 1).any():
            old, limits = pcm.formats["rate"], workspace.limits
            self.shapes = resampled_shapes(self.shapes, old, rates, dtype, limits)

    @property
    def data(self) -> torch.Tensor:  # type: ignore[override]
        if self._data is None:
            self._data = self._chain().compute().data
        return self._data

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def device(self) -> torch.device:
        return self._pcm.data.device

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum()) * self._dtype.itemsize

    def to(self, device: torch.device) -> Batch:
        if device == self.device or device.type == "cpu":
            return super().to(device)
        moved = copy.copy(self)
        moved._pcm, moved._data = Pcm(self._pcm.data.to(device), self._pcm.formats), None
        return moved

    def packed(self) -> Batch:
        """A plain batch, so that an output keeps neither the files nor the threads alive."""
        return self.with_data(self.data)

    def pending(self) -> Batch | Chain:
        """The same sound as a chain, so that its kernels are planned with those that follow."""
        if self._data is not None or not cuda.is_available(self.device):
            return self
        self._workspace.paths.add("audio.chained", len(self))
        return replace(self._chain(), sources=self.sources)

    def _chain(self) -> Chain:
        pcm, changes = self._pcm, self._steps != 1
        if changes.all() or not changes.any():
            return self._convert(pcm, slice(None))
        # Samples that keep their rate must keep their exact values, whatever the others need.
        groups = np.flatnonzero(changes), np.flatnonzero(~changes)
        parts = [self._convert(pcm.take(rows), rows) for rows in groups]
        order = np.concatenate(groups).argsort()
        if parts[0].has_kernels:
            return Chain.concatenate(parts).take(order)
        both = Batch.concatenate([part.compute() for part in parts])
        return Chain.of(both.take(order).packed(), self._workspace)

    def _convert(self, pcm: Pcm, rows: np.ndarray | slice) -> Chain:
        steps = self._steps[rows]
        if steps[0] == 1:
            return _unpack(pcm, self._dtype, self._downmix, self._workspace)
        sound = _unpack(pcm, torch.float32, self._downmix, self._workspace)
        return resample(sound, self.shapes[rows], steps, self._quality, self._dtype)
