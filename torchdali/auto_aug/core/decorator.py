"""Where DALI defines ``@augmentation``."""

from torchdali.auto_aug.core._augmentation import augmentation

__all__ = ["augmentation"]
