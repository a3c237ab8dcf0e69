"""SSD's crop, which tries random windows until one overlaps a box well enough."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from torchdali._torch.transforms.catalogue import draws
from torchdali._torch.transforms.coordinates import Table
from torchdali._torch.transforms.drawers.boxes import BoxSelection, current_boxes, joined
from torchdali._torch.transforms.drawers.scaling import scaled
from torchdali._torch.transforms.geometry import Crop
from torchdali._torch.transforms.spec import planes_of
from torchdali._torch.transforms.trace import Trace

# Without an option that keeps the whole image, there may be no window at all.
_MOST_ROUNDS = 2000


class ZeroBoxes(BoxSelection):
    """They stay in their places, so that ``SanitizeBoundingBoxes`` can drop their labels too."""

    def ignores(self, annotation: Any) -> bool:
        return not isinstance(annotation, tv_tensors.BoundingBoxes)

    def on_sample(self, index: int, value: Any) -> Any:
        if self.ignores(value):
            return value
        rows = planes_of(value).clone()
        rows[torch.from_numpy(~self.kept[index])] = 0
        return tv_tensors.wrap(rows, like=value)

    def on_table(self, table: Table) -> bool:
        if (flags := self.flags(table)) is not None:
            table.rows[torch.from_numpy(~flags)] = 0
        return flags is not None


def _corners(boxes: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """By sample, box, corner and (y, x); and how many each sample has. The rest is NaN."""
    kinds = [*joined(boxes)]
    totals = np.zeros(len(boxes), np.int64)
    corners = np.full((len(boxes), max(counts.max() for *_, counts in kinds), 2, 2), np.nan)
    for places, rows, counts in kinds:
        rows = convert_bounding_box_format(rows, boxes[places[0]].format, "XYXY")
        owners, slots = np.nonzero(np.arange(corners.shape[1]) < counts[:, None])
        corners[np.take(places, owners), slots] = rows.double().numpy().reshape(-1, 2, 2)[..., ::-1]
        totals[places] = counts
    return corners, totals


def _holds_centres(start: np.ndarray, end: np.ndarray, corners: np.ndarray) -> np.ndarray:
    centres = (corners[..., 0, :] + corners[..., 1, :]) / 2
    within = (start < centres) & (centres < end)
    return within[..., 0] & within[..., 1]


def _best_overlaps(start: np.ndarray, size: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """For each sample and window, the best IoU of a box whose centre it holds, or else NaN."""
    end = start + size
    held = _holds_centres(start[:, :, None], end[:, :, None], corners[:, None])
    samples, windows, boxes = np.nonzero(held)
    (low, high), at = corners[samples, boxes].transpose(1, 0, 2), (samples, windows)
    shared = (np.minimum(high, end[at]) - np.maximum(low, start[at])).clip(0).prod(axis=1)
    best = np.full(start.shape[:2], np.nan)
    np.fmax.at(best, at, shared / ((high - low).prod(axis=1) + size[at].prod(axis=1) - shared))
    return best


def _trials(transform: Any, extent: np.ndarray, drawn: np.ndarray) -> list[np.ndarray]:
    """The start and size of each sample's windows, and whether their shape is allowed."""
    shares = transform.min_scale + (transform.max_scale - transform.min_scale) * drawn[..., :2]
    size = scaled(extent[:, None], shares)
    start = ((extent[:, None] - size) * drawn[..., 2:]).astype(np.int64)
    ratio = size[..., 1] / np.maximum(size[..., 0], 1)
    allowed = (transform.min_aspect_ratio <= ratio) & (ratio <= transform.max_aspect_ratio)
    return [start, size, allowed]


@draws("RandomIoUCrop")
def _iou_crop(transform: Any, trace: Trace) -> None:
    corners, counts = _corners(current_boxes(transform, trace))
    options = np.array(transform.options, np.float64)
    # Samples need different amounts of numbers, and none may depend on what the others need.
    generators = [*map(np.random.default_rng, trace.seeds())]
    start, size = np.zeros_like(trace.size), trace.size.copy()
    crops, rest = np.zeros(len(trace), bool), np.flatnonzero(trace.active)
    for _ in range(_MOST_ROUNDS):
        if not len(rest):
            break
        drawn = np.stack([generators[at].random((1 + transform.trials, 4)) for at in rest])
        least = options[(drawn[:, 0, 0] * len(options)).astype(np.int64)]
        tries = least < 1
        rest, drawn, least = rest[tries], drawn[tries], least[tries]
        starts, sizes, fits = _trials(transform, trace.size[rest], drawn[:, 1:])
        fits &= _best_overlaps(starts, sizes, corners[rest]) >= least[:, None]
        if (found := fits.any(axis=1)).any():
            first, done = (found, fits[found].argmax(axis=1)), rest[found]
            start[done], size[done], crops[done] = starts[first], sizes[first], True
        rest = rest[~found]
    if len(rest):
        raise ValueError(
            f"RandomIoUCrop finds no window for an image with {counts[rest[0]]} boxes; add 1.0 to "
            f"sampler_options={options.tolist()}, which keeps the whole image"
        )
    held = _holds_centres(start[:, None], (start + size)[:, None], corners)
    kept = np.fromiter((row[:count] for row, count in zip(held, counts, strict=True)), object)
    with trace.only(crops):
        trace.add(Crop(start, size), size)
        trace.add(ZeroBoxes(kept))
