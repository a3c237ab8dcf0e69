"""Runs torchvision's transforms on the engine, with one random draw for each sample."""

# These modules add to the catalogue.
from torchdali._torch.transforms import auto_augment, colour, conversion, geometry, warps  # noqa: F401
