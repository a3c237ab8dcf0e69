"""A function for each transform. If it returns false, it has drawn nothing and added nothing."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, functional, v2

from torchdali._image.effects.effects import Kind
from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts
from torchdali._torch.capture.pillow.core import is_size
from torchdali._torch.capture.shortcuts import draws
from torchdali._torch.capture.shortcuts.draft import Draft
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.steps import pillow as steps

Shortcut = Callable[[Any, Draft], bool]
SHORTCUTS: dict[type, Shortcut] = {}

_NAMES = "nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"  # In Pillow's order.
_FILTERS = {key: at for at, name in enumerate(_NAMES) for key in (name, InterpolationMode(name))}
_JITTERS = (
    (Kind.BRIGHTNESS, functional.adjust_brightness),
    (Kind.CONTRAST, functional.adjust_contrast),
    (Kind.SATURATION, functional.adjust_saturation),
    (Kind.HUE, functional.adjust_hue),
)
_ATTEMPTS = 10


def _shortcut(name: str) -> Callable[[Shortcut], Shortcut]:
    def register(function: Shortcut) -> Shortcut:
        for module in (v1, v2):  # A program may have put a class of its own under that name.
            if (cls := getattr(module, name)).__module__.startswith(module.__name__):
                SHORTCUTS[cls] = function
        return function

    return register


def _filter_of(transform: Any) -> int | None:
    """torchvision warns if it is asked not to antialias."""
    given = transform.interpolation
    is_name = type(given) is str and isinstance(transform, v2.Transform)
    is_known = is_name or type(given) is InterpolationMode
    return _FILTERS.get(given) if is_known and transform.antialias is not False else None


def _crop(draft: Draft, top: int, left: int, height: int, width: int) -> None:
    call = Image.Image.crop, (left, top, left + width, top + height)
    is_whole = height == draft.height and width == draft.width
    draft.add(call, *(() if is_whole else [common.crop(top, left, height, width)]))
    draft.height, draft.width = height, width


def _resize(draft: Draft, height: int, width: int, resample: int) -> None:
    if (extent := (draft.height, draft.width)) != (height, width):
        replay = steps.resize(extent, (height, width), resample, (0, 0, draft.width, draft.height))
        assert replay is not None
        draft.add((Image.Image.resize, (width, height), resample), *replay)
        draft.height, draft.width = height, width


@functools.lru_cache(64)
def _logarithms(narrowest: float, widest: float) -> list[float]:
    return torch.tensor([narrowest, widest], dtype=torch.float32, device="cpu").log().tolist()


@_shortcut("RandomResizedCrop")
def _random_resized_crop(transform: Any, draft: Draft) -> bool:
    size, scale, ratio = transform.size, transform.scale, transform.ratio
    if (resample := _filter_of(transform)) is None or not is_size(size):
        return False
    if not (len(ratio) == 2 and 0.01 < ratio[0] <= ratio[1] < 100 and 0 <= scale[0] <= scale[1]):
        return False
    rows, columns = draft.height, draft.width
    if min(rows * ratio[1], columns / ratio[0]) < 1:  # The last resort could be an empty window.
        return False
    own = transform.__dict__.get("_log_ratio")
    low, high = _logarithms(*ratio) if own is None else own.tolist()
    for _ in range(_ATTEMPTS):
        area = rows * columns * draws.uniform(scale[0], scale[1])
        aspect = draws.log_uniform(low, high)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = draws.below(rows - height + 1), draws.below(columns - width + 1)
            break
    else:
        height = round(columns / ratio[0]) if columns / rows < ratio[0] else rows
        width = round(rows * ratio[1]) if columns / rows > ratio[1] else columns
        top, left = (rows - height) // 2, (columns - width) // 2
    _crop(draft, top, left, height, width)
    _resize(draft, size[0], size[1], resample)
    return True


@_shortcut("Resize")
def _resize_to(transform: Any, draft: Draft) -> bool:
    size = [transform.size] if type(transform.size) is int else transform.size
    if (resample := _filter_of(transform)) is None or transform.max_size is not None:
        return False
    if type(size) in (list, tuple) and len(size) == 1 and type(short := size[0]) is int:
        rows, columns = draft.height, draft.width
        long = int(short * max(rows, columns) / min(rows, columns))
        size = (long, short) if columns <= rows else (short, long)
    if is_size(size):
        _resize(draft, size[0], size[1], resample)
    return is_size(size)


@_shortcut("CenterCrop")
def _center_crop(transform: Any, draft: Draft) -> bool:
    if not is_size(size := transform.size) or size[0] > draft.height or size[1] > draft.width:
        return False
    _crop(draft, round((draft.height - size[0]) / 2), round((draft.width - size[1]) / 2), *size)
    return True


def _flip(method: Image.Transpose, transform: Any, draft: Draft) -> bool:
    if draws.chance() < draws.single(transform.p):
        draft.add((Image.Image.transpose, method), *steps.transpose(method) or ())
    return True


_shortcut("RandomHorizontalFlip")(functools.partial(_flip, Image.Transpose.FLIP_LEFT_RIGHT))
_shortcut("RandomVerticalFlip")(functools.partial(_flip, Image.Transpose.FLIP_TOP_BOTTOM))


@_shortcut("RandomGrayscale")
def _random_grayscale(transform: Any, draft: Draft) -> bool:
    if draft.mode == "RGB" and draws.chance() < draws.single(transform.p):
        draft.add((functional.rgb_to_grayscale, 3), common.adjust(Kind.GRAY, 0, True))
        draft.keeps_info = False
    return draft.mode == "RGB"


@_shortcut("ColorJitter")
def _color_jitter(transform: Any, draft: Draft) -> bool:
    blends, hue = (transform.brightness, transform.contrast, transform.saturation), transform.hue
    for bounds in blends:
        if bounds is not None and not 0 <= bounds[0] <= bounds[1] < 1e6:
            return False
    if draft.mode != "RGB" or not (hue is None or -0.5 <= hue[0] <= hue[1] <= 0.5):
        return False
    order, ranges = torch.randperm(len(_JITTERS)).tolist(), (*blends, hue)
    factors = [None if bounds is None else draws.uniform(bounds[0], bounds[1]) for bounds in ranges]
    for at in order:
        if (factor := factors[at]) is not None:
            kind, function = _JITTERS[at]
            draft.add((function, factor), common.adjust(kind, factor, True))
    draft.keeps_info = draft.keeps_info and hue is None
    return True


@intercepts(functional.resized_crop)
def _resized_crop(
    img: Any,
    top: Any,
    left: Any,
    height: Any,
    width: Any,
    size: Any,
    interpolation: Any,
    antialias: Any,
) -> Any:
    """timm and others draw their own windows, and then call this."""
    if current.fetch is None or type(draft := Draft.of(img)) is not Draft:
        return NotImplemented
    is_plain = type(interpolation) is InterpolationMode and antialias is not False
    if not (is_plain and interpolation in _FILTERS and is_size(size) and is_size((width, height))):
        return NotImplemented
    if type(top) is not int or type(left) is not int:
        return NotImplemented
    if not (0 <= top <= draft.height - height and 0 <= left <= draft.width - width):
        return NotImplemented
    _crop(draft, top, left, height, width)
    _resize(draft, size[0], size[1], _FILTERS[interpolation])
    return draft.image()
