"""Calls that join tensors, of which some may be real."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn

from torchdali._torch.capture.hooks import intercepts
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.tensors.expression import Call, Constant, Images, Known
from torchdali._torch.capture.tensors.functions import assign, join, paste, spread
from torchdali._torch.capture.tensors.layout import Layout, select
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    call,
    change,
    extended,
    is_plain,
    layout_of,
    like,
    tiny,
)
from torchdali._torch.capture.tensors.tensor import DeferredTensor, deferred, handles, is_deferred


def records_of(tensor: Any) -> Sequence[Record] | None:
    """Those of a plain tensor that has the shape and the type of images. It may be a real one."""
    if is_deferred(tensor):
        return None if (images := tensor.images()) is None else images.records
    own = tensor.forced() if isinstance(tensor, DeferredTensor) else tensor
    images = own.as_subclass(torch.Tensor).reshape(-1, *own.shape[-3:])
    return [Known(image.clone(), image.shape) for image in images]


def _unpatched(tensor: DeferredTensor) -> tuple[Record, list[tuple[Any, Any]]] | None:
    """An image before real patches were assigned to it, and those with their windows."""
    content: Any = tensor.buffer.content
    patches: list[tuple[Any, Any]] = []
    while type(content) is Call and content.function is assign:
        (content, base, view), value = content.arguments
        chosen = view and len(base.shape) == 3 and select(base, view)
        if not (chosen and chosen.window and type(value.expression) is Constant):
            return None
        patches.insert(0, (chosen.window, value))
    is_plain_image = type(content) is Images and tensor.is_whole and patches
    return (content.records[0], patches) if is_plain_image else None


def _stack_images(tensors: Sequence[Any], layout: Layout, dtype: torch.dtype) -> Any:
    records: list[Record] = []
    windows, patches = [], []
    for tensor in tensors:
        if (own := records_of(tensor)) is not None:
            records += own
        elif len(layout.shape) == 4 and (found := _unpatched(tensor)) is not None:
            # Erasing with noise. The engine can still make the batch in one piece.
            windows += [(len(records), *window) for window, _ in found[1]]
            patches += [patch for _, patch in found[1]]
            records.append(found[0])
        else:
            return None
    stack = deferred(Images(tuple(records), layout.shape[-3], dtype), layout, dtype)
    return change(paste, stack, tuple(windows), *patches) if patches else stack


@handles("stack", "cat", "concat")
def _stack(func: Any, tensors: Sequence[Any], dim: int = 0, out: Any = None) -> Any:
    if out is not None or not any(map(is_deferred, tensors)) or not all(map(is_plain, tensors)):
        return NotImplemented
    is_stack, first = func is torch.stack, tensors[0]
    kinds = [*{(layout_of(tensor), tensor.dtype): tensor for tensor in tensors}.values()]
    axis, shape = range(first.ndim + is_stack)[dim], [*first.shape]
    rest = {t.shape if is_stack else (t.shape[:axis], t.shape[axis + 1 :], t.ndim) for t in kinds}
    if len(rest) > 1:
        return NotImplemented
    tried = func([*map(tiny, kinds)] * min(len(tensors), 2), axis)
    if is_stack:
        shape.insert(axis, len(tensors))
    else:
        shape[axis] = sum(tensor.shape[axis] for tensor in tensors)
    are_images = first.ndim >= 3 and first.shape[-3] in (1, 3) and tried.dtype in IMAGE_TYPES
    if are_images and all(tensor.dtype == tried.dtype for tensor in kinds):
        layout = like(tried, shape)
        is_batch = axis == 0 and len(shape) > 3
        if is_batch and (stack := _stack_images(tensors, layout, tried.dtype)) is not None:
            return stack
        is_thrice = len(tensors) == 3 and all(tensor is first for tensor in tensors)
        spreads = is_thrice and not is_stack and axis == len(shape) - 3 and shape[axis] == 3
        if spreads and (images := first.images()) is not None:
            return extended(images, layout, spread)
    return call(tried, shape, join, is_stack, axis, *tensors)


@intercepts(collate_tensor_fn)
def _collate(batch: Any, *, collate_fn_map: Any) -> Any:
    """In a worker, torch would ask the first tensor for shared memory."""
    if get_worker_info() is None or not any(map(is_deferred, batch)):
        return NotImplemented
    if len({(t.shape, t.dtype) if isinstance(t, torch.Tensor) else None for t in batch}) > 1:
        return NotImplemented
    return torch.stack(batch).contiguous()
