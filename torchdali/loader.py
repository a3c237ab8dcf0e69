"""A faster stand-in for ``torch.utils.data.DataLoader``."""

from torchdali._torch.loader.loader import DataLoader
from torchdali._torch.transforms.encoded import EncodedImage

__all__ = ["DataLoader", "EncodedImage"]
