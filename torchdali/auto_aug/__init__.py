"""AutoAugment, RandAugment and TrivialAugment, for uint8 images (HWC) and sequences (FHWC)."""

from torchdali.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
