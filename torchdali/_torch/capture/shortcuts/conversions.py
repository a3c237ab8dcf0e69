"""Runs of transforms that only make and scale a tensor. What they record once is used again."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._torch.capture.pillow.core import around
from torchdali._torch.capture.shortcuts.draft import Draft
from torchdali._torch.capture.tensors.expression import Images
from torchdali._torch.capture.tensors.tensor import Buffer, DeferredTensor, view_of

_MOST_KNOWN = 1024
_known: dict[tuple[Any, ...], tuple[Any, ...]] = {}


def _numbers(values: Any) -> tuple[Any, ...]:
    return tuple(values.tolist() if isinstance(values, torch.Tensor) else values)


def _of_normalize(transform: Any) -> Any:
    return _numbers(transform.mean), _numbers(transform.std), transform.inplace


# For each class, all that its result depends on.
SETTINGS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((v1.ToTensor, v1.PILToTensor, v2.ToTensor, v2.PILToTensor), lambda _: None),
    **dict.fromkeys((v2.ToImage, v2.ToPureTensor), lambda _: None),
    **dict.fromkeys((v1.ConvertImageDtype, v2.ConvertImageDtype), lambda own: own.dtype),
    **dict.fromkeys((v1.Normalize, v2.Normalize), _of_normalize),
    v2.ToDtype: lambda own: (
        (*own.dtype.items(),) if isinstance(own.dtype, dict) else own.dtype,
        own.scale,
    ),
}


def _call(transforms: Sequence[Any], value: Any) -> Any:
    for transform in transforms:
        value = transform(value)
    return value


def _redo(transforms: Sequence[Any], core: Any) -> torch.Tensor:
    return _call(transforms, around(core)).as_subclass(torch.Tensor)


def converted(transforms: Sequence[Any], draft: Draft) -> Any:
    """What the transforms make of it."""
    try:
        settings = [(type(each), SETTINGS[type(each)](each)) for each in transforms]
        known = _known.get(key := (draft.mode, draft.height, draft.width, *settings))
    except TypeError:  # Their arguments are unusual, or wrong.
        return _call(transforms, draft.image())
    if known is not None:
        redo, steps, channels, layout, dtype, is_image = known
        images = Images((draft.record().then(redo, *steps),), channels, dtype)
        return view_of(Buffer(images, layout, dtype), layout, is_image)
    result, done = _call(transforms, draft.image()), len(draft.record().steps or ())
    found = result.images() if isinstance(result, DeferredTensor) and result.is_whole else None
    if found is not None and (steps := found.records[0].steps) and len(_known) < _MOST_KNOWN:
        redo, is_image = (
            partial(_redo, copy.deepcopy(transforms)),
            isinstance(result, tv_tensors.Image),
        )
        _known[key] = redo, steps[done:], found.channels, result.placement, found.dtype, is_image
    return result
