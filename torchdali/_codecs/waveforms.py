"""Decoded sound that is computed on the device that first wants it."""

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._core.workspace import CPU, Workspace
from torchdali._kernels.audio.pcm import Pcm, unpack
from torchdali._kernels.audio.resampling import resample, resampled_shapes
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import require_int_offsets


class Waveforms(Batch):
    """A batch on the host whose elements are only computed if the host looks at them.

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
        self.shapes, self.layout, self.sources = pcm.shapes(downmix), "", pcm.data.sources
        self._offsets = None
        self._on_host: torch.Tensor | None = None
        require_int_offsets(pcm.shapes(False))
        if (self._steps != 1).any():
            self.shapes = resampled_shapes(self.shapes, pcm.formats["rate"], rates)

    @property
    def data(self) -> torch.Tensor:  # type: ignore[override]
        if self._on_host is None:
            self._on_host = self._compute(CPU)
        return self._on_host

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def device(self) -> torch.device:
        return CPU

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum()) * self._dtype.itemsize

    def to(self, device: torch.device) -> Batch:
        return self if device == CPU else self.computed_on(device)

    def computed_on(self, device: torch.device) -> Batch:
        return self.with_data(self.data if device == CPU else self._compute(device))

    def _compute(self, device: torch.device) -> torch.Tensor:
        pcm, changes = Pcm(self._pcm.data.to(device), self._pcm.formats), self._steps != 1
        if changes.all() or not changes.any():
            return self._convert(pcm, slice(None)).data
        # Samples that keep their rate must keep their exact values, whatever the others need.
        groups = np.flatnonzero(changes), np.flatnonzero(~changes)
        both = Batch.concatenate([self._convert(pcm.take(rows), rows) for rows in groups])
        ordered = both.take(np.concatenate(groups).argsort())
        return Chain.of(ordered, self._workspace).copy().compute().data

    def _convert(self, pcm: Pcm, rows: np.ndarray | slice) -> Batch:
        steps = self._steps[rows]
        if steps[0] == 1:
            return unpack(pcm, self._dtype, self._downmix, self._workspace).compute()
        sound = unpack(pcm, torch.float32, self._downmix, self._workspace)
        return resample(sound, self.shapes[rows], steps, self._quality, self._dtype).compute()
