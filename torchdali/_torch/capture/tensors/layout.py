"""Where a tensor's values lie in its memory.

Whether ``reshape`` or ``contiguous`` copies, and so what a later change in place reaches, depends
on strides. A deferred tensor therefore has those that the real one would have. They come from
torch itself, which makes each call on a stand-in without values, or on a tiny one.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import torch

_MEMORY = torch.empty(1 << 60, dtype=torch.uint8, device="meta")
_CACHED = 512


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    def stand_in(self) -> torch.Tensor:
        """A tensor without values, to take views of."""
        return _MEMORY.as_strided(*self)

    def view_of(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.as_strided(self.shape, self.strides, whole.storage_offset() + self.offset)

    def arrange(self, values: torch.Tensor) -> torch.Tensor:
        """The values with these strides. They are only copied if they have others."""
        pairs = zip(self.shape, self.strides, values.stride(), strict=True)
        if all(size == 1 or wanted == given for size, wanted, given in pairs):
            return values
        return values.new_empty_strided(self.shape, self.strides).copy_(values)

    @property
    def end(self) -> int:
        steps = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + sum(steps) + 1

    @property
    def repeats_values(self) -> bool:
        return any(n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True))


def is_view(result: torch.Tensor) -> bool:
    """Whether a call on a stand-in has made no copy."""
    return result._base is _MEMORY


def planar(channels: int, height: int, width: int) -> Layout:
    return Layout(torch.Size((channels, height, width)), (height * width, width, 1))


def interleaved(channels: int, height: int, width: int) -> Layout:
    return Layout(torch.Size((channels, height, width)), (1, width * channels, channels))


@lru_cache(_CACHED)
def in_order_of(model: Layout, shape: tuple[int, ...]) -> Layout:
    """Dense memory for ``shape``, whose axes are nested like those of ``model``."""
    axes = [
        (s, n) for m, s, n in zip(model.shape, model.strides, shape, strict=True) if m > 1 and s
    ]
    strides = (own and math.prod([n for s, n in axes if s < own]) for own in model.strides)
    return Layout(torch.Size(shape), tuple(strides))


@lru_cache(_CACHED)
def shrunk(layout: Layout) -> Layout:
    """At most two values along each axis. torch lays out its results as it does for ``layout``."""
    small = in_order_of(layout, tuple([min(size, 2) for size in layout.shape]))
    if layout.end - layout.offset == math.prod(layout.shape):
        return small
    return Layout(small.shape, tuple([2 * stride for stride in small.strides]))


def ones(layout: Layout, dtype: torch.dtype) -> torch.Tensor:
    return layout.view_of(torch.ones(layout.end, dtype=dtype, device="cpu"))


@lru_cache(_CACHED)
def _shared_ones(layout: Layout, dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return ones(layout, dtype)


def specimen(layout: Layout, dtype: torch.dtype) -> torch.Tensor:
    """A tiny tensor that shows the type and the layout of a result. Its values mean nothing."""
    return _shared_ones(shrunk(layout), dtype)


class Selection(NamedTuple):
    """Attributes:

    images: their places in the memory.
    window: the top, left, height and width, unless the images are whole.
    """

    images: list[int]
    window: tuple[int, int, int, int] | None


def select(base: Layout, view: Layout) -> Selection | None:
    """What a view shows of the images in ``base``, if it is the same window of some of them.

    It must have all their channels, or repeat the only one.
    """
    if len(view.shape) < 3:
        return None
    sides, steps = base.shape[-3:], base.strides[-3:]
    image = math.prod(sides)
    if len(base.shape) > 3 and _places(base, image) != [*range(math.prod(base.shape[:-3]))]:
        return None
    corner: list[int] = []
    for side, step, size, stride in zip(
        sides, steps, view.shape[-3:], view.strides[-3:], strict=True
    ):
        start = view.offset % image // step % side
        is_spread = not corner and (side, size, stride) == (1, 3, 0)
        if not is_spread and (start + size > side or (size > 1 and stride != step)):
            return None
        corner.append(start)
    if view.shape[-3] < sides[0] or (places := _places(view, image)) is None:
        return None
    height, width = view.shape[-2:]
    return Selection(
        places, None if (height, width) == sides[1:] else (corner[1], corner[2], height, width)
    )


@lru_cache(_CACHED)
def _places(layout: Layout, image: int) -> list[int] | None:
    axes = [(n, s) for n, s in zip(layout.shape[:-3], layout.strides, strict=False) if n > 1]
    if any(stride % image for _, stride in axes):
        return None
    steps = ([index * stride // image for index in range(size)] for size, stride in axes)
    return [layout.offset // image + sum(place) for place in itertools.product(*steps)]
