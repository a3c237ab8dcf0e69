"""The arguments and the arithmetic of resizing: which region, and which output size."""

from typing import ClassVar, Literal

import numpy as np

from torchdali._graph.arguments import Floats
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.schema import Groups
from torchdali._ops.image.resampling import Geometry, Resampler
from torchdali._runtime.errors import require

_MAX_EXTENT = 1 << 22
# Filters grow with the region, so this also bounds the time that one output pixel can take.
_MAX_REGION = 1 << 23


def complete_size(
    wanted: np.ndarray, region: np.ndarray, mode: str, limit: np.ndarray | None
) -> np.ndarray:
    """The output size before rounding. A negative extent asks for a flip.

    As in DALI, an extent that is taken from a reversed region has its sign, which undoes the
    region's flip. Extents of 0 in ``wanted`` and in ``limit`` count as not given, and an axis on
    which the region is empty stays empty.
    """
    limit = None if limit is None else np.where(limit > 0, limit, np.float32(np.inf))
    given = (wanted != 0) & (region != 0)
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
        scale = (scales * given).max(axis=1, keepdims=True)
    scale = np.where(any_given, scale, 1)
    signs = np.where(any_given, wanted, region)
    if limit is not None:
        largest = np.where(region != 0, limit / divisor, np.inf).min(axis=1, keepdims=True)
        scale = np.minimum(scale, largest)
    scaled = np.where(given & (scales == scale), wanted, region * scale)
    return np.copysign(scaled, signs).astype(np.float32)


class RegionResampler(Resampler):
    """A resampler that takes a source region, and output sizes that need not be whole."""

    mode: Literal["default", "stretch", "not_larger", "not_smaller"] = "default"
    max_size: Floats | None = None
    roi_start: Floats | DataNode | None = None
    roi_end: Floats | DataNode | None = None
    roi_relative: bool = False
    subpixel_scale: bool = True

    all_or_none_of = (("roi_start", "roi_end"),)

    def region(self, call: Call, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
        return (low - nudge) * (extent > 0), (high + nudge) * (extent > 0)

    def fit(
        self,
        extent: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        wanted: np.ndarray,
        rounding: str = "round",
        alignment: np.ndarray | float = 0.5,
    ) -> Geometry:
        """Round ``wanted``. The point of the region at ``alignment`` stays in its place."""
        exact = abs(wanted)
        require(exact < _MAX_EXTENT, lambda i: f"cannot resize to {wanted[i].tolist()}")
        if (flipped := wanted < 0).any():
            low, high = np.where(flipped, high, low), np.where(flipped, low, high)
        nudge = np.float64(0.5 if rounding == "round" else 0)
        whole = np.ceil(exact) if rounding == "ceil" else exact + nudge
        size = np.maximum(whole.astype(np.int64), extent > 0)
        if self.subpixel_scale and (size != exact).any():
            # Keep the unrounded scale, by moving both ends of the region.
            growth = np.minimum(size / np.maximum(exact, 1e-6), 10)
            centre = (1 - alignment) * low.astype(np.float64) + alignment * high
            low, high = ((centre + (e - centre) * growth).astype(np.float32) for e in (low, high))
        return low, high, size


class SizedResampler(RegionResampler):
    """A resampler whose output size and source region are given as in ``resize``."""

    size: Floats | DataNode | None = None
    resize_x: float | DataNode = 0.0
    resize_y: float | DataNode = 0.0
    resize_z: float | DataNode = 0.0
    resize_shorter: float | DataNode | None = None
    resize_longer: float | DataNode | None = None

    at_most_one_of: ClassVar[Groups] = (("mode", "resize_shorter", "resize_longer"),)

    def check(self) -> None:
        super().check()
        ways = [self.has(name) for name in ("size", "resize_shorter", "resize_longer")]
        if sum(ways) + self.has("resize_x", "resize_y", "resize_z") != 1:
            raise ValueError(
                "give the size in exactly one way: `size`, `resize_shorter`, `resize_longer`, "
                "or `resize_x`, `resize_y` and `resize_z`"
            )

    def geometry(self, call: Call, extent: np.ndarray) -> Geometry:
        rank = extent.shape[1]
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
        low, high = self.region(call, extent)
        return self.fit(extent, low, high, complete_size(wanted, high - low, mode, limit))
