"""Runs torchvision's transforms on the engine, with one random draw for each sample."""

# These modules add to the catalogue.
from torchdali._torch.transforms import colour, conversion, geometry, warps  # noqa: F401
from torchdali._torch.transforms.drawers import (  # noqa: F401
    auto_augment,
    boxes,
    channels,
    iou_crop,
    noise,
    scaling,
)
