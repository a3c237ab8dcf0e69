"""Gaussian blur."""

import numpy as np

from torchdali._graph.arguments import DType, Floats, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.filters.base import grid_of, per_axis, with_eager_layout
from torchdali._ops.filters.separable_kernel import Windows, slide_windows
from torchdali._runtime.batch import starts_of
from torchdali._runtime.errors import require, require_values

_WIDEST_WINDOW = 32767


class GaussianBlur(ChainOperator, path="GaussianBlur"):
    """Blurs along every axis but F and C. Beyond its edge pixels, the image is mirrored.

    In a pipeline a sample without a layout has no channels: all its axes are blurred. In an eager
    call a 3-D tensor is HWC.

    Args:
        sigma: the standard deviation in pixels, for all axes or for each from the outermost on.
            Where it is 0, it is ``0.3 * (radius - 1) + 0.8``.
        window_size: an odd width, for all axes or for each. Where it is 0, the radius is
            ``ceil(3 * sigma)``.
        dtype: of the result; by default the input's. Sums are float32.
    """

    sigma: Floats | DataNode = 0.0
    window_size: Ints | DataNode = 0
    dtype: DType | None = None

    def check(self) -> None:
        if not self.has("sigma", "window_size"):
            raise ValueError("give `sigma`, `window_size` or both")

    def transform(self, call: Call, images: Chain) -> Chain:
        chain = with_eager_layout(call, images)
        with grid_of(call, chain) as (frames, grid):
            sigmas = per_axis(frames, "sigma", grid.rank, np.float32)
            sizes = per_axis(frames, "window_size", grid.rank)
            windows = _bells(*self._completed(sigmas, sizes))
            return slide_windows(chain, grid, windows, number_type(chain.dtype, self.dtype))

    def _completed(self, sigmas: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of the two, with its zeros worked out from the other."""
        require_values(sigmas >= 0, "`sigma` must be 0 or more", sigmas)
        taps = 2 * np.ceil(3 * np.minimum(sigmas, _WIDEST_WINDOW)).astype(np.int64) + 1
        require(
            (sigmas > 0) | (sizes != 0), lambda i: "`sigma` and `window_size` must not both be 0"
        )
        if self.has("window_size"):
            taps = np.where(sizes == 0, taps, sizes)
            require_values(
                (taps > 0) & (taps % 2 == 1), "`window_size` must be odd and positive", sizes
            )
            sigmas = np.where(sigmas == 0, 0.3 * (taps // 2 - 1) + 0.8, sigmas)
        require(
            taps <= _WIDEST_WINDOW,
            lambda i: f"`sigma` or `window_size` makes a window wider than {_WIDEST_WINDOW}",
        )
        return sigmas, taps


def _bells(sigmas: np.ndarray, taps: np.ndarray) -> Windows:
    counts, radii = taps.ravel(), taps >> 1
    starts = starts_of(counts)
    distances = np.arange(counts.sum()) - (starts + radii.ravel()).repeat(counts)
    # Below this the neighbours weigh nothing anyway, and the exponent would overflow.
    falloff = (-0.5 / np.maximum(sigmas.ravel(), 0.01, dtype=np.float64) ** 2).astype(np.float32)
    weights = np.exp(np.square(distances.astype(np.float32)) * falloff.repeat(counts))
    weights /= np.add.reduceat(weights, starts).repeat(counts)
    return Windows(taps, radii, weights=weights, starts=starts.reshape(taps.shape))
