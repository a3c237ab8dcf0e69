"""Turns what users pass as data into batches, with dynamic mode's rules for types."""

from typing import Any

import numpy as np
import torch

from torchdali._dynamic import dtypes
from torchdali._graph.constants import ScalarConstant
from torchdali._runtime import interop, tensors
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import convert, to_dali_type, to_numpy_type, to_torch_type
from torchdali._runtime.strings import StringTable


def element_type(dtype: Any) -> torch.dtype | None:
    if dtype is None:
        return None
    is_enumeration = dtypes.dtype(dtype).kind is dtypes.DType.Kind.enum
    return torch.int32 if is_enumeration else to_torch_type(dtypes.type_id(dtype))


def is_python_data(data: Any) -> bool:
    return isinstance(data, int | float | list | tuple | range) and not isinstance(data, np.generic)


def _from_python(data: Any, dtype: torch.dtype | None) -> torch.Tensor:
    """Numbers are 32 bits wide, unless they do not fit."""
    array = np.array(data, None if dtype is None else to_numpy_type(dtype))
    if dtype is None and array.dtype == np.float64:
        array = array.astype(np.float32)
    elif dtype is None and array.dtype == np.int64:
        narrow = array.astype(np.int32), array.astype(np.uint32)
        array = next((other for other in narrow if np.array_equal(other, array)), array)
    return interop.as_tensor(array)


def sample_of(data: Any, dtype: torch.dtype | None = None) -> Batch:
    """A batch of one, which may share memory with ``data``. ``dtype`` is for Python's numbers."""
    if isinstance(data, ScalarConstant):
        data, dtype = data.value, dtype or to_torch_type(data.dtype)
    if isinstance(data, tensors.Tensor):
        source = StringTable.of([data.source_info()]) if data.source_info() else None
        return Batch.from_dense(interop.as_tensor(data)[None], data.layout(), source)
    tensor = _from_python(data, dtype) if is_python_data(data) else interop.as_tensor(data)
    return Batch.from_dense(tensor[None])


def moved(batch: Batch, device: torch.device) -> Batch:
    """The user may write to pinned memory again at once, so an upload from it has to finish."""
    if device.type == "cuda" and batch.data.is_cpu and batch.data.is_pinned():
        batch = batch.packed()
        return batch.with_data(batch.data.to(device))
    return batch.to(device)


def unstacked(sample: Batch) -> Batch:
    """The first axis of one tensor becomes the samples."""
    return Batch.from_dense(sample.dense()[0], sample.layout[1:])


def _common_type(samples: list[Batch]) -> torch.dtype:
    """Empty samples have no say: an empty list would turn the labels beside it into floats."""
    kinds = {one.dtype for one in samples if one.nbytes} or {samples[0].dtype}
    floats = {kind for kind in kinds if kind.is_floating_point}
    # torch cannot promote its wider unsigned types.
    return to_torch_type(to_dali_type(np.result_type(*map(to_numpy_type, floats or kinds))))


def joined(samples: list[Batch], dtype: torch.dtype | None) -> Batch:
    """Batches of one as one batch. Without ``dtype``, its type holds the values of all."""
    if not samples:
        if dtype is None:
            raise ValueError("a batch without samples needs a `dtype`")
        return Batch(torch.empty(0, dtype=dtype, device="cpu"), np.empty((0, 0), np.int64))
    dtype = dtype or _common_type(samples)
    layouts = {one.layout for one in samples} - {""}
    if len(layouts) > 1:
        raise ValueError(f"the samples of a batch need one layout, not {sorted(layouts)}")
    sources = StringTable.concatenate([(one.sources, 1) for one in samples])
    converted = [convert(one.dense()[0], dtype) for one in samples]
    return Batch.from_samples(converted, min(layouts, default=""), sources)


def stacked(batch: Batch, pad: bool) -> torch.Tensor:
    """The samples along a new first axis. With ``pad``, zeros follow the smaller ones."""
    if batch.is_uniform:
        return batch.dense()
    if not pad:
        other = int(np.argmax((batch.shapes != batch.shapes[0]).any(axis=1)))
        raise ValueError(
            f"sample 0 has the shape {batch.shapes[0].tolist()} and sample {other} has the shape "
            f"{batch.shapes[other].tolist()}, so they only form one tensor with pad=True"
        )
    whole = batch.data.new_zeros((len(batch), *batch.shapes.max(axis=0).tolist()))
    for row, sample in zip(whole, batch.samples(), strict=True):
        row[tuple(map(slice, sample.shape))] = sample
    return whole
