"""Calls that give another view of the same memory, and indexing."""

from typing import Any

import numpy as np
import torch

from torchdali._torch.capture.tensors.layout import Layout, is_view
from torchdali._torch.capture.tensors.recording import call, permuted, tiny
from torchdali._torch.capture.tensors.tensor import DeferredTensor, handles, view_of

_VIEWS = """view permute transpose swapaxes swapdims movedim moveaxis squeeze unsqueeze expand
broadcast_to narrow select unflatten unbind split chunk""".split()  # noqa: SIM905


def _is_whole_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_whole_numbers, value))
    return isinstance(value, int | np.integer)


def _wrap(tensor: DeferredTensor, result: torch.Tensor) -> DeferredTensor:
    if not (is_view(result) and result.numel()):
        raise TypeError
    return view_of(tensor.buffer, Layout.of(result))


@handles(*_VIEWS, "reshape", "flatten")
def _view(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    if not (isinstance(tensor, DeferredTensor) and _is_whole_numbers([*args, *kwargs.values()])):
        return NotImplemented
    result = func(stand_in := tensor.placement.stand_in(), *args, **kwargs)
    if result is stand_in:
        return tensor
    if isinstance(result, tuple):
        return tuple([_wrap(tensor, part) for part in result])
    if not is_view(result) and func.__name__ in ("reshape", "flatten"):
        return torch.clone(tensor, memory_format=torch.contiguous_format).view(result.shape)
    return _wrap(tensor, result)


@handles("detach", torch.ops.aten.detach.default)
def _detach(func: Any, tensor: DeferredTensor) -> Any:
    detached = view_of(tensor.buffer, tensor.placement)
    detached.detached_from = tensor
    return detached


@handles(torch.ops.aten.detach_.default, torch.ops.aten.lift_fresh.default)
def _keep(func: Any, tensor: DeferredTensor) -> Any:
    """``torch.tensor(image)`` ends with these."""
    return tensor


@handles("expand_as", "view_as", "reshape_as")
def _view_as(func: Any, tensor: Any, other: torch.Tensor) -> Any:
    if not isinstance(other, torch.Tensor):
        return NotImplemented
    return getattr(tensor, func.__name__.removesuffix("_as"))(other.shape)


@handles("requires_grad_")
def _requires_grad(func: Any, tensor: DeferredTensor, requires_grad: bool = True) -> Any:
    return tensor if requires_grad is False else NotImplemented


def _is_basic(item: Any) -> bool:
    if type(item) is slice:
        bounds = item.start, item.stop, item.step
        return not any(isinstance(bound, DeferredTensor) for bound in bounds)
    return item is None or item is ... or type(item) is int or isinstance(item, np.integer)


def basic_view(tensor: Any, index: Any) -> torch.Tensor | None:
    """What numbers and slices select from the stand-in of a deferred tensor."""
    items = index if type(index) is tuple else (index,)
    if isinstance(tensor, DeferredTensor) and all(map(_is_basic, items)):
        return tensor.placement.stand_in()[index]
    return None


@handles("__getitem__")
def _get_item(func: Any, tensor: Any, index: Any) -> Any:
    if (result := basic_view(tensor, index)) is not None:
        if not result.numel():  # As for a box of CutMix that has no area.
            return torch.empty(result.shape, dtype=tensor.dtype, device="cpu")
        return _wrap(tensor, result)
    items = [*index] if type(index) is tuple else [index]
    others = [at for at, item in enumerate(items) if not (type(item) is slice or item is ...)]
    if len(others) != 1 or not isinstance(tensor, DeferredTensor):
        return NotImplemented
    at = others[0]
    chosen, items[at] = items[at], slice(None)
    axis = tensor.ndim - len(items) + at if any(item is ... for item in items[:at]) else at
    if type(chosen) is np.ndarray or (type(chosen) is torch.Tensor and chosen.is_cpu):
        chosen = chosen.tolist() if str(chosen.dtype).endswith(("int32", "int64")) else None
    if type(chosen) is not list or set(map(type, chosen)) != {int}:
        return NotImplemented
    if (result := basic_view(tensor, tuple(items))) is None:
        return NotImplemented
    return _choose(_wrap(tensor, result), axis, chosen)


def _choose(tensor: DeferredTensor, axis: int, chosen: list[int]) -> Any:
    shape = [*tensor.shape]
    order = tuple([range(shape[axis])[index] for index in chosen])
    tried = tiny(tensor)[(slice(None),) * axis + ([0] * len(chosen[:2]),)]
    if axis == tensor.ndim - 3 and (result := permuted(tensor, order, tried)) is not None:
        return result
    shape[axis], places = len(chosen), torch.tensor(order, device="cpu")
    return call(tried, shape, torch.index_select, tensor, axis, places)
