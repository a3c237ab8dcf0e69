"""Calls that copy values into new memory: clones, casts, flips and padding."""

import operator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from torchdali._torch.capture.steps import common, pillow, tensors
from torchdali._torch.capture.tensors.functions import calculate, spread
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    KERNEL_TYPES,
    call,
    conversion,
    extended,
    is_plain,
    like,
    number,
    permuted,
    tiny,
)
from torchdali._torch.capture.tensors.tensor import DeferredTensor, deferred, handles, is_deferred

_CASTS = "float half bfloat16 double byte char short int long bool".split()  # noqa: SIM905


def copy_as(tensor: DeferredTensor, tried: torch.Tensor) -> DeferredTensor:
    """Its values in new memory, of the type and in the order that ``tried`` has."""
    dtype, layout, images = tried.dtype, like(tried, tensor.shape), tensor.images()
    if dtype == tensor.dtype:
        if tensor.is_whole or images is not None:
            return deferred(images or tensor.buffer.content, layout, dtype)  # type: ignore[arg-type]
        return call(tried, tensor.shape, torch.clone, tensor)
    if images is not None and dtype in IMAGE_TYPES:
        return deferred(conversion(dtype, calculate, "to", dtype).of(images), layout, dtype)
    return call(tried, tensor.shape, calculate, tensor, "to", dtype)


@handles(
    *("clone", "contiguous", "to", "type", "type_as", "cpu", *_CASTS),
    torch.ops.aten._to_copy.default,
    # In inference mode, which Lightning validates in, `as_tensor` comes as one of these.
    *(torch.ops.aten.to.device, torch.ops.aten.to.dtype, torch.ops.aten.to.dtype_layout),
)
def _copy(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(tensor, DeferredTensor):
        return (
            func(tensor, *map(tiny, args), **kwargs)
            if any(map(is_deferred, args))
            else NotImplemented
        )
    small = tiny(tensor)
    tried = func(small, *map(tiny, args), **{name: tiny(value) for name, value in kwargs.items()})
    if tried is small:
        return tensor
    if isinstance(tried, str):
        return tried
    return copy_as(tensor, tried) if is_plain(tried) else NotImplemented


def _axes(given: Any, count: int) -> list[int]:
    return [range(count)[axis] for axis in (given if isinstance(given, list | tuple) else [given])]


@handles("flip")
def _flip(func: Any, tensor: DeferredTensor, *args: Any, **kwargs: Any) -> Any:
    tried = func(tiny(tensor), *args, **kwargs)
    given = args if len(args) > 1 else [*args, *kwargs.values()][0]
    axes = tuple([axis - tensor.ndim for axis in _axes(given, tensor.ndim)])
    if axes == (-3,) and (result := permuted(tensor, (2, 1, 0), tried)) is not None:
        return result
    if min(axes) < -2 or (images := tensor.images()) is None:
        return call(tried, tensor.shape, torch.flip, tensor, axes)
    steps = [common.flip(axis == -1) for axis in axes]
    return extended(images, like(tried, tensor.shape), partial(torch.flip, dims=axes), *steps)


@handles("roll")
def _roll(func: Any, tensor: DeferredTensor, shifts: Any, dims: Any = ()) -> Any:
    shifts = tuple(map(number, shifts if isinstance(shifts, list | tuple) else [shifts]))
    axes = tuple(_axes(dims, tensor.ndim))
    if len(axes) != 1 or len(shifts) != 1:
        return NotImplemented
    size = tensor.shape[axes[0]]
    if min(shifts[0] % size, -shifts[0] % size) == 0:
        return NotImplemented if size > 1 else copy_as(tensor, func(tiny(tensor), shifts, axes))
    return call(func(tiny(tensor), 1, axes), tensor.shape, torch.roll, tensor, shifts, axes)


@handles("repeat")
def _repeat(func: Any, tensor: DeferredTensor, *counts: Any) -> Any:
    counts = tuple(map(number, counts[0] if isinstance(counts[0], list | tuple) else counts))
    tried = tiny(tensor).repeat([min(count, 2) for count in counts])
    sizes = (1,) * (len(counts) - tensor.ndim) + tuple(tensor.shape)
    shape = [size * count for size, count in zip(sizes, counts, strict=True)]
    images = tensor.images()
    if images is not None and set(counts) == {1}:
        return deferred(images, like(tried, shape), images.dtype)
    if images and images.channels == 1 and counts == (1,) * (len(counts) - 3) + (3, 1, 1):
        return extended(images, like(tried, shape), spread)
    return call(tried, shape, calculate, tensor, "repeat", counts)


@handles(functional.pad)
def _pad(func: Any, tensor: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    margins, shape = tuple(map(operator.index, pad)), [*tensor.shape]
    if mode not in ("constant", "reflect", "replicate") or min(margins) < 0:
        return NotImplemented
    for at, margin in enumerate(margins):
        if mode != "constant" and margin >= tensor.shape[-1 - at // 2]:
            return NotImplemented
        shape[-1 - at // 2] += margin
    if mode != "constant" and tensor.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    value = None if value is None else number(value)
    tried = func(tiny(tensor), [min(margin, 1) for margin in margins], mode, value)
    if not any(margins):
        return copy_as(tensor, tried)
    images = tensor.images() if not any(margins[4:]) else None
    if images is None or images.dtype not in KERNEL_TYPES:
        return call(tried, shape, functional.pad, tensor, margins, mode, value)
    left, right, top, bottom = (*margins, 0, 0)[:4]
    redo = partial(functional.pad, pad=(left, right, top, bottom), mode=mode, value=value)
    if images.dtype == torch.uint8:
        fill = (int(tiny(tensor).new_full((), value or 0)),) * 3
        steps = pillow.pad(tensor.shape[-2:], top, left, (shape[-2], shape[-1]), fill)
    else:
        border = "edge" if mode == "replicate" else mode
        steps = (tensors.pad((top, left), (bottom, right), value or 0, border),)
    return NotImplemented if steps is None else extended(images, like(tried, shape), redo, *steps)
