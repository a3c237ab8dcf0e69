"""Runs torchvision's transforms on the engine, with one random draw for each sample."""

# These modules add to the catalogue.
from torchdali._torch.transforms import (  # noqa: F401
    auto_augment,
    colour,
    containers,
    conversion,
    geometry,
    warps,
)
