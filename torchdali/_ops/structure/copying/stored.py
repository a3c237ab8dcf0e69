"""Samples that are still in their files, so that cutting a window out only means reading less."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.rounds import Root
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.parts import is_large
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace


@dataclass(eq=False, repr=False)
class Stored(Deferred):
    """
    Attributes:
        read: from the start and the shape of a window in each file to their elements, end to end.
    """

    read: Callable[[np.ndarray, np.ndarray], torch.Tensor]
    start: np.ndarray
    shapes: np.ndarray
    dtype: torch.dtype
    workspace: Workspace
    sources: StringTable | None
    layout: str = ""
    device: torch.device = CPU

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum()) * self.dtype.itemsize

    def window(self, start: np.ndarray, shapes: np.ndarray) -> Stored:
        """It must lie within the samples."""
        return replace(self, start=self.start + start, shapes=shapes)

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        if not is_large(self.nbytes, self.device):
            return Batch(self.read(self.start, self.shapes), self.shapes).split(waves).__getitem__

        def read_wave(wave: int) -> Batch:
            is_due = np.arange(len(self)) // (len(self) // waves) == wave
            return Batch(self.read(self.start, self.shapes * is_due[:, None]), self.shapes[is_due])

        return read_wave


def still_stored(data: Batch | Deferred) -> Stored | None:
    """The unread samples that ``data`` stands for, if at most their layout has changed since."""
    source = data
    if isinstance(data, Chain) and data.result is None:
        last = data.steps[max(data.steps)]
        if isinstance(last, Root) and data.values is last.values:
            source = last.value
    if isinstance(source, Stored) and source.result is None:
        return source if np.array_equal(source.shapes, data.shapes) else None
    return None
