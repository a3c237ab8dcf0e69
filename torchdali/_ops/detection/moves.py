"""Moves boxes the way that flip, paste and rotate move their image."""

import functools
from typing import Literal

import numpy as np
import torch

from torchdali._graph.arguments import Floats, Fraction, Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._ops.chained import ChainOperator
from torchdali._ops.detection.base import BoxFilter, count_boxes, deliver, kept_labels
from torchdali._ops.geometry.points_kernel import transform_points
from torchdali._ops.geometry.warping import is_given
from torchdali._runtime.batch import Batch, owners_of, ragged_batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require_values


class _AffineBoxes(ChainOperator):
    """Treats a box as a point with four coordinates."""

    ltrb: bool = False

    inputs = ("boxes",)
    sample_rank = 2

    def matrices(self, call: Call) -> np.ndarray:
        """Each sample's map. The last column is the offset."""
        raise NotImplementedError

    def run(self, call: Call, boxes: Batch | Deferred) -> Chain:
        shapes = np.full((len(boxes), 2), 4)
        shapes[:, 0] = count_boxes(boxes)
        rows = self.chain(call, boxes).reshape(shapes, "")
        moved = transform_points(rows, shapes, self.matrices(call), torch.float32)
        return moved.reshape(boxes.shapes, boxes.layout)


@functools.cache
def _mirrors(ltrb: bool) -> np.ndarray:
    """The maps that mirror no axis, the horizontal one, the vertical one, and both."""
    rows = np.array([[0, -1, 1], [-1, 0, 1]] if ltrb else [[-1, -1, 1], [0, 1, 0]])
    matrices = np.tile(np.eye(4, 5, dtype=np.float32), (4, 1, 1))
    for axis in range(2):
        matrices[np.ix_([1 + axis, 3], [axis, axis + 2], [axis, axis + 2, 4])] = rows
    return matrices


class BbFlip(_AffineBoxes, path="BbFlip"):
    """Mirrors boxes whose coordinates are fractions of the image.

    Args:
        horizontal, vertical: which ways. ``horizontal`` is on unless it is set to 0.
        ltrb: boxes are [left, top, right, bottom], not [x, y, width, height].
    """

    horizontal: int | DataNode = 1
    vertical: int | DataNode = 0

    def matrices(self, call: Call) -> np.ndarray:
        ways = (call.scalars("horizontal") != 0) + 2 * (call.scalars("vertical") != 0)
        return _mirrors(self.ltrb).take(ways, axis=0)


class BBoxPaste(_AffineBoxes, path="BBoxPaste"):
    """Moves boxes, in fractions of the image, as ``paste`` with the same arguments moves it.

    Args:
        ratio: how many times larger the canvas is.
        paste_x, paste_y: the image's place on it, from 0 (left, top) to 1 (right, bottom).
        ltrb: boxes are [left, top, right, bottom], not [x, y, width, height].
    """

    ratio: float | DataNode
    paste_x: float | DataNode = 0.5
    paste_y: float | DataNode = 0.5

    def matrices(self, call: Call) -> np.ndarray:
        ratio = call.scalars("ratio")
        require_values((ratio > 0) & (ratio < np.inf), "`ratio` must be positive", ratio)
        scale = 1 / ratio
        matrices = np.eye(4, 5, dtype=np.float32) * scale[:, None, None]
        for axis, name in enumerate(("paste_x", "paste_y")):
            # As in DALI, the image never reaches over the right or the bottom edge.
            offset = np.minimum(call.scalars(name) * (1 - scale), 1 - scale)
            matrices[:, axis : 4 if self.ltrb else 2 : 2, 4] = offset[:, None]
        return matrices


class BBoxRotate(BoxFilter, path="BBoxRotate"):
    """Moves boxes as ``rotate`` moves their image. Returns them, and the labels if given.

    Args:
        angle, keep_size, size: as given to ``rotate``.
        input_shape: of the image before it is turned, in the order of ``shape_layout``.
        bbox_layout: corners, or a corner and the extents.
        bbox_normalized: coordinates are fractions of the image, not pixels.
        mode: "expand" encloses the turned box; "fixed" keeps its extents, which swap when it lies
            nearer to its side; "halfway" is the mean of the two.
        remove_threshold: a box is dropped if less than this share of it stays on the canvas.
    """

    angle: float | DataNode
    input_shape: Ints | DataNode
    shape_layout: str = "HW"
    size: Floats | DataNode = ()
    keep_size: bool = False
    bbox_layout: Literal["xyXY", "xyWH"] = "xyXY"
    bbox_normalized: bool = True
    mode: Literal["expand", "fixed", "halfway"] = "expand"
    remove_threshold: Fraction = 0.1

    inputs = ("bboxes",)

    def check(self) -> None:
        if self.keep_size and is_given(self.size):
            raise ValueError("give either `keep_size` or `size`, not both")
        if not {"H", "W"} <= set(self.shape_layout):
            raise ValueError(f"`shape_layout` needs H and W, but is {self.shape_layout!r}")

    def _image_extents(self, call: Call) -> np.ndarray:
        shapes, axes = call.vectors("input_shape"), [*map(self.shape_layout.index, "WH")]
        if shapes.shape[1] <= max(axes):
            raise ValueError(f"`input_shape` is too short for the layout {self.shape_layout!r}")
        require_values(shapes[:, axes] > 0, "`input_shape` must be positive", shapes)
        return shapes[:, axes].astype(np.float64)

    def _canvases(
        self, call: Call, images: np.ndarray, cos: np.ndarray, sin: np.ndarray
    ) -> np.ndarray:
        if self.keep_size:
            return images
        if is_given(self.size):
            sizes = np.trunc(call.vectors("size", 2))
            require_values(sizes > 0, "`size` must be positive", sizes)
            return sizes[:, ::-1]
        extents = np.ceil(abs(cos) * images + abs(sin) * images[:, ::-1] - 0.01)
        # As in `rotate`, a side is odd or even like the image's side that is nearest to it.
        return extents + (extents + np.where(abs(sin) > abs(cos), images[:, ::-1], images)) % 2

    def run(self, call: Call, bboxes: Batch, labels: Batch | None = None) -> tuple[Batch, ...]:
        counts = count_boxes(bboxes)
        owners, boxes = owners_of(counts), bboxes.elements().reshape(-1, 4)
        angles = np.radians(call.vectors("angle", 1, np.float64))
        require_values(np.isfinite(angles), "`angle` must be finite", angles[:, 0])
        cos, sin, images = np.cos(angles), np.sin(angles), self._image_extents(call)
        canvases = self._canvases(call, images, cos, sin)[owners]
        cos, sin, images = cos[owners], sin[owners], images[owners]

        boxes = boxes * (np.tile(images, 2) if self.bbox_normalized else np.float64(1))
        extents = boxes[:, 2:] - (boxes[:, :2] if self.bbox_layout == "xyXY" else 0)
        centres = boxes[:, :2] + (extents - images) / 2
        centres = cos * centres + sin * centres[:, ::-1] * (1, -1) + canvases / 2
        enclosing = abs(cos * extents) + abs(sin * extents[:, ::-1])
        fixed = np.where(abs(sin) > abs(cos), extents[:, ::-1], extents)
        share = {"expand": 1.0, "halfway": 0.5, "fixed": 0.0}[self.mode]
        halves = (share * enclosing + (1 - share) * fixed) / 2

        whole = np.hstack([centres - halves, centres + halves])
        boxes = whole.clip(0, np.tile(canvases, 2))
        remaining, areas = ((b[:, 2:] - b[:, :2]).prod(axis=1) for b in (boxes, whole))
        kept = ~(remaining < self.remove_threshold * areas)
        if self.bbox_layout == "xyWH":
            boxes[:, 2:] -= boxes[:, :2]
        if self.bbox_normalized:
            boxes /= np.tile(canvases, 2)
        left = np.bincount(owners[kept], minlength=len(counts))
        outputs = [ragged_batch(boxes[kept].astype(np.float32), left)]
        if labels is not None:
            outputs.append(kept_labels(labels, counts, kept, left))
        return deliver(call, *outputs)
