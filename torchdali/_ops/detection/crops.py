"""Random crops that go by the boxes in an image."""

import warnings
from typing import Annotated, Literal

import numpy as np

from torchdali._graph.arguments import Count, Floats, Fraction, Ints, Rule, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.view import ImageOperator
from torchdali._ops.detection.base import BoxFilter, count_boxes, deliver, kept_labels
from torchdali._ops.detection.window_search import NO_CROP, Windows, WindowSearch
from torchdali._runtime.batch import Batch, owners_of, ragged_batch, starts_of
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import SampleError, require_values

_BOX_LAYOUTS = "xyXY", "xyWH", "xyzXYZ", "xyzWHD"
# Rounding may carry a box that touches the edge this far over it.
_SLACK = 1e-5
# DALI's SSD crop takes any box. Beyond this its coordinates must be pixels, which it cannot use.
_SSD_SLACK = 1.0


def _standard(layout: str) -> str:
    """The layout with the same letters in the usual order, or empty if there is none."""
    return next((known for known in _BOX_LAYOUTS if sorted(known) == sorted(layout)), "")


def _corners(boxes: Batch, layout: str) -> np.ndarray:
    """Indexed by low or high, axis, and box."""
    order = [*map(layout.index, _standard(layout))]
    corners = boxes.elements().reshape(-1, len(layout)).T[order].reshape(2, len(layout) // 2, -1)
    if "W" in layout:
        corners[1] += corners[0]
    return corners


def _cropped(
    search: WindowSearch, windows: Windows, layout: str, clips_uncropped: bool = True
) -> tuple[Batch, np.ndarray, np.ndarray]:
    """The surviving boxes in their windows' coordinates, which they are, and how many of each."""
    owners = owners_of(search.counts)
    corners = windows.corners[:, :, owners]
    kept = search.keeps(search.boxes, corners) | windows.are_whole[owners]
    with np.errstate(all="ignore"):
        boxes = ((search.boxes - corners[0]) / (corners[1] - corners[0]))[:, :, kept].clip(0, 1)
    if not clips_uncropped:
        boxes = np.where(windows.are_whole[owners[kept]], search.boxes[:, :, kept], boxes)
    if "W" in layout:
        boxes[1] -= boxes[0]
    order = [*map(_standard(layout).index, layout)]
    counts = np.bincount(owners[kept], minlength=len(search.counts))
    return ragged_batch(boxes.reshape(len(layout), -1)[order].T, counts), kept, counts


def _require_fractions(corners: np.ndarray, counts: np.ndarray, slack: float) -> None:
    inside = (corners >= -slack) & (corners <= 1 + slack)
    if not inside.all():
        box = inside.all(axis=(0, 1)).argmin()
        low, high = corners[:, :, box].astype(float).round(5).tolist()
        raise SampleError(
            int(owners_of(counts)[box]),
            f"the box from {low} to {high} is out of bounds; coordinates must be fractions of "
            "the image, from 0 to 1, as `readers.coco(ratio=True)` gives them",
        )


class RandomBBoxCrop(BoxFilter, path="RandomBBoxCrop"):
    """Chooses a crop window that suits the boxes, whose coordinates are fractions of the image.

    Returns the window's anchor and shape in (x, y, z) order, for ``slice`` or
    ``decoders.image_slice``; the boxes that remain, in fractions of the window; their labels, if
    given; and with ``output_bbox_indices`` their places in the input.

    Args:
        thresholds: one is drawn, and up to ``num_attempts`` windows are tried for one that
            reaches it and keeps a box. If none does, another is drawn.
        allow_no_crop: keeping the whole image is drawn as often as each threshold.
        threshold_type: "iou" of box and window, or "overlap", the share of the box inside.
        all_boxes_above_threshold: every box must reach the threshold, not just one.
        total_num_attempts: after so many the best window is taken, with a warning unless
            ``quiet``. Without it, a search that seems hopeless ends in an error.
        scaling: the range of each extent of the window, as a fraction of the image's.
        aspect_ratio: the range of x/y; for volumes also those of x/z and y/z. It refers to pixels
            if ``input_shape`` is given, else to fractions.
        crop_shape: a fixed shape in pixels, which makes anchor and shape pixels too. It needs
            ``input_shape``, and turns ``allow_no_crop`` off.
        shape_layout: the order of W, H and D in the two shapes; by default that one.
        bbox_layout: the order of a box's start (xyz), and its end (XYZ) or extents (WHD).
        ltrb: the old way to choose between "xyXY" and "xyWH".
        bbox_prune_threshold: the share of a box that must be inside for it to remain. By default
            its centre must be.
    """

    thresholds: Floats = 0.0
    threshold_type: Literal["iou", "overlap"] = "iou"
    all_boxes_above_threshold: bool = True
    allow_no_crop: bool = True
    num_attempts: Count = 1
    total_num_attempts: Annotated[int, Rule(lambda value: value != 0, "positive")] = -1
    quiet: bool = False
    scaling: Floats = (1.0, 1.0)
    aspect_ratio: Floats = (1.0, 1.0)
    crop_shape: Ints | DataNode | None = None
    input_shape: Ints | DataNode | None = None
    shape_layout: str = ""
    bbox_layout: str = ""
    ltrb: bool = True
    bbox_prune_threshold: Fraction | None = None
    output_bbox_indices: bool = False

    inputs = ("boxes",)
    is_random = True

    def output_count(self) -> int:
        return 2 + super().output_count() + self.output_bbox_indices

    def check(self) -> None:
        thresholds, scaling = as_tuple(self.thresholds), as_tuple(self.scaling)
        if not thresholds or not all(0 <= value <= 1 for value in thresholds):
            raise ValueError(f"`thresholds` needs values from 0 to 1, but is {self.thresholds}")
        if len(scaling) != 2 or not 0 <= scaling[0] <= scaling[1] < np.inf or not scaling[1]:
            raise ValueError(f"`scaling` must be a range [min, max] from 0 on, but is {scaling}")
        ratios = as_tuple(self.aspect_ratio)
        ranges = zip(ratios[::2], ratios[1::2], strict=False)
        if len(ratios) not in (2, 6) or not all(0 <= low <= high > 0 for low, high in ranges):
            raise ValueError(f"`aspect_ratio` must be 1 or 3 ranges from 0 on, but is {ratios}")
        if self.has("ltrb") and self.bbox_layout:
            raise ValueError("give either `ltrb` or `bbox_layout`, not both")
        if self.bbox_layout and not _standard(self.bbox_layout):
            raise ValueError(f"`bbox_layout` must have the letters of one of {_BOX_LAYOUTS}")
        if self.has("crop_shape"):
            if not self.has("input_shape"):
                raise ValueError("`crop_shape` needs `input_shape`")
            if self.has("scaling", "aspect_ratio"):
                raise ValueError("`crop_shape` excludes `scaling` and `aspect_ratio`")
            if self.has("allow_no_crop") and self.allow_no_crop:
                raise ValueError("`crop_shape` excludes `allow_no_crop=True`")

    def _shapes(self, call: Call, name: str, rank: int) -> np.ndarray | None:
        if not self.has(name):
            return None
        axes, shapes = "WHD"[:rank], call.vectors(name)
        layout = self.shape_layout or axes
        if sorted(layout) != sorted(axes):
            raise ValueError(f"`shape_layout` must have the letters {axes}, but is {layout!r}")
        if shapes.shape[1] != rank:
            raise ValueError(f"`{name}` needs {rank} values, but has {shapes.shape[1]}")
        require_values(shapes > 0, f"`{name}` must be positive", shapes)
        return shapes.T[[*map(layout.index, axes)]]

    def run(self, call: Call, boxes: Batch, labels: Batch | None = None) -> tuple[Batch, ...]:
        is_volume = boxes.ndim > 1 and boxes.shapes[:, -1].max() == 6
        layout = self.bbox_layout or _BOX_LAYOUTS[2 * is_volume + (not self.ltrb)]
        counts, rank = count_boxes(boxes, len(layout)), len(layout) // 2
        ratios = np.reshape(self.aspect_ratio, (-1, 2)).astype(np.float32)
        may_keep_whole = self.allow_no_crop and not self.has("crop_shape")
        search = WindowSearch(
            _corners(boxes, layout),
            counts,
            np.sort(np.array(as_tuple(self.thresholds) + (NO_CROP,) * may_keep_whole, "f4")),
            as_tuple(self.scaling),
            np.broadcast_to(ratios, (3, 2)) if rank == 3 else ratios[:1],
            self.num_attempts,
            self.total_num_attempts if self.total_num_attempts > 0 else None,
            self.threshold_type == "iou",
            self.all_boxes_above_threshold,
            self.bbox_prune_threshold,
            self._shapes(call, "input_shape", rank),
            self._shapes(call, "crop_shape", rank),
        )
        _require_fractions(search.boxes, counts, _SLACK)
        windows = search.find(call.uniform(1)[:, 0])
        if not self.quiet and not windows.are_found.all():
            warnings.warn(
                f"{self.title()} found no valid window in {self.total_num_attempts} attempts for "
                "some samples, and takes the best one; `quiet=True` hides this",
                stacklevel=1,
            )
        cropped, kept, left = _cropped(search, windows, layout)
        outputs = [*map(Batch.from_numpy, (windows.anchors.T, windows.extents.T)), cropped]
        if labels is not None:
            outputs.append(kept_labels(labels, counts, kept, left))
        if self.output_bbox_indices:
            indices = np.flatnonzero(kept) - starts_of(counts).repeat(left)
            outputs.append(ragged_batch(indices.astype(np.int32), left))
        return deliver(call, *outputs)


class SSDRandomCrop(ImageOperator, path="SSDRandomCrop"):
    """The random crop of the SSD paper. Returns the image, its boxes and their labels.

    Boxes are [left, top, right, bottom] in fractions of the image. ``random_bbox_crop`` does the
    same with more choices. Up to ``num_attempts`` windows are tried for each drawn threshold.
    """

    num_attempts: Count = 1

    inputs = ("images", "boxes", "labels")
    data_inputs = 1
    is_random = True
    outputs = ("images", "boxes", "labels")

    def run(
        self, call: Call, images: Batch | Deferred, boxes: Batch, labels: Batch
    ) -> tuple[Batch | Deferred, ...]:
        view, counts = self.view(call, images), count_boxes(boxes)
        if view.size.shape[1] != 2:
            raise ValueError("expected images, but got volumes")
        search = WindowSearch(
            _corners(boxes, "xyXY"),
            counts,
            np.array([NO_CROP, 0, 0.1, 0.3, 0.5, 0.7, 0.9], np.float32),
            (0.3, 1.0),
            np.array([[0.5, 2]], np.float32),
            self.num_attempts,
            crops_without_boxes=False,
        )
        _require_fractions(search.boxes, counts, _SSD_SLACK)
        windows = search.find(call.uniform(1)[:, 0])
        corners = windows.corners[:, ::-1].transpose(0, 2, 1)
        start, end = np.floor(corners * view.size + 0.5).astype(np.int64)
        view.crop(start, np.minimum(end, view.size) - start)
        cropped, kept, left = _cropped(search, windows, "xyXY", clips_uncropped=False)
        cropped = cropped.with_layout(boxes.layout) if boxes.ndim == 2 else cropped
        return view, *deliver(call, cropped, kept_labels(labels, counts, kept, left))
