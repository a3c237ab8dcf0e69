"""A faster stand-in for ``torch.utils.data.DataLoader``."""

from torchdali._torch.capture.registered import register_batched
from torchdali._torch.loader.loader import DataLoader
from torchdali._torch.loader.swap.patch import swap_dataloader
from torchdali._torch.transforms.encoded import EncodedImage

__all__ = ["DataLoader", "EncodedImage", "register_batched", "swap_dataloader"]
