"""How filters and warps go on beyond the edges of an image; see borders.cuh."""

from enum import IntEnum

import torch

Border = IntEnum("Border", "CONSTANT CLAMP REFLECT_1001 REFLECT_101 WRAP", start=0)
OPENCV_BORDERS = {
    "constant": Border.CONSTANT,
    "replicate": Border.CLAMP,
    "reflect": Border.REFLECT_1001,
    "reflect_101": Border.REFLECT_101,
    "wrap": Border.WRAP,
}


def brought_inside(indices: torch.Tensor, extent: int, border: Border) -> torch.Tensor:
    """What any indices read on an axis; a constant border is -1 or ``extent``. Overwrites them."""
    if border is Border.CONSTANT:
        return indices.clamp_(-1, extent)
    if border is Border.CLAMP:
        return indices.clamp_(0, extent - 1)
    if border is Border.WRAP:
        return indices.remainder_(extent)
    repeats_edge = int(border is Border.REFLECT_1001)
    period = max(2 * (extent - 1 + repeats_edge), 1)
    indices.remainder_(period)
    return torch.where(indices < extent, indices, period - repeats_edge - indices)
