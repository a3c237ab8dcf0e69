"""New memory that is about to be filled, and assignments to it."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.steps import tensors
from torchdali._torch.capture.tensors.expression import Images, Known
from torchdali._torch.capture.tensors.functions import assign, paint
from torchdali._torch.capture.tensors.layout import Layout, Selection, select
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    KERNEL_TYPES,
    can_change,
    change,
    is_plain,
    like,
    number,
    replace_records,
    tiny,
)
from torchdali._torch.capture.tensors.stacks import records_of
from torchdali._torch.capture.tensors.tensor import (
    Buffer,
    DeferredTensor,
    deferred,
    handles,
    is_deferred,
    view_of,
)
from torchdali._torch.capture.tensors.views import basic_view


def _blank(layout: Layout, value: torch.Tensor) -> torch.Tensor:
    """It is deferred if images could be put into it."""
    shape = layout.shape
    if len(shape) < 3 or shape[-3] not in (1, 3) or value.dtype not in IMAGE_TYPES:
        return value.new_empty_strided(shape, layout.strides).fill_(value)
    records = (Known(value, shape[-3:]),) * math.prod(shape[:-3])
    return deferred(Images(records, shape[-3], value.dtype), layout, value.dtype)


def _filled(make: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Any) -> Any:
    """For ``zeros``, ``full`` and their kin, whose first arguments are a shape."""
    shape, rest = (args[0], args[1:]) if isinstance(args[0], list | tuple) else (args, ())
    if not shape or not all(type(size) is int and size > 0 for size in shape) or "out" in kwargs:
        return NotImplemented
    tried = make(*[min(size, 2) for size in shape], **kwargs) if name == "new" else None
    if tried is None:
        tried = make([min(size, 2) for size in shape], *rest, **kwargs)
    if not is_plain(tried) or kwargs.get("pin_memory"):
        return NotImplemented
    is_unset = name.endswith(("new", "empty"))
    return _blank(like(tried, shape), tried.new_zeros(()) if is_unset else tried.flatten()[0])


@handles("new", "new_empty", "new_zeros", "new_ones", "new_full")
def _new(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    small, name = tiny(tensor), func.__name__
    is_shape = args and (name != "new" or type(args[0]) in (int, torch.Size))
    result = _filled(getattr(small, name), name, args, kwargs) if is_shape else NotImplemented
    return func(small, *args, **kwargs) if result is NotImplemented else result


@handles("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like")
def _like(func: Any, tensor: DeferredTensor, *args: Any, **kwargs: Any) -> Any:
    name = func.__name__
    if kwargs.keys() - {"dtype", "device", "memory_format", "fill_value"}:
        return NotImplemented
    is_unset = name.startswith(("rand", "empty"))
    tried = (torch.zeros_like if is_unset else func)(tiny(tensor), *args, **kwargs)
    if not is_plain(tried):
        return NotImplemented
    layout = like(tried, tensor.shape)
    if not name.startswith("rand"):
        return _blank(layout, tried.flatten()[0])
    return func(tried.new_empty_strided(layout.shape, layout.strides))


class _Canvases(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and func in (torch.zeros, torch.empty, torch.full):
            shape = args[0] if isinstance(args[0], list | tuple) else args
            if len(shape) > 3 and shape[-3] in (1, 3):
                result = _filled(func, func.__name__, args, kwargs)
                if result is not NotImplemented:
                    return result
        return func(*args, **kwargs)


def canvases() -> AbstractContextManager[Any]:
    """In here, ``torch.zeros`` and its kin defer what could become a batch of images.

    That is for a ``collate_fn`` which then copies deferred images into it.
    """
    fetch = current.fetch
    return _Canvases() if fetch is not None and fetch.has_deferred else nullcontext()


def is_zero(tensor: Any) -> bool:
    """Whether it is deferred, and still as ``zeros`` made it."""
    images = tensor.images() if isinstance(tensor, DeferredTensor) else None
    records = set(images.records) if images else [None]
    return all(isinstance(r, Known) and r.is_blank and not r.value for r in records)


def _paint(buffer: Buffer, chosen: Selection, value: torch.Tensor) -> bool:
    """Fill a window of an image with a real colour, as a step of the engine."""
    content = buffer.content
    assert type(content) is Images and chosen.window is not None
    is_colour = set(value.shape[-2:] + value.shape[:-3]) <= {1} and content.dtype in KERNEL_TYPES
    if not is_colour or len(content.records) > 1 or content.records[0].steps is None:
        return False
    colour = value.as_subclass(torch.Tensor).to(content.dtype, copy=True).view(-1, 1, 1)
    step = tensors.paint(chosen.window, (colour.flatten().tolist() * 3)[:3])
    record = content.records[0].then(partial(paint, chosen.window, colour), step)
    buffer.content = Images((record,), content.channels, content.dtype)
    return True


def _store(target: DeferredTensor, value: torch.Tensor) -> Any:
    """``target.copy_(value)``."""
    if not (is_plain(value) and can_change(target, value)):
        return NotImplemented
    if is_deferred(value) and (value.buffer, value.placement) == (target.buffer, target.placement):  # type: ignore[attr-defined]
        return target
    sizes = zip(value.shape[::-1], target.shape[::-1], strict=False)
    if value.ndim > target.ndim or any(given not in (1, wanted) for given, wanted in sizes):
        return NotImplemented
    content = target.buffer.content
    if type(content) is Images and (chosen := select(target.buffer.layout, target.placement)):
        records: Sequence[Record] | None = None
        if chosen.window:
            if not isinstance(value, DeferredTensor) and _paint(target.buffer, chosen, value):
                return target
        elif not is_deferred(value) and value.numel() == 1:
            blank = Known(value.reshape(()).to(target.dtype, copy=True), target.shape[-3:])
            records = [blank] * len(chosen.images)
        elif value.shape == target.shape:
            records = records_of(value.to(target.dtype))
        if records is not None and replace_records(target, records):
            return target
    return change(assign, target, value)


@handles("copy_")
def _copy(func: Any, target: Any, source: torch.Tensor, non_blocking: bool = False) -> Any:
    return _store(target, source)


@handles("fill_", "zero_")
def _fill(func: Any, target: Any, *value: Any) -> Any:
    dot = torch.empty((), dtype=target.dtype, device="cpu")
    return _store(target, func(dot, *map(number, value)))


@handles("__setitem__")
def _set_item(func: Any, tensor: Any, index: Any, value: Any) -> Any:
    if (part := basic_view(tensor, index)) is None:
        return NotImplemented
    if not isinstance(value, torch.Tensor):
        (dot := torch.empty((), dtype=tensor.dtype, device="cpu"))[...] = number(value)
        value = dot
    if not part.numel():
        return None if value.shape in ((), part.shape) else NotImplemented
    result = _store(view_of(tensor.buffer, Layout.of(part)), value)
    return result if result is NotImplemented else None
