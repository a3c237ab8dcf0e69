"""The same bytes in new memory, or as another type."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._ops.structure.copying.common import is_made_at_once
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.workspace import Workspace


def copied(data: Batch | Deferred, workspace: Workspace) -> Chain:
    """The samples in memory of their own, end to end."""
    chain = Chain.of(data, workspace)
    if not is_made_at_once(chain, chain.sizes):
        return chain.copy()
    batch = chain.compute().packed()
    return Chain.of(batch.with_data(batch.data.clone()), workspace)


def retyped(
    data: Batch | Deferred, shapes: np.ndarray, dtype: torch.dtype, workspace: Workspace
) -> Batch | Deferred:
    """Samples without a layout. It only copies to pack or align them for a type of another size."""
    if isinstance(data, Deferred):
        return _Retyped(data, shapes, dtype)
    return _view(data, shapes, dtype, workspace)


def _view(batch: Batch, shapes: np.ndarray, dtype: torch.dtype, workspace: Workspace) -> Batch:
    data = batch.data
    if dtype.itemsize == data.itemsize:
        return batch.with_data(data.view(dtype)).reshape(shapes, "")
    misalignment = (data.data_ptr() | data.storage_offset() * data.itemsize) % dtype.itemsize
    if misalignment or not batch.is_packed:
        data = copied(batch, workspace).compute().data
    data = data.view(dtype) if len(data) else data.new_empty(0, dtype=dtype)
    return Batch(data, shapes, "", batch.sources)


class _Retyped(Deferred):
    def __init__(self, data: Deferred, shapes: np.ndarray, dtype: torch.dtype) -> None:
        self._data, self.shapes, self.layout, self.dtype = data, shapes, "", dtype
        self.device, self.workspace, self.sources = data.device, data.workspace, data.sources

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        compute, count = self._data.prepare(waves, allocate), len(self) // waves

        def viewed(wave: int) -> Batch:
            shapes = self.shapes[wave * count : (wave + 1) * count]
            return _view(compute(wave), shapes, self.dtype, self.workspace)

        return viewed
