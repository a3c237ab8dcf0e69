"""``RandomIoUCrop``'s search for a window, which takes it milliseconds with tensors."""

from itertools import compress
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.shortcuts import draws
from torchdali._torch.capture.shortcuts.compose import agreed
from torchdali._torch.versions import MAKE_PARAMS

_torchvisions = getattr(v2.RandomIoUCrop, MAKE_PARAMS)
_original = original_of(_torchvisions)


def _search(crop: Any, rows: int, columns: int, boxes: np.ndarray) -> dict[str, Any]:
    """All arithmetic is in float32, in torchvision's order, so that each decision is the same."""
    single = np.float32
    least, spread = single(crop.min_scale), single(crop.max_scale - crop.min_scale)
    sides = single(columns), single(rows)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    centres, areas = (single(0.5) * (starts + ends)).tolist(), (ends - starts).prod(axis=1)
    sizes = areas.tolist()
    while (wanted := crop.options[draws.below(len(crop.options))]) < 1:
        for _ in range(crop.trials):
            across, down = draws.two_chances()
            width = int(sides[0] * (least + spread * across))
            height = int(sides[1] * (least + spread * down))
            if not crop.min_aspect_ratio <= width / height <= crop.max_aspect_ratio:
                continue
            across, down = draws.two_chances()
            left, top = int(single(columns - width) * across), int(single(rows - height) * down)
            right, bottom = left + width, top + height
            inside = [left < x < right and top < y < bottom for x, y in centres]
            # Most windows fail because they are far larger than any box.
            if max(compress(sizes, inside), default=-1) < wanted * width * height * 0.999:
                continue
            window = np.array([left, top, right, bottom], single)
            shared = np.maximum(np.minimum(ends, window[2:]) - np.maximum(starts, window[:2]), 0)
            common = shared[:, 0] * shared[:, 1]
            overlaps = common / (areas + single(width) * single(height) - common)
            if not any(inside) or overlaps[inside].max() < single(wanted):
                continue
            place = {"top": top, "left": left, "height": height, "width": width}
            return place | {"is_within_crop_area": torch.tensor(inside)}
    return {}


def _comparable(params: dict[str, Any]) -> Any:
    values = {name: torch.as_tensor(value).tolist() for name, value in params.items()}
    return values, torch.get_rng_state().numpy().tobytes()


@intercepts(_torchvisions)
def _make_params(self: Any, flat_inputs: Any) -> Any:
    fetch, kind = current.fetch, v2.RandomIoUCrop
    if fetch is None or not (
        fetch.takes_shortcuts and agreed.get(kind, True) and draws.are_usual()
    ):
        return NotImplemented
    (rows, columns), boxes = v2.query_size(flat_inputs), v2.get_bounding_boxes(flat_inputs)
    is_plain = boxes.format is tv_tensors.BoundingBoxFormat.XYXY and boxes.dtype is torch.float32
    if not (is_plain and boxes.is_cpu and not boxes.requires_grad):
        return NotImplemented
    corners = boxes.as_subclass(torch.Tensor).numpy()
    has_room = self.min_scale * min(rows, columns) > 2 and self.min_scale <= self.max_scale <= 1
    if not (has_room and corners.ndim == 2 and (corners[:, :2] <= corners[:, 2:]).all()):
        return NotImplemented
    if kind in agreed:
        return _search(self, rows, columns, corners)
    before = torch.get_rng_state()
    ours = _comparable(_search(self, rows, columns, corners))
    torch.set_rng_state(before)
    params = _original(self, flat_inputs)
    if params or ours != _comparable(params):  # To leave an image alone is no trial.
        agreed[kind] = ours == _comparable(params)
    return params
