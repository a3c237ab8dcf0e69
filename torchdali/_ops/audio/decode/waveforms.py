"""Decoded sound that is computed on the device that first wants it."""

import copy
from dataclasses import replace

import numpy as np
import torch

from torchdali._kernels import cuda
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import require_int_offsets
from torchdali._ops.audio.decode.pcm_kernel import Pcm, unpack
from torchdali._ops.audio.resampling_kernel import resample, resampled_shapes, usable_shapes
from torchdali._ops.media_faults import require_room
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.workspace import Workspace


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
            wanted = resampled_shapes(self.shapes, pcm.formats["rate"], rates)
            require_room("resampled sound", wanted, dtype.itemsize, workspace.limits)
            self.shapes = usable_shapes(self.shapes, wanted)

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
            return unpack(pcm, self._dtype, self._downmix, self._workspace)
        sound = unpack(pcm, torch.float32, self._downmix, self._workspace)
        return resample(sound, self.shapes[rows], steps, self._quality, self._dtype)
