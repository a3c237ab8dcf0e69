"""A batch of files whose bytes are already on the GPU."""

from functools import cached_property

import numpy as np
import torch

from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU


class ResidentFiles(Batch, Shared):
    """To the GPU decoder: addresses and parsed headers. To anything else: a host batch.

    The bytes are only downloaded if something asks for ``data``.

    Args:
        buffers: the device memory that holds the files.
        places: for each file, its buffer's index, its offset there, and its size.
    """

    dtype, device = torch.uint8, CPU

    def __init__(
        self,
        buffers: list[torch.Tensor],
        places: np.ndarray,
        headers: np.ndarray,
        sources: StringTable,
    ) -> None:
        self._buffers, self._places = buffers, places
        self.headers = headers
        self.shapes, self.layout, self.sources, self._offsets = places[:, 2:], "", sources, None

    @property
    def addresses(self) -> np.ndarray:
        bases = np.array([buffer.data_ptr() for buffer in self._buffers])
        return bases[self._places[:, 0]] + self._places[:, 1]

    def download(self, indices: np.ndarray) -> Batch:
        places = self._places[indices].tolist()
        files = [self._buffers[buffer][offset : offset + size] for buffer, offset, size in places]
        return Batch.from_samples(files).to(CPU)

    @cached_property
    def data(self) -> torch.Tensor:  # type: ignore[override]
        return self.download(np.arange(len(self))).data

    @property
    def nbytes(self) -> int:
        return int(self.shapes.sum())
