"""The functions that make tensors and batches from data."""

from typing import Any

from torchdali._dynamic import dtypes
from torchdali._dynamic.devices import DeviceLike
from torchdali._dynamic.tensors import Batch, Tensor


def tensor(
    data: Any,
    dtype: Any = None,
    device: DeviceLike | None = None,
    layout: str | None = None,
    pad: bool = False,
) -> Tensor:
    """A tensor that holds a copy of an array, of Python numbers, or of the samples of a batch.

    Args:
        pad: add zeros to the smaller samples of a batch. Otherwise all must have the same shape.
    """
    return Tensor(data, dtype, device, layout, copy=True, pad=pad)


def as_tensor(
    data: Any,
    dtype: Any = None,
    device: DeviceLike | None = None,
    layout: str | None = None,
    pad: bool = False,
) -> Tensor:
    """The same as ``tensor``, but it shares the memory where it can."""
    if isinstance(data, Tensor) and dtype is None and layout is None:
        return data if device is None else data.to_device(device)
    return Tensor(data, dtype, device, layout, pad=pad)


def batch(
    tensors: Any, dtype: Any = None, device: DeviceLike | None = None, layout: str | None = None
) -> Batch:
    """A batch that holds a copy of a list of samples, or of an array with the sample first."""
    return Batch(tensors, dtype, device, layout, copy=True)


def as_batch(
    tensors: Any, dtype: Any = None, device: DeviceLike | None = None, layout: str | None = None
) -> Batch:
    """The same as ``batch``, but it shares the memory of a batch or an array where it can."""
    if isinstance(tensors, Batch) and dtype is None and layout is None:
        return tensors if device is None else tensors.to_device(device)
    return Batch(tensors, dtype, device, layout)


dtypes.CONSTRUCTORS["tensor"] = tensor
