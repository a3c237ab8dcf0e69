"""Filters that pick the least, the middle or the greatest value of a rectangle."""

from typing import Annotated, ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import Amount, Ints, one_of
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.borders import OPENCV_BORDERS, Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.filters.base import anchors_in, grid_of, odd_sizes, per_axis
from torchdali._ops.filters.median_kernel import medians
from torchdali._ops.filters.separable_kernel import Windows, slide_windows
from torchdali._ops.filters.sliding import Fold
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require_values

_EXACT_IN_FLOAT32 = torch.uint8, torch.int8, torch.uint16, torch.int16, torch.float16, torch.float32
_WIDEST_MEDIAN = 255
# A window holds its own pixel, so repeats of the edge change no extreme.
_BORDERS = OPENCV_BORDERS | {"constant": Border.CLAMP}


class _RankFilter(ChainOperator):
    layouts = ("HWC", "CHW", "FHWC", "FCHW", "HW", "FHW")

    def chain(self, call: Call, data: Batch | Deferred) -> Chain:
        require_type(data.dtype, *_EXACT_IN_FLOAT32)
        return super().chain(call, data)


class MedianBlur(_RankFilter, path="MedianBlur", aliases=("experimental.MedianBlur",)):
    """Replaces each value by the median of a window in its channel. Edge pixels are repeated.

    Args:
        window_size: (width, height), or one number for both; odd, and at most 255.
    """

    window_size: Ints | DataNode = (3, 3)

    def transform(self, call: Call, images: Chain) -> Chain:
        with grid_of(call, images) as (frames, grid):
            sizes = odd_sizes(frames, "window_size", 2, 1, _WIDEST_MEDIAN)
            return medians(images, grid, sizes[:, ::-1])


class _Morphology(_RankFilter):
    mask_size: Ints | DataNode = (3, 3)
    anchor: Ints | DataNode = (-1, -1)
    iterations: Amount = 1
    border_mode: Annotated[str, one_of(*_BORDERS)] = "constant"

    fold: ClassVar[Fold]

    def transform(self, call: Call, images: Chain) -> Chain:
        with grid_of(call, images) as (frames, grid):
            sizes = per_axis(frames, "mask_size", 2)
            require_values((sizes > 0) & (sizes < 2**31), "`mask_size` must be positive", sizes)
            anchors = anchors_in(frames, sizes, 2, "mask")
            sizes, anchors = sizes[:, ::-1], anchors[:, ::-1]  # They are given as (x, y).
            # Under any border, reaching further finds no new values.
            furthest = 2 * grid.extents[:, 1:3]
            before = np.minimum(anchors * self.iterations, furthest)
            after = np.minimum((sizes - 1 - anchors) * self.iterations, furthest)
            windows = Windows(before + after + 1, before, self.fold, _BORDERS[self.border_mode])
            return slide_windows(images, grid, windows, images.dtype)


class Dilate(_Morphology, path="Dilate", aliases=("experimental.Dilate",)):
    """Replaces each value by the greatest in a rectangle of its channel.

    Args:
        mask_size: (width, height), or one number for both.
        anchor: the (x, y) in the rectangle that lies on the pixel; -1 means ``size // 2``.
        iterations: the rectangle reaches this many times as far in each direction.
        border_mode: what lies beyond ``abcd``: ``"constant"`` (nothing that counts),
            ``"replicate"`` (ddd), ``"reflect"`` (dcb), ``"reflect_101"`` (cba) or ``"wrap"`` (abc).
    """

    fold = Fold.GREATEST


class Erode(_Morphology, path="Erode", aliases=("experimental.Erode",)):
    """Replaces each value by the least in a rectangle. The arguments are those of ``dilate``."""

    fold = Fold.LEAST
