"""The same bytes under other shapes, another layout or another type."""

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._core.deferred import Allocate, Deferred, Waves
from torchdali._core.workspace import Workspace
from torchdali._kernels.chain import Chain
from torchdali._kernels.structure.common import is_small_on_host


def relabel(
    data: Batch | Deferred,
    shapes: np.ndarray,
    layout: str,
    workspace: Workspace,
    dtype: torch.dtype | None = None,
) -> Batch | Deferred:
    """Neither computes nor copies ``data``, unless a wider type needs it aligned."""
    if layout and len(layout) != shapes.shape[1]:
        raise ValueError(f"the layout {layout!r} does not fit {shapes.shape[1]}-D samples")
    dtype = dtype or data.dtype
    if isinstance(data, Deferred) and data.result is not None:
        data = data.result
    if isinstance(data, Batch):
        return _view(data, shapes, layout, dtype, workspace)
    if dtype == data.dtype and layout == data.layout and np.array_equal(shapes, data.shapes):
        return data
    if dtype == data.dtype and isinstance(data, Chain):
        return data.reshape(shapes, layout)
    return _Relabelled(data, shapes, layout, dtype)


def copied(data: Batch | Deferred, workspace: Workspace) -> Chain:
    """The samples in memory of their own, end to end."""
    chain = Chain.of(data, workspace)
    if not is_small_on_host(chain, chain.sizes):
        return chain.copy()
    batch = chain.compute().packed()
    return Chain.of(batch.with_data(batch.data.clone()), workspace)


def _view(
    batch: Batch, shapes: np.ndarray, layout: str, dtype: torch.dtype, workspace: Workspace
) -> Batch:
    data = batch.data
    if dtype.itemsize == data.itemsize:
        return batch.with_data(data.view(dtype)).reshape(shapes, layout)
    misalignment = (data.data_ptr() | data.storage_offset() * data.itemsize) % dtype.itemsize
    if misalignment or not batch.is_packed:
        data = copied(batch, workspace).compute().data
    data = data.view(dtype) if len(data) else data.new_empty(0, dtype=dtype)
    return Batch(data, shapes, layout, batch.sources)


class _Relabelled(Deferred):
    def __init__(self, data: Deferred, shapes: np.ndarray, layout: str, dtype: torch.dtype) -> None:
        self._data, self.shapes, self.layout, self.dtype = data, shapes, layout, dtype
        self.device, self.workspace, self.sources = data.device, data.workspace, data.sources

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        compute, count = self._data.prepare(waves, allocate), len(self) // waves

        def relabelled(wave: int) -> Batch:
            shapes = self.shapes[wave * count : (wave + 1) * count]
            return _view(compute(wave), shapes, self.layout, self.dtype, self.workspace)

        return relabelled
