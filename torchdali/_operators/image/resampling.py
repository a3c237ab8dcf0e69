"""The arguments and the arithmetic of resizing: which filter, and which output size."""

import itertools
from typing import ClassVar, Literal

import numpy as np
import torch

from torchdali._core.dtypes import to_torch_type, type_name
from torchdali._core.enums import DALIInterpType
from torchdali._core.errors import require
from torchdali._graph.arguments import DType, Floats
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.sampling_plan import Resampling
from torchdali._operators.image.view import ImageOperator, ImageView

# By DALIInterpType: the radius in pixels when enlarging, and the filter that the kernels run.
_RADII = np.array([0.5, 1, 2, 3, 1, 1], np.float32)
_KERNEL_FILTERS = np.array([0, 1, 2, 3, 1, 5])
_MAX_EXTENT = 1 << 22
# Filters grow with the region, so this also bounds the time that one output pixel can take.
_MAX_REGION = 1 << 23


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

    former_arguments: ClassVar[dict[str, str | None]] = {"image_type": None}

    def _filter(self, call: Call, name: str) -> np.ndarray:
        name = name if self.has(name) else "interp_type"
        filters = call.vectors(name, 1, np.int64)
        if name in call.arguments:
            known = (filters >= 0) & (filters < len(_RADII))
            require(known, lambda i: f"`{name}` is {filters[i, 0]}, which is not a filter")
        return filters

    def resample(
        self, call: Call, view: ImageView, low: np.ndarray, high: np.ndarray, size: np.ndarray
    ) -> None:
        """Map the region from ``low`` to ``high`` of each image onto ``size`` pixels."""
        dtype = view.dtype if self.dtype is None else to_torch_type(self.dtype)
        if dtype not in (view.dtype, torch.float32):
            raise ValueError(
                f"`dtype` must be the input's ({type_name(view.dtype)}) or float32, "
                f"but is {type_name(dtype)}"
            )
        require(view.size.all(axis=1) | ~size.all(axis=1), lambda i: "the image is empty")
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
        if (gaussian | nearest).any():  # Only these filters jump at their ends.
            ends = np.stack([low, high])
            anchor = _tie_anchor(view.size, ends, size, radius, nearest) * (gaussian | nearest)
        filters = np.broadcast_to(_KERNEL_FILTERS[filters], step.shape)
        origin = low - np.float32(anchor)
        view.resample(Resampling(origin, step, radius, filters, dtype == view.dtype, anchor), size)


class SizedResampler(Resampler):
    """A resampler whose output size and source region are given as in ``resize``."""

    size: Floats | DataNode | None = None
    resize_x: float | DataNode = 0.0
    resize_y: float | DataNode = 0.0
    resize_z: float | DataNode = 0.0
    resize_shorter: float | DataNode | None = None
    resize_longer: float | DataNode | None = None
    mode: Literal["default", "stretch", "not_larger", "not_smaller"] = "default"
    max_size: Floats | None = None
    roi_start: Floats | DataNode | None = None
    roi_end: Floats | DataNode | None = None
    roi_relative: bool = False
    subpixel_scale: bool = True

    def check(self) -> None:
        super().check()
        ways = [self.has(name) for name in ("size", "resize_shorter", "resize_longer")]
        if sum(ways) + self.has("resize_x", "resize_y", "resize_z") != 1:
            raise ValueError(
                "give the size in exactly one way: `size`, `resize_shorter`, `resize_longer`, "
                "or `resize_x`, `resize_y` and `resize_z`"
            )
        if self.has("mode") and self.has("resize_shorter", "resize_longer"):
            raise ValueError("`mode` cannot be combined with `resize_shorter` or `resize_longer`")
        if self.has("roi_start") != self.has("roi_end"):
            raise ValueError("`roi_start` and `roi_end` must be given together")

    def _region(self, call: Call, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whole = extent.astype(np.float32)
        if not self.has("roi_start"):
            return np.zeros_like(whole), whole
        low, high = (call.vectors(name, extent.shape[1]) for name in ("roi_start", "roi_end"))
        if self.roi_relative:
            low, high = low * whole, high * whole
        require(
            np.maximum(abs(low), abs(high)) < _MAX_REGION,
            lambda i: f"the region from {low[i].tolist()} to {high[i].tolist()} is out of range",
        )
        # A region without extent would make the scale infinite.
        nudge = np.where(abs(high - low) < 1e-3, np.float32(5e-4), np.float32(0))
        return low - nudge, high + nudge

    def _wanted_size(self, call: Call, region: np.ndarray) -> np.ndarray:
        """The output size before rounding. A negative extent asks for a flip.

        As in DALI, an extent that is taken from a reversed region has its sign, which undoes
        the region's flip.
        """
        rank = region.shape[1]
        mode: str = self.mode
        if self.has("resize_shorter"):
            wanted, mode = call.vectors("resize_shorter", 1).repeat(rank, 1), "not_smaller"
        elif self.has("resize_longer"):
            wanted, mode = call.vectors("resize_longer", 1).repeat(rank, 1), "not_larger"
        elif self.has("size"):
            wanted = call.vectors("size", rank)
        else:
            wanted = np.stack([call.scalars(f"resize_{axis}") for axis in "zyx"[-rank:]], axis=1)
        limit = call.vectors("max_size", rank) if self.has("max_size") else None
        limit = None if limit is None else np.where(limit > 0, limit, np.float32(np.inf))
        given = wanted != 0
        if mode in ("default", "stretch") and given.all():
            return wanted if limit is None else wanted.clip(-limit, limit)

        divisor = np.where(region != 0, abs(region), 1).astype(np.float64)
        # Rounded as in DALI, because the last bit of the size decides ties between pixels.
        scales = (abs(wanted) / divisor).astype(np.float32).astype(np.float64)
        any_given = given.any(axis=1, keepdims=True)
        if mode in ("default", "stretch"):
            product = np.where(given, scales, 1).prod(axis=1, keepdims=True)
            mean = product ** (1 / np.maximum(given.sum(axis=1, keepdims=True), 1))
            wanted = np.where(given, wanted, region * mean if mode == "default" else region)
            return (wanted if limit is None else wanted.clip(-limit, limit)).astype(np.float32)
        if mode == "not_larger":
            scale = np.where(given, scales, np.inf).min(axis=1, keepdims=True)
        else:
            scale = scales.max(axis=1, keepdims=True)
        scale = np.where(any_given, scale, 1)
        signs = np.where(any_given, wanted, region)
        if limit is not None:
            scale = np.minimum(scale, (limit / divisor).min(axis=1, keepdims=True))
        scaled = np.where(given & (scales == scale), wanted, region * scale)
        return np.copysign(scaled, signs).astype(np.float32)

    def geometry(self, call: Call, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The two ends of the source region, and the output size."""
        low, high = self._region(call, extent)
        wanted = self._wanted_size(call, high - low)
        exact = abs(wanted)
        require(exact < _MAX_EXTENT, lambda i: f"cannot resize to {wanted[i].tolist()}")
        if (flipped := wanted < 0).any():
            low, high = np.where(flipped, high, low), np.where(flipped, low, high)
        size = np.maximum((exact + np.float64(0.5)).astype(np.int64), extent > 0)
        if self.subpixel_scale and (size != exact).any():
            # Keep the unrounded scale, by moving both ends of the region.
            growth = np.minimum(size / np.maximum(exact, 1e-6), 10)
            centre = (low + high).astype(np.float64) / 2
            low, high = ((centre + (e - centre) * growth).astype(np.float32) for e in (low, high))
        return low, high, size
