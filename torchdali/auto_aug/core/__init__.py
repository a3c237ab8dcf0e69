"""For defining augmentations and policies of your own."""

from torchdali.auto_aug.core._augmentation import Augmentation as _Augmentation
from torchdali.auto_aug.core._augmentation import augmentation, signed_bin
from torchdali.auto_aug.core._selection import select
from torchdali.auto_aug.core.policy import Policy

__all__ = ["Policy", "_Augmentation", "augmentation", "select", "signed_bin"]
