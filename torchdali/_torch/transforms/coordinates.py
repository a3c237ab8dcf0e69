"""Moves the boxes and key points of a whole batch along a coordinate map.

torchvision has its own arithmetic for each kind of step, and the last bit decides what an integer
is cut down to. So each kind is worked out here in the same types and order.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
import torch
from torchvision.transforms.v2.functional import convert_bounding_box_format as convert
from torchvision.tv_tensors import BoundingBoxFormat

from torchdali._runtime.batch import owners_of

MapKind = Enum("MapKind", "SHIFT SCALE MIRROR_X MIRROR_Y AFFINE PROJECTIVE")
_XYXY = BoundingBoxFormat.XYXY


class CoordinateMap(NamedTuple):
    """Where a step takes the points of each image. They are measured from its top left corner.

    Attributes:
        matrix: 3x3 for each image, from the (x, y, 1) of the source to that of the result.
        size: the height and width of each result.
    """

    kind: MapKind
    matrix: np.ndarray
    size: np.ndarray

    @classmethod
    def along_axes(
        cls, kind: MapKind, scale: np.ndarray | int, shift: np.ndarray | int, size: np.ndarray
    ) -> "CoordinateMap":
        """``scale`` and ``shift`` are in (y, x) order, like sizes."""
        matrix = np.tile(np.eye(3), (len(size), 1, 1))
        matrix[:, [1, 0], [1, 0]], matrix[:, [1, 0], 2] = scale, shift
        return cls(kind, matrix, size)


class Boxes(NamedTuple):
    """What rows of four numbers mean. Rows without it are key points."""

    format: BoundingBoxFormat
    clamps: bool


@dataclass
class Table:
    """The boxes or key points of some images, one after the other. Edits change it in place.

    Attributes:
        counts, canvas: for each image, its number of rows, and its height and width.
    """

    rows: torch.Tensor
    counts: np.ndarray
    canvas: np.ndarray
    boxes: Boxes | None


def moved(
    rows: torch.Tensor, counts: np.ndarray, along: CoordinateMap, boxes: Boxes | None
) -> torch.Tensor:
    """``rows`` has that many upright boxes or key points of each image."""
    owners, kind, dtype = owners_of(counts), along.kind, rows.dtype
    real = dtype if dtype.is_floating_point else torch.float32
    pairs = rows.view(len(rows), rows.shape[1] // 2, 2)

    def for_each_row(values: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
        return torch.from_numpy(values[owners, None]).to(rows.device, dtype)

    if kind is MapKind.SCALE:
        ratios = for_each_row(along.matrix[:, [0, 1], [0, 1]], torch.float32)
        return (pairs * ratios).to(dtype).view_as(rows)
    if kind in (MapKind.MIRROR_X, MapKind.MIRROR_Y):
        axis = int(kind is MapKind.MIRROR_Y)
        return _mirrored(rows, axis, for_each_row(along.matrix[:, axis, 2], dtype), boxes)
    if kind is MapKind.SHIFT:
        pairs = pairs.clone()
        points = pairs if boxes is None or boxes.format is _XYXY else pairs[:, :1]
        points += for_each_row(along.matrix[:, :2, 2], dtype)
        if boxes is None or not boxes.clamps:
            return pairs.view_as(rows)
        corners = convert(pairs.view_as(rows).to(real), boxes.format, _XYXY)
    elif boxes is None:
        return _projected(rows.to(real), counts, along).to(dtype)
    else:
        corners = convert(rows.to(real) if kind is MapKind.AFFINE else rows, boxes.format, _XYXY)
        points = corners.to(real)[:, [0, 1, 2, 1, 2, 3, 0, 3]].view(-1, 2)
        corners = torch.cat(_projected(points, 4 * counts, along).view(-1, 4, 2).aminmax(dim=1), 1)
    if boxes.clamps:
        limits = for_each_row(along.size[:, ::-1], real)
        corners = corners.view_as(pairs).clamp(min=0).minimum(limits).view_as(rows)
    return convert(corners, _XYXY, boxes.format).to(dtype)


def _mirrored(
    rows: torch.Tensor, axis: int, extents: torch.Tensor, boxes: Boxes | None
) -> torch.Tensor:
    result, own = rows.clone(), rows[:, axis::2]
    if boxes is None:  # A key point is the index of a pixel.
        result[:, axis::2] = extents - 1 - own
    elif boxes.format is _XYXY:
        result[:, axis::2] = extents - own.flip(1)
    else:
        is_corner = boxes.format is BoundingBoxFormat.XYWH
        result[:, axis] = extents[:, 0] - (own[:, 0] + own[:, 1] if is_corner else own[:, 0])
    return result


def _projected(points: torch.Tensor, counts: np.ndarray, along: CoordinateMap) -> torch.Tensor:
    shares = torch.nn.functional.pad(points, (0, 1), value=1).split(counts.tolist())

    def times(rows: list[int]) -> torch.Tensor:
        # One product for each image, because BLAS rounds in a way that no batched call repeats.
        matrices = torch.from_numpy(np.ascontiguousarray(along.matrix[:, rows])).to(points).mT
        return torch.cat([*map(torch.mm, shares, matrices)])

    return times([0, 1]) if along.kind is MapKind.AFFINE else times([0, 1]) / times([2, 2])
