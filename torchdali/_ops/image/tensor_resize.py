"""Resizing along any axes of a tensor."""

from dataclasses import replace
from typing import Literal

import numpy as np

from torchdali._graph.arguments import Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.sampler.axis_resampling import resample_axes
from torchdali._kernels.chain import Chain
from torchdali._ops.image.resampling import Geometry
from torchdali._ops.image.sizes import RegionResampler, complete_size
from torchdali._ops.image.windows import require_fractions
from torchdali._ops.structure.axes import named_axes, numbered_axes
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.errors import require


class TensorResize(RegionResampler, path="TensorResize", aliases=("experimental.TensorResize",)):
    """Resizes any axes of tensors. The filters, ``mode`` and the region are as in ``resize``.

    Args:
        sizes: the new extents. One of 0 follows from the others, and a negative one flips.
        scales: the same as multiples of the whole input's extents, even if there is a region.
        axes, axis_names: the axes that the other arguments refer to; by default all. The rest
            ask for their present extents, which "not_larger" and "not_smaller" may overrule.
        size_rounding: how an extent becomes whole.
        alignment: the point of the region, from 0 (start) to 1 (end), that stays in its place
            when ``subpixel_scale`` fits the region to the rounded size.
    """

    sizes: Floats | DataNode | None = None
    scales: Floats | DataNode | None = None
    axes: Ints | None = None
    axis_names: str | None = None
    size_rounding: Literal["round", "truncate", "ceil"] = "round"
    alignment: Floats | DataNode = 0.5

    inputs = ("data",)
    sample_rank = None
    exactly_one_of = (("sizes", "scales"),)
    at_most_one_of = (("axes", "axis_names"),)

    def check(self) -> None:
        super().check()
        if self.has("scales") and self.mode in ("not_larger", "not_smaller"):
            raise ValueError(f"`scales` cannot be combined with the mode {self.mode!r}")

    def _axes(self, data: Batch | Deferred) -> list[int]:
        if self.axis_names is not None:
            axes = named_axes(self.axis_names, data.layout)
        else:
            given = range(data.ndim) if self.axes is None else as_tuple(self.axes)
            axes = numbered_axes(given, data.ndim)
        if not axes:
            raise ValueError("there must be at least one axis to resize")
        return axes

    def _geometry(self, call: Call, extent: np.ndarray, axes: list[int]) -> Geometry:
        def over_all_axes(name: str, default: np.ndarray | float) -> np.ndarray:
            values = np.full(extent.shape, default, np.float32)
            values[:, axes] = call.vectors(name, len(axes))
            return values

        whole = extent.astype(np.float32)
        low, high = np.zeros_like(whole), whole.copy()
        low[:, axes], high[:, axes] = self.region(call, extent[:, axes])
        if self.has("sizes"):
            wanted = over_all_axes("sizes", whole)
        else:
            wanted = over_all_axes("scales", 1) * whole
        require(np.isfinite(wanted), lambda i: f"cannot resize to {wanted[i].tolist()}")
        limit = over_all_axes("max_size", 0) if self.has("max_size") else None
        wanted = complete_size(wanted, high - low, self.mode, limit)
        # As in DALI, an alignment puts the axes that it does not refer to at their start.
        elsewhere = 0 if self.has("alignment") else 0.5
        alignment = over_all_axes("alignment", elsewhere).astype(np.float64)
        require_fractions(alignment[:, axes], "`alignment`")
        return self.fit(extent, low, high, wanted, self.size_rounding, alignment)

    def run(self, call: Call, data: Batch | Deferred) -> Deferred:
        extent = data.shapes
        low, high, size = self._geometry(call, extent, self._axes(data))
        first, last = _filtered_axes((size != extent) | (low != 0) | (high != extent))
        axes = list(range(first.min(), last.max() + 1))
        geometry = low[:, axes], high[:, axes], size[:, axes]
        if data.layout == "HWC" and axes == [0, 1] and size.all() and size[:, 2].max() <= 4:
            return self.resample(call, data, self.view(call, data), *geometry)
        plan = self.resampling(call, data.dtype, extent[:, axes], geometry)
        filtered = (first[:, None] <= axes) & (last[:, None] >= axes)
        plan = replace(plan, filter=np.where(filtered, plan.filter, DALIInterpType.INTERP_NN.value))
        chain = Chain.of(data, call.workspace)
        return resample_axes(chain, axes, plan, size[:, axes], last - axes[0])


def _filtered_axes(changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last axis that each sample is filtered along.

    As in DALI they are at least two, which shows with the Gaussian: it also blurs at scale 1.
    """
    end = changed.shape[1] - 1
    first = np.where(changed.any(axis=1), changed.argmax(axis=1), end)
    last = np.minimum(np.maximum(end - changed[:, ::-1].argmax(axis=1), first + 1), end)
    return np.maximum(np.minimum(first, last - 1), 0), last
