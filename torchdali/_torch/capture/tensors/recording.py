"""The two ways to record a call: as steps of the images, or as a call for torch on the device."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._torch.capture.record import Record, Step
from torchdali._torch.capture.steps import common, pillow
from torchdali._torch.capture.tensors import functions
from torchdali._torch.capture.tensors.expression import Call, Images, Operand
from torchdali._torch.capture.tensors.layout import Layout, in_order_of, select, specimen
from torchdali._torch.capture.tensors.tensor import DeferredTensor, deferred, is_deferred

IMAGE_TYPES = (torch.uint8, torch.float16, torch.bfloat16, torch.float32)
# The engine has kernels for these that round as torch does.
KERNEL_TYPES = (torch.uint8, torch.float32)
# Others lack kernels on some device.
TYPES = {*IMAGE_TYPES, torch.float64, torch.bool, torch.int8, torch.int16, torch.int32, torch.int64}
# A longer chain of calls is a loop over pixels, which a worker does better than a GPU.
_LONGEST_CHAIN = 4096
# Images are only replayed together if their conversions are equal, so random ones must not pass.
_TABLES_OF_A_KIND = 8
_tables: dict[Any, set[Any]] = {}


def number(value: Any) -> bool | int | float:
    """Raises ``TypeError`` for anything else, which makes the real call decide."""
    if isinstance(value, np.floating | np.integer):
        value = value.item()
    if type(value) not in (bool, int, float):
        raise TypeError
    return value


def is_plain(value: Any) -> bool:
    """Whether it is a tensor whose values are all that matters."""
    return isinstance(value, DeferredTensor) or (
        isinstance(value, torch.Tensor)
        and value.is_cpu
        and value.dtype in TYPES
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_nested)
        and value.numel() > 0
    )


def layout_of(tensor: torch.Tensor) -> Layout:
    return tensor.placement if isinstance(tensor, DeferredTensor) else Layout.of(tensor)


def tiny(value: Any) -> Any:
    """What stands for an argument when a call is tried."""
    if not isinstance(value, torch.Tensor):
        return value
    if not is_plain(value):
        raise TypeError
    return specimen(layout_of(value), value.dtype)


def like(tried: torch.Tensor, shape: Sequence[int]) -> Layout:
    """The layout of a result, given that of the call on specimens."""
    if tried.dtype not in TYPES or 0 in shape:
        raise TypeError
    return in_order_of(Layout.of(tried), tuple(shape))


def _operand(value: Any) -> Any:
    if isinstance(value, DeferredTensor):
        return value.operand()
    return Operand.snapshot(value) if isinstance(value, torch.Tensor) else value


def _call(function: Callable[..., Any], arguments: Sequence[Any], mutates: bool) -> Call:
    operands = tuple(map(_operand, arguments))
    inputs = [a.expression for a in operands if type(a) is Operand]
    depth = 1 + max([node.depth for node in inputs if type(node) is Call], default=0)
    if depth > _LONGEST_CHAIN:
        raise OverflowError
    return Call(function, operands, mutates, depth)


def call(
    tried: torch.Tensor, shape: Sequence[int], function: Callable[..., Any], *arguments: Any
) -> DeferredTensor:
    """``function(*arguments)``, which gives new memory, as it gave ``tried`` for specimens."""
    return deferred(_call(function, arguments, False), like(tried, shape), tried.dtype)


def can_change(target: Any, *others: Any) -> bool:
    """Not if torch would complain of memory that overlaps, or give what happens to come out."""
    if not is_deferred(target) or (own := target.placement).repeats_values:
        return False
    shared = [o.placement for o in others if is_deferred(o) and o.buffer is target.buffer]
    return all(
        other == own or other.end <= own.offset or own.end <= other.offset for other in shared
    )


def change(function: Callable[..., Any], target: DeferredTensor, *arguments: Any) -> DeferredTensor:
    """``function(target, *arguments)``, which works in place."""
    buffer = target.buffer
    assert not isinstance(buffer.content, torch.Tensor)
    own = Operand(buffer.content, buffer.layout, None if target.is_whole else target.placement)
    buffer.content = _call(function, (own, *arguments), True)
    return target


def permuted(tensor: DeferredTensor, order: tuple[int, ...], tried: torch.Tensor) -> Any:
    """With its three channels in that order, or ``None`` if the engine cannot do that."""
    images = tensor.images()
    if images is None or (images.dtype, images.channels, len(order)) != (torch.uint8, 3, 3):
        return None
    redo, steps = partial(functions.permute, order), pillow.permute(order) or ()
    return extended(images, like(tried, tensor.shape), redo, *steps)


def replace_records(target: DeferredTensor, records: Sequence[Record]) -> bool:
    """Change its images in place, unless it shows only a part of each."""
    buffer, content = target.buffer, target.buffer.content
    if type(content) is not Images:
        return False
    if not target.is_whole:
        selection = select(buffer.layout, target.placement)
        if selection is None or selection.window or target.placement.repeats_values:
            return False
        new = dict(zip(selection.images, records, strict=True))
        records = [new.get(place, record) for place, record in enumerate(content.records)]
    buffer.content = Images(tuple(records), content.channels, content.dtype)
    return True


def extended(
    images: Images,
    layout: Layout,
    redo: Callable[[torch.Tensor], torch.Tensor],
    *steps: Step,
) -> DeferredTensor:
    """The images after some more steps, in new memory."""
    size = layout.shape[-2], layout.shape[-1]
    records = tuple([record.then(redo, *steps, size=size) for record in images.records])
    return deferred(Images(records, layout.shape[-3], images.dtype), layout, images.dtype)


class Conversion(NamedTuple):
    redo: Callable[[torch.Tensor], torch.Tensor]
    step: Step
    dtype: torch.dtype

    def of(self, images: Images) -> Images:
        records = [record.then(self.redo, self.step) for record in images.records]
        return Images(tuple(records), images.channels, self.dtype)


def _apply(function: Callable[..., Any], arguments: tuple[Any, ...], image: torch.Tensor) -> Any:
    return function(image, *arguments)


@lru_cache(256, typed=True)
def conversion(dtype: torch.dtype, function: Callable[..., Any], *arguments: Any) -> Conversion:
    """``function(image, *arguments)``, which converts each value alone, into new memory."""
    # The engine's three channels stay equal for a gray image, whose arguments have one number.
    step = common.convert(function, arguments, 3, dtype)
    return Conversion(partial(_apply, function, arguments), step, dtype)


def may_be_table(kind: Any, arguments: tuple[Any, ...], admits_new: bool = True) -> bool:
    known = _tables.setdefault(kind, set())
    if admits_new and len(known) < _TABLES_OF_A_KIND:
        known.add(arguments)
    return arguments in known
