"""Calls that work on each value alone."""

from functools import lru_cache
from typing import Any

import torch

from torchdali._torch.capture.tensors.assignment import is_zero
from torchdali._torch.capture.tensors.expression import Images
from torchdali._torch.capture.tensors.functions import Numbers, calculate, calculate_as
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    call,
    can_change,
    change,
    conversion,
    like,
    may_be_table,
    number,
    replace_records,
    tiny,
)
from torchdali._torch.capture.tensors.tensor import DeferredTensor, deferred, handles

# Each is correctly rounded, so all devices agree.
_METHODS = """add sub mul div neg abs round floor ceil clamp clamp_min clamp_max minimum maximum
eq ne lt le gt ge""".split()  # noqa: SIM905
_ALIASES = {
    "__rsub__": "__rsub__",
    "__eq__": "eq",
    "__itruediv__": "div_",
    "__idiv__": "div_",
    "true_divide": "div",
    "clip": "clamp",
    "clip_": "clamp_",
}
_HALVES = (torch.float16, torch.bfloat16)


def _fixed(operand: Any) -> Any:
    """A number, or a real tensor with one for each channel, as a part of a step's key."""
    if not isinstance(operand, torch.Tensor):
        return operand
    sides = operand.shape
    if isinstance(operand, DeferredTensor) or operand.numel() > 3 or set(sides[-2:]) - {1}:
        return NotImplemented
    if set(sides[:-3]) - {1}:
        return NotImplemented
    return Numbers(tuple(operand.flatten().tolist()), (-1, 1, 1) if sides else (), operand.dtype)


def _calculation(tensor: torch.Tensor, dtype: torch.dtype) -> tuple[Any, ...]:
    """The function that gives a result of that type, and its arguments before the method."""
    promotes = dtype.is_floating_point and not tensor.dtype.is_floating_point
    return (calculate_as, dtype) if promotes else (calculate,)


def _converted(tensor: Any, method: str, operands: list[Any], dtype: torch.dtype) -> Images | None:
    if not isinstance(tensor, DeferredTensor) or dtype not in IMAGE_TYPES:
        return None
    fixed = tuple(map(_fixed, operands))
    if NotImplemented in fixed or (images := tensor.images()) is None:
        return None
    # What is done to a batch costs only one call on the device, and is often drawn at random.
    is_alone = tensor.buffer.layout.shape[:-3] in ((), (1,))
    if not may_be_table(method, fixed, admits_new=is_alone):
        return None
    return conversion(dtype, *_calculation(tensor, dtype), method, *fixed).of(images)


@lru_cache(256)
def _broadcast(*shapes: torch.Size) -> torch.Size:
    return torch.broadcast_tensors(*[torch.empty(shape, device="meta") for shape in shapes])[
        0
    ].shape


@handles(*_METHODS, *(f"{name}_" for name in _METHODS), *_ALIASES)
def _calculate(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    method = _ALIASES.get(func.__name__, func.__name__)
    if method in ("clamp", "clamp_"):
        args = (*args, *(kwargs.pop(name, None) for name in ("min", "max")[len(args) :]))
    elif len(args) > 1:
        return NotImplemented
    # `out=` is the only keyword that is taken: it stands for the method that works in place.
    if kwargs.keys() == {"out"} and kwargs["out"] is tensor:
        method += "_"
    elif kwargs or not isinstance(tensor, torch.Tensor):
        return NotImplemented
    operands = [a if a is None or isinstance(a, torch.Tensor) else number(a) for a in args]
    is_in_place = method.endswith("_") and method != "__rsub__"
    if is_in_place and not can_change(tensor, *operands):
        return NotImplemented
    if method == "add_" and tensor.dtype == torch.uint8 and is_zero(tensor):
        other = operands[0]  # That is how timm fills a batch.
        if isinstance(other, torch.Tensor) and (other.shape, other.dtype) == (
            tensor.shape,
            tensor.dtype,
        ):
            return tensor.copy_(other)
    small = tiny(tensor)
    tried = calculate(small.clone() if is_in_place else small, method, *map(tiny, operands))
    others = [operand.shape for operand in operands if isinstance(operand, torch.Tensor)]
    shape = _broadcast(tensor.shape, *others) if others else tensor.shape
    if shape == tensor.shape:
        plain = method[:-1] if is_in_place else method
        keeps_type = (
            not is_in_place or calculate(small, plain, *map(tiny, operands)).dtype == tried.dtype
        )
        images = _converted(tensor, plain, operands, tried.dtype) if keeps_type else None
        if images is not None and not is_in_place:
            return deferred(images, like(tried, shape), tried.dtype)
        if images is not None and replace_records(tensor, images.records):
            return tensor
    elif is_in_place:
        return NotImplemented
    has_scalar = len(others) < len(operands) or () in (*others, tensor.shape)
    if has_scalar and (tensor.dtype in _HALVES or tried.dtype in _HALVES):
        return NotImplemented  # Devices differ in whether they round the scalar first.
    if is_in_place:
        return change(calculate, tensor, method, *operands)
    function, *first = _calculation(tensor, tried.dtype)
    return call(tried, shape, function, tensor, *first, method, *operands)


@handles("where")
def _where(func: Any, *operands: Any) -> Any:
    if func is not torch.where or len(operands) != 3:
        return NotImplemented
    given = [value if isinstance(value, torch.Tensor) else number(value) for value in operands]
    shape = _broadcast(*[value.shape for value in given if isinstance(value, torch.Tensor)])
    tried = func(*map(tiny, given))
    dtypes = [value.dtype for value in given if isinstance(value, torch.Tensor)]
    if tried.is_floating_point() and tried.dtype not in dtypes:
        return NotImplemented  # It has the default type, which may be another at the replay.
    return call(tried, shape, torch.where, *given)
