"""The Laplacian: a sum of smoothed second derivatives."""

import functools
import math

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.colour_kernel import transform_colours
from torchdali._ops.filters.base import Grid, grid_of, odd_sizes, per_axis, with_eager_layout
from torchdali._ops.filters.filter_kernel import correlate
from torchdali._ops.filters.separable_kernel import Windows, slide_windows
from torchdali._ops.filters.sliding import Fold
from torchdali._runtime.batch import Batch

_WIDEST_WINDOW = 31
# Up to this many weights, one pass with a whole filter does less than one for each derivative.
_LARGEST_WHOLE_FILTER = 49
# The row for each odd size is that of its radius.
_SMOOTHING = np.array(
    [[math.comb(n, k) for k in range(_WIDEST_WINDOW)] for n in range(0, _WIDEST_WINDOW, 2)], float
)
_DERIVATIVE = np.diff(np.roll(_SMOOTHING, 1, axis=0), 2, prepend=np.zeros((len(_SMOOTHING), 2)))


class Laplacian(ChainOperator, path="Laplacian"):
    """Sums the second derivatives along every axis but F and C, each smoothed along the others.

    Beyond its edge pixels, the image is mirrored. Sizes and scales are given for all axes, or for
    each from the outermost on.

    Args:
        window_size: of the derivative along an axis; odd, from 3 to 31.
        smoothing_size: of the binomial smoothing along an axis; odd, from 1 (none) to 31. By
            default each derivative is smoothed with its own ``window_size``.
        scale: multiplies the derivative along an axis.
        normalized_kernel: scale each derivative so that it gives 2 for ``x**2``.
        dtype: of the result; by default the input's, which may cut off negative values.
    """

    window_size: Ints | DataNode = 3
    smoothing_size: Ints | DataNode | None = None
    scale: Floats | DataNode = 1.0
    normalized_kernel: bool = False
    dtype: DType | None = None

    def check(self) -> None:
        if self.normalized_kernel and self.has("scale"):
            raise ValueError("give either `scale` or `normalized_kernel`, not both")

    def transform(self, call: Call, images: Chain) -> Chain:
        chain = with_eager_layout(call, images)
        dtype = number_type(chain.dtype, self.dtype)
        with grid_of(call, chain) as (frames, grid):
            # By frame, derivative and axis.
            radii = np.empty((frames.batch_size, grid.rank, grid.rank), np.int64)
            own = odd_sizes(frames, "window_size", grid.rank, 3, _WIDEST_WINDOW) // 2
            radii[:] = own[:, :, None]
            if self.has("smoothing_size"):
                sizes = odd_sizes(frames, "smoothing_size", grid.rank, 1, _WIDEST_WINDOW)
                radii[:] = sizes[:, None] // 2
                radii[:, range(grid.rank), range(grid.rank)] = own
            if self.normalized_kernel:
                scales = 4.0 ** (1 - radii.sum(axis=2))
            else:
                scales = per_axis(frames, "scale", grid.rank, float) * np.ones(grid.rank)
            # The routes round differently, so the choice must not depend on the batch.
            is_fixed = len(radii) and not call.arguments.keys() & {"window_size", "smoothing_size"}
            gain = 4.0 ** radii[0].sum(axis=1).max() if is_fixed else math.inf
            if _loses_levels(chain.dtype, dtype, 4 if self.normalized_kernel else gain):
                return _by_derivatives(chain, grid, radii, scales, dtype, Fold.UNFUSED_SUM)
            if is_fixed and (2 * radii[0].max(axis=0) + 1).prod() <= _LARGEST_WHOLE_FILTER:
                return _in_one_pass(chain, grid, radii[0], scales, dtype)
            return _by_derivatives(chain, grid, radii, scales, dtype, Fold.WEIGHTED_SUM)


def _loses_levels(source: torch.dtype, target: torch.dtype, gain: float) -> bool:
    """Whether sums can be so large that the order of their roundings shows in an integer result."""
    if source.is_floating_point or target.is_floating_point:
        return False
    return torch.iinfo(source).max * gain > 2**22


@functools.lru_cache(64)
def _patterns(radii: tuple[tuple[int, ...], ...]) -> np.ndarray:
    """A filter for each derivative, all of one shape."""
    reach = np.max(radii, axis=0)
    patterns = []
    for derivative, row in enumerate(radii):
        windows = [
            np.pad(
                (_DERIVATIVE if axis == derivative else _SMOOTHING)[r, : 2 * r + 1], reach[axis] - r
            )
            for axis, r in enumerate(row)
        ]
        patterns.append(functools.reduce(np.multiply.outer, windows))
    return np.stack(patterns)


def _in_one_pass(
    images: Chain, grid: Grid, radii: np.ndarray, scales: np.ndarray, dtype: torch.dtype
) -> Chain:
    patterns = _patterns(tuple(map(tuple, radii.tolist())))
    weights = np.einsum("nd,d...->n...", scales, patterns).astype(np.float32)
    filters = Batch.from_numpy(weights)
    return correlate(images, grid, filters, filters.shapes >> 1, dtype)


def _by_derivatives(
    images: Chain, grid: Grid, radii: np.ndarray, scales: np.ndarray, dtype: torch.dtype, fold: Fold
) -> Chain:
    images = Chain.of(images.compute(), images.workspace)  # Each derivative reads it.
    scales_last = fold is Fold.UNFUSED_SUM

    def derivative(axis: int) -> Batch:
        reach = radii[:, axis]
        weights = _SMOOTHING[reach]
        factors = 1 if scales_last else scales[:, axis, None]
        weights[:, axis] = _DERIVATIVE[reach[:, axis]] * factors
        starts = np.arange(reach.size).reshape(reach.shape) * _WIDEST_WINDOW
        table = weights.astype(np.float32).ravel()
        windows = Windows(2 * reach + 1, reach, fold, weights=table, starts=starts)
        sums = slide_windows(images, grid, windows, torch.float32)
        if scales_last:
            sums = _scaled(sums, grid.shapes, scales[:, axis], torch.float32)
        return sums.compute()

    total = derivative(0)
    for axis in range(1, grid.rank):
        total.data.add_(derivative(axis).data)
    chain = Chain.of(total, images.workspace)
    if dtype == torch.float32:
        return chain
    return _scaled(chain, total.shapes, np.ones(len(total)), dtype)


def _scaled(values: Chain, shapes: np.ndarray, factors: np.ndarray, dtype: torch.dtype) -> Chain:
    return transform_colours(values, shapes, factors[:, None, None], np.zeros(1), dtype)
