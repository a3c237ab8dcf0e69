"""Calls that copy values into new memory: clones, casts, flips, stacks and padding."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn

from torchdali._torch.capture.hooks import intercepts
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.steps.tensors import calculate, spread
from torchdali._torch.capture.tensors.expression import Images, Known
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    call,
    conversion,
    is_plain,
    layout_of,
    like,
    number,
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


@handles("clone", "contiguous", "to", "type", "type_as", "cpu", *_CASTS)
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
    axes = _axes(args if len(args) > 1 else [*args, *kwargs.values()][0], tensor.ndim)
    images = tensor.images()
    if images is None or min(axes) < tensor.ndim - 2:
        return call(tried, tensor.shape, torch.flip, tensor, tuple(axes))
    redo = partial(torch.flip, dims=[axis - tensor.ndim for axis in axes])
    steps = [common.flip(axis == tensor.ndim - 1) for axis in axes]
    records = tuple([record.then(redo, *steps) for record in images.records])
    flipped = Images(records, images.channels, images.dtype)
    return deferred(flipped, like(tried, tensor.shape), images.dtype)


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


def _spread(images: Images, tried: torch.Tensor, shape: Sequence[int]) -> DeferredTensor:
    records = tuple([record.then(spread) for record in images.records])
    return deferred(Images(records, 3, images.dtype), like(tried, shape), images.dtype)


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
        return _spread(images, tried, shape)
    return call(tried, shape, calculate, tensor, "repeat", counts)


def records_of(tensor: torch.Tensor) -> Sequence[Record] | None:
    """Those of a tensor that has the shape and the type of images. It may be a real one."""
    if is_deferred(tensor):
        images = tensor.images()  # type: ignore[attr-defined]
        return None if images is None else images.records
    if not is_plain(tensor):
        return None
    own = tensor.real() if isinstance(tensor, DeferredTensor) else tensor
    shape = own.shape[-3:]
    return [
        Known(image.clone(), shape) for image in own.as_subclass(torch.Tensor).reshape(-1, *shape)
    ]


def _join(function: Any, axis: int, *tensors: torch.Tensor) -> torch.Tensor:
    return function(tensors, axis)


@handles("stack", "cat", "concat")
def _stack(func: Any, tensors: Sequence[Any], dim: int = 0, out: Any = None) -> Any:
    if out is not None or not any(map(is_deferred, tensors)):
        return NotImplemented
    is_stack, first = func is torch.stack, tensors[0]
    kinds = {(layout_of(tensor), tensor.dtype): tensor for tensor in tensors}
    if not all(map(is_plain, tensors)) or any(t.ndim != first.ndim for t in kinds.values()):
        return NotImplemented
    axis, shape = range(first.ndim + is_stack)[dim], [*first.shape]
    rest = {t.shape if is_stack else t.shape[:axis] + t.shape[axis + 1 :] for t in kinds.values()}
    if len(rest) > 1:
        return NotImplemented
    tried = func([tiny(tensor) for tensor in kinds.values()] * min(len(tensors), 2), axis)
    if is_stack:
        shape.insert(axis, len(tensors))
    else:
        shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    are_images = first.ndim >= 3 and first.shape[-3] in (1, 3) and tried.dtype in IMAGE_TYPES
    if are_images and all(tensor.dtype == tried.dtype for tensor in kinds.values()):
        if axis == 0 and len(shape) > 3 and None not in (parts := [*map(records_of, tensors)]):
            records = tuple([record for part in parts for record in part or ()])
            return deferred(
                Images(records, shape[-3], tried.dtype), like(tried, shape), tried.dtype
            )
        is_thrice = len(tensors) == 3 and all(tensor is first for tensor in tensors)
        spreads = is_thrice and not is_stack and axis == len(shape) - 3 and shape[axis] == 3
        if spreads and (images := first.images()) is not None:
            return _spread(images, tried, shape)
    return call(tried, shape, _join, torch.stack if is_stack else torch.cat, axis, *tensors)


@intercepts(collate_tensor_fn)
def _collate(batch: Any, *, collate_fn_map: Any) -> Any:
    """In a worker, torch would ask the first tensor for shared memory."""
    if get_worker_info() is None or not any(map(is_deferred, batch)):
        return NotImplemented
    if len({(t.shape, t.dtype) if isinstance(t, torch.Tensor) else None for t in batch}) > 1:
        return NotImplemented
    return torch.stack(batch).contiguous()


@handles(functional.pad)
def _pad(func: Any, tensor: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    margins, shape = tuple(map(number, pad)), [*tensor.shape]
    if mode not in ("constant", "reflect", "replicate") or min(margins) < 0 or not any(margins):
        return NotImplemented
    for at, margin in enumerate(margins):
        if mode != "constant" and margin >= tensor.shape[-1 - at // 2]:
            return NotImplemented
        shape[-1 - at // 2] += margin
    if mode != "constant" and tensor.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    value = None if value is None else number(value)
    tried = func(tiny(tensor), [min(margin, 1) for margin in margins], mode, value)
    return call(tried, shape, functional.pad, tensor, margins, mode, value)
