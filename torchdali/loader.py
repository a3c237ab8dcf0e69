"""A faster stand-in for ``torch.utils.data.DataLoader``."""

from torchdali._loader.loader import DataLoader
from torchdali._transforms.encoded import EncodedImage

__all__ = ["DataLoader", "EncodedImage"]
