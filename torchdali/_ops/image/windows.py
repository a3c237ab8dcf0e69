"""The arguments and the arithmetic of crop windows, shared by operators and decoders."""

from typing import ClassVar, Literal

import numpy as np

from torchdali._graph.arguments import Count, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._graph.schema import Groups
from torchdali._ops.structure.axes import Axes, named_axes, ragged
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import require, require_values

# The start and the size of a window in each image.
Windows = tuple[np.ndarray, np.ndarray]
_Border = Literal["constant", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"]
OutOfBounds = Literal["error", "trim_to_shape", "pad", _Border]
BORDER_SYNONYMS = {"pad": "constant", "edge": "clamp", "reflect": "reflect_1001"}
# Coordinates below this are exact as floats.
_FAR = 2.0**52


def round_half_away(values: np.ndarray) -> np.ndarray:
    return (values + np.copysign(0.5, values, dtype=np.float64)).astype(np.int64)


def require_fractions(values: np.ndarray, name: str) -> None:
    require_values((values >= 0) & (values <= 1), f"{name} must be in [0, 1]", values)


def require_inside(
    start: np.ndarray, size: np.ndarray, extent: np.ndarray, advice: str = ""
) -> None:
    require(
        (start >= 0) & (start + size <= extent),
        lambda i: (
            f"the window of size {size[i].tolist()} at {start[i].tolist()} is out of bounds for "
            f"an image of size {extent[i].tolist()}{advice}"
        ),
    )


class FixedWindow(Operator):
    """A window of a given size at a relative position."""

    crop: Floats | DataNode | None = None
    crop_d: float | DataNode = 0.0
    crop_h: float | DataNode = 0.0
    crop_w: float | DataNode = 0.0
    crop_pos_x: float | DataNode = 0.5
    crop_pos_y: float | DataNode = 0.5
    crop_pos_z: float | DataNode = 0.5
    rounding: Literal["round", "truncate"] = "round"

    at_most_one_of: ClassVar[Groups] = (("crop", "crop_d"), ("crop", "crop_h"), ("crop", "crop_w"))
    all_or_none_of = (("crop_h", "crop_w"),)

    def fixed_windows(self, call: Call, extent: np.ndarray) -> Windows:
        rank = extent.shape[1]
        if self.has("crop"):
            given = call.vectors("crop")
            if given.shape[1] not in (2, 3):
                raise ValueError(f"`crop` needs 2 or 3 values, but has {given.shape[1]}")
        else:
            given = np.stack([call.scalars(f"crop_{axis}") for axis in "dhw"], axis=1)
        require(np.isfinite(given), lambda i: f"the crop size {given[i].tolist()} is not finite")
        size = np.zeros_like(extent)
        size[:, -given.shape[1] :] = given[:, -rank:]
        size = np.where(size > 0, size, extent)
        position = np.stack([call.scalars(f"crop_pos_{axis}") for axis in "zyx"[-rank:]], axis=1)
        require_fractions(position, "the crop position")
        exact = position.astype(np.float64) * (extent - size)
        start = round_half_away(exact) if self.rounding == "round" else exact.astype(np.int64)
        return start, size


class RandomWindow(Operator):
    """A window of random area, aspect ratio and position."""

    random_area: Floats = (0.08, 1.0)
    random_aspect_ratio: Floats = (0.75, 4 / 3)
    num_attempts: Count = 10

    is_random = True

    def check(self) -> None:
        super().check()
        for name in ("random_area", "random_aspect_ratio"):
            bounds = as_tuple(getattr(self, name))
            if len(bounds) not in (1, 2) or not 0 <= bounds[0] <= bounds[-1] or not bounds[-1]:
                raise ValueError(f"`{name}` must be a positive range (low, high), but is {bounds}")
        if not as_tuple(self.random_aspect_ratio)[0]:
            raise ValueError("`random_aspect_ratio` must be positive")

    def random_windows(self, call: Call, extent: np.ndarray) -> Windows:
        areas, ratios = as_tuple(self.random_area), np.array(self.random_aspect_ratio, np.float32)
        narrowest, widest = ratios.min(), ratios.max()
        height, width = extent.T.astype(np.float32)
        area = height * width

        # All attempts are drawn at once; each image takes the first that fits.
        draws = call.uniform(2 + 2 * self.num_attempts)
        area_draws, ratio_draws = np.split(draws[:, 2:].T.astype(np.float32, order="C"), 2)
        side = np.sqrt(area * (areas[0] + (areas[-1] - areas[0]) * area_draws))
        stretch = np.exp(ratio_draws * (np.log(widest / narrowest) / 2) + np.log(narrowest) / 2)
        heights = np.maximum(np.rint(side / stretch), 1)
        widths = np.maximum(np.rint(side * stretch), 1)
        ratio = widths / heights
        fits = (heights <= height) & (widths <= width) & (ratio >= narrowest) & (ratio <= widest)
        chosen = fits.argmax(axis=0), np.arange(len(extent))
        size = np.empty_like(extent)
        size[:, 0], size[:, 1] = heights[chosen], widths[chosen]
        if (failed := ~fits[chosen]).any():
            size[failed] = _largest_window(extent[failed], narrowest, widest, areas[-1])
        return (draws[:, :2] * (extent - size + 1)).astype(np.int64), size


def _largest_window(
    extent: np.ndarray, narrowest: float, widest: float, share: float
) -> np.ndarray:
    height, width = extent.T
    largest = np.floor(np.stack([width / narrowest, height * widest], axis=1))
    largest = np.minimum(np.maximum(largest, 1), extent)
    shrink = np.sqrt(np.minimum(share * height * width / np.maximum(largest.prod(axis=1), 1), 1))
    return np.minimum(np.maximum(largest * shrink[:, None], 1), extent)


class SliceWindow(Operator):
    """A window given by its start and its end or shape, as inputs or as arguments."""

    axes: Ints | DataNode = (1, 0)
    axis_names: str = "WH"
    start: Ints | DataNode | None = None
    rel_start: Floats | DataNode | None = None
    end: Ints | DataNode | None = None
    rel_end: Floats | DataNode | None = None
    shape: Ints | DataNode | None = None
    rel_shape: Floats | DataNode | None = None
    normalized_anchor: bool = True
    normalized_shape: bool = True

    optional_inputs = ("anchor", "shape_input")
    _STARTS: ClassVar[tuple[str, ...]] = ("start", "rel_start")
    _ENDS: ClassVar[tuple[str, ...]] = ("end", "rel_end", "shape", "rel_shape")
    at_most_one_of = (_STARTS, _ENDS)

    def _sliced_axes(self, call: Call, layout: str, rank: int) -> Axes:
        if self.has("axes") and not (self.has("axis_names") and self.axis_names):
            return Axes(*ragged(call, "axes", np.int64), rank)
        return Axes.of_all_samples(named_axes(self.axis_names, layout), call.batch_size, rank)

    def _ends_from_inputs(
        self, axes: Axes, extent: np.ndarray, inputs: tuple[Batch, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(inputs) != 2 or self.has(*self._STARTS, *self._ENDS):
            raise ValueError("give the anchor and the shape both as inputs, or both by name")

        def scaled(batch: Batch, name: str, normalized: bool) -> np.ndarray:
            values = axes.of_input(batch, name).astype(np.float64)
            return values * extent if normalized and batch.dtype.is_floating_point else values

        begin = scaled(inputs[0], "the anchor", self.normalized_anchor)
        return begin, begin + scaled(inputs[1], "the shape", self.normalized_shape)

    def _ends_from_arguments(
        self, call: Call, axes: Axes, extent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each product has the precision that it has in DALI, which decides how halves round."""

        def scaled(names: tuple[str, ...], default: np.ndarray) -> np.ndarray:
            if (name := next(filter(self.has, names), None)) is None:
                return default
            if not name.startswith("rel_"):
                return axes.of_argument(call, name, np.float64)
            fractions = axes.of_argument(call, name, np.float32)
            return (fractions * extent.astype(np.float32)).astype(np.float64)

        begin = scaled(self._STARTS, np.zeros(len(extent)))
        if self.has("rel_start") and self.has("rel_shape"):
            start = axes.of_argument(call, "rel_start", np.float32)
            size = axes.of_argument(call, "rel_shape", np.float32)
            end = (start.astype(np.float64) + size) * extent
            return begin, np.where(size == 0, begin, end)
        end = scaled(self._ENDS, extent)
        return begin, begin + end if self.has("shape", "rel_shape") else end

    def slice_windows(
        self, call: Call, shapes: np.ndarray, layout: str, inputs: tuple[Batch, ...]
    ) -> Windows:
        """Windows over all the axes of ``shapes``."""
        axes = self._sliced_axes(call, layout, shapes.shape[1])
        extent = shapes.take(axes.places)
        with np.errstate(invalid="ignore", over="ignore"):
            if inputs:
                begin, end = self._ends_from_inputs(axes, extent, inputs)
            else:
                begin, end = self._ends_from_arguments(call, axes, extent)
        axes.require(
            (begin > -_FAR) & (end >= begin) & (end < _FAR),
            lambda mine: (
                f"the slice from {begin[mine].tolist()} to {end[mine].tolist()} has no valid size"
            ),
        )
        start, size, first = np.zeros_like(shapes), shapes.copy(), round_half_away(begin)
        start.put(axes.places, first)
        size.put(axes.places, round_half_away(end) - first)
        return start, size
