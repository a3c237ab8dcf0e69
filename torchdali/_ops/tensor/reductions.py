"""Statistics of each sample, along any of its axes."""

from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.axes import named_axes, numbered_axes
from torchdali._ops.structure.base import Structural
from torchdali._ops.tensor.reduction_kernel import Reduction, reduce, reduced_shapes
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.errors import require


def real_type(source: torch.dtype) -> torch.dtype:
    return torch.float64 if source == torch.float64 else torch.float32


class AlongAxes(Structural):
    """An operator that works along ``axes`` or ``axis_names``; by default along all axes."""

    axes: Ints | None = None
    axis_names: str | None = None

    at_most_one_of = (("axes", "axis_names"),)

    def chosen_axes(self, data: Batch | Deferred) -> tuple[int, ...]:
        """In order, and not negative."""
        if self.axis_names is not None:
            return tuple(sorted(named_axes(self.axis_names, data.layout)))
        axes = range(data.ndim) if self.axes is None else as_tuple(self.axes)
        return tuple(sorted(numbered_axes(axes, data.ndim)))


class Reduce(AlongAxes):
    keep_dims: bool = False

    def reduction(self, source: torch.dtype, counts: np.ndarray) -> Reduction:
        """``counts`` is the number of elements that go into each value of a sample's result."""
        raise NotImplementedError

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        axes = self.chosen_axes(data)
        reduction = self.reduction(data.dtype, volumes(data.shapes[:, axes]))
        return self.reduce(call, data, axes, reduction)

    def reduce(
        self, call: Call, data: Batch | Deferred, axes: tuple[int, ...], reduction: Reduction
    ) -> Chain:
        result = reduce(Chain.of(data, call.workspace), axes, reduction)
        if self.keep_dims:
            return result
        kept = [axis for axis in range(data.ndim) if axis not in axes]
        layout = data.layout and "".join(data.layout[axis] for axis in kept)
        return result.reshape(result.shapes.take(kept, axis=1), layout)


class Min(Reduce, path="reductions.Min"):
    """The smallest element along ``axes`` or ``axis_names``; by default of the whole sample.

    NaN is passed over, and the result is at most the type's largest finite value, which is also
    the minimum of no elements. With ``keep_dims`` the reduced axes stay, with an extent of 1.
    """

    def reduction(self, source: torch.dtype, counts: np.ndarray) -> Reduction:
        return Reduction("MIN", source)


class Max(Reduce, path="reductions.Max"):
    """The largest element along ``axes`` or ``axis_names``; by default of the whole sample.

    NaN is passed over, and the result is at least the type's lowest finite value, which is also
    the maximum of no elements. With ``keep_dims`` the reduced axes stay, with an extent of 1.
    """

    def reduction(self, source: torch.dtype, counts: np.ndarray) -> Reduction:
        return Reduction("MAX", source)


class Sum(Reduce, path="reductions.Sum"):
    """The sum along ``axes`` or ``axis_names``; by default of the whole sample.

    Args:
        dtype: by default int64 or uint64 for integers. A sum of integers wraps if it does not fit.
        keep_dims: keep the reduced axes, with an extent of 1.
    """

    dtype: DType | None = None

    def reduction(self, source: torch.dtype, counts: np.ndarray) -> Reduction:
        if self.dtype is not None:
            return Reduction("SUM", to_torch_type(self.dtype))
        whole = torch.int64 if source.is_signed else torch.uint64
        return Reduction("SUM", real_type(source) if source.is_floating_point else whole)


class Mean(Reduce, path="reductions.Mean"):
    """The mean along ``axes`` or ``axis_names``; by default of the whole sample.

    Args:
        dtype: by default float32, or float64 for float64 data. Integers are rounded, and saturate.
        keep_dims: keep the reduced axes, with an extent of 1.
    """

    dtype: DType | None = None

    squares: ClassVar[bool] = False
    root: ClassVar[bool] = False

    def reduction(self, source: torch.dtype, counts: np.ndarray) -> Reduction:
        dtype = real_type(source) if self.dtype is None else to_torch_type(self.dtype)
        return Reduction("SUM", dtype, self.squares, divisors=counts, root=self.root)


class MeanSquare(Mean, path="reductions.MeanSquare"):
    """The mean of the squares. The arguments are those of ``reductions.mean``."""

    squares = True


class RMS(MeanSquare, path="reductions.RMS"):
    """The root of the mean of the squares. The arguments are those of ``reductions.mean``."""

    root = True


class Variance(Reduce, path="reductions.Variance"):
    """The mean squared distance from the second input, along ``axes`` or ``axis_names``.

    The second input is one number, or one for each element of the result.

    Args:
        ddof: the sum is divided by the number of elements less this.
        keep_dims: keep the reduced axes, with an extent of 1.
    """

    ddof: int = 0

    inputs = ("data", "mean")
    root: ClassVar[bool] = False

    def run(self, call: Call, data: Batch | Deferred, mean: Batch) -> Chain:  # type: ignore[override]
        axes = self.chosen_axes(data)
        given, wanted = mean.sizes, volumes(reduced_shapes(data.shapes, axes))
        require(
            (given == 1) | (given == wanted),
            lambda i: f"the mean has {given[i]} values, but the result has {wanted[i]}",
        )
        divisors = volumes(data.shapes[:, axes]) - self.ddof
        reduction = Reduction("SUM", real_type(data.dtype), True, mean, divisors, self.root)
        return self.reduce(call, data, axes, reduction)


class StdDev(Variance, path="reductions.StdDev"):
    """The root of ``reductions.variance``, whose inputs and arguments it takes."""

    root = True
