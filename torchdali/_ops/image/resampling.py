"""The arguments and the arithmetic of resizing filters."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.sampler.axis_resampling import resample_axes
from torchdali._image.sampler.sampling_plan import Resampling, spatial_axes
from torchdali._image.view import ImageOperator, ImageView
from torchdali._kernels.chain import Chain
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type, type_name
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.errors import require

# The two ends of the source region, and the output size.
Geometry = tuple[np.ndarray, np.ndarray, np.ndarray]
# By DALIInterpType: the radius in pixels when enlarging, and the filter that the kernels run.
_RADII = np.array([0.5, 1, 2, 3, 1, 1], np.float32)
_KERNEL_FILTERS = np.array([0, 1, 2, 3, 1, 5])


def _gaussian_radius(radius: np.ndarray) -> np.ndarray:
    """The radius with the rounding that it gets in DALI, on its way through sigma and a table.

    This filter still has weight at its radius, so the last bit decides which pixels it covers.
    """
    sigma = (radius.astype(np.float64) / 8**0.5).astype(np.float32)
    entries_per_pixel = np.float32(64) / (np.float32(32**0.5) * sigma)
    return np.float32(32) / entries_per_pixel


def _tie_anchor(
    extent: np.ndarray, ends: np.ndarray, size: np.ndarray, radius: np.ndarray, nearest: np.ndarray
) -> np.ndarray:
    """The pixel from which DALI counts coordinates, which decides how they round at a tie.

    It filters the cheaper axis first, and crops the other axes to the region before it does.
    """
    reach, taps = np.where(nearest, 0, radius), np.where(nearest, 1, np.ceil(2 * radius))
    first = np.floor(ends.min(axis=0) - reach).clip(0, extent)
    region = np.ceil(ends.max(axis=0) - reach + taps.astype(np.float32)).clip(0, extent) - first
    cost_per_pixel = taps * [1.2, 1.0, 1.4][-size.shape[1] :] + 3
    orders = np.array([*itertools.permutations(range(size.shape[1])[::-1])])
    costs = np.zeros((len(orders), len(size)))
    for cost, order in zip(costs, orders, strict=True):
        shape = region.copy()
        for axis in order:
            shape[:, axis] = size[:, axis]
            cost += cost_per_pixel[:, axis] * shape.prod(axis=1)
    first[np.arange(len(size)), orders[costs.argmin(axis=0), 0]] = 0
    return first.astype(np.int64)


class Resampler(ImageOperator):
    """An operator that resamples with a choice of filters."""

    interp_type: DALIInterpType | DataNode = DALIInterpType.INTERP_LINEAR
    min_filter: DALIInterpType | DataNode | None = None
    mag_filter: DALIInterpType | DataNode | None = None
    antialias: bool = True
    dtype: DType | None = None
    minibatch_size: int = 32
    temp_buffer_hint: int = 0

    ignored_arguments: ClassVar[Sequence[str]] = ("image_type",)

    def _filter(self, call: Call, name: str) -> np.ndarray:
        name = name if self.has(name) else "interp_type"
        filters = call.vectors(name, 1, np.int64)
        if name in call.arguments:
            known = (filters >= 0) & (filters < len(_RADII))
            require(known, lambda i: f"`{name}` is {filters[i, 0]}, which is not a filter")
        return filters

    def output_type(self, source: torch.dtype) -> torch.dtype:
        dtype = source if self.dtype is None else to_torch_type(self.dtype)
        if dtype not in (source, torch.float32):
            raise ValueError(
                f"`dtype` must be the input's ({type_name(source)}) or float32, "
                f"but is {type_name(dtype)}"
            )
        return dtype

    def resampling(
        self, call: Call, source: torch.dtype, extent: np.ndarray, geometry: Geometry
    ) -> Resampling:
        """Map the region of each ``extent`` onto the output size."""
        low, high, size = geometry
        quantise = self.output_type(source) == source
        step = (high - low) / np.maximum(size, 1).astype(np.float32)
        scale = abs(step)
        filters = self._filter(call, "min_filter")
        if self.has("min_filter", "mag_filter"):
            filters = np.where(scale > 1, filters, self._filter(call, "mag_filter"))
        widened = (filters != 0) & self.antialias
        radius = _RADII[filters] * np.where(widened, np.maximum(scale, 1), np.float32(1))
        if (gaussian := filters == DALIInterpType.INTERP_GAUSSIAN.value).any():
            radius = np.where(gaussian, _gaussian_radius(radius), radius)
        nearest, anchor = filters == DALIInterpType.INTERP_NN.value, 0
        # Only these filters jump at their ends.
        if (gaussian | nearest).any() and 1 < size.shape[1] < 4:
            ends = np.stack([low, high])
            anchor = _tie_anchor(extent, ends, size, radius, nearest) * (gaussian | nearest)
        filters = np.broadcast_to(_KERNEL_FILTERS[filters], step.shape)
        origin = low - np.float32(anchor)
        return Resampling(origin, step, radius, filters, quantise, anchor)

    def resample(
        self,
        call: Call,
        images: Batch | Deferred,
        view: ImageView,
        low: np.ndarray,
        high: np.ndarray,
        size: np.ndarray,
    ) -> Deferred:
        """Apply ``resampling`` to ``images``, of which ``view`` is the unchanged view."""
        view.require_pixels(size, "the image is empty")
        plan = self.resampling(call, view.dtype, view.size, (low, high, size))
        if "D" not in view.layout:
            view.resample(plan, size)
            return view
        chain = Chain.of(images, call.workspace).reshape(view.shapes, view.layout)
        return resample_axes(chain, spatial_axes(view.layout), plan, size)
