"""torchvision's v2 transforms, for whole batches, with one random draw for each sample.

Each class has the arguments and the results of its base in ``torchvision.transforms.v2``. It takes
one image, an NCHW batch, a list of images of any sizes, or a node of a pipeline. Masks, boxes and
key points that are given as ``tv_tensors`` follow the geometry.
"""

from torchvision.transforms import v2
from torchvision.transforms.v2 import AutoAugmentPolicy as AutoAugmentPolicy
from torchvision.transforms.v2 import InterpolationMode as InterpolationMode

from torchdali._torch.transforms.bases import Mixing as _Mixing
from torchdali._torch.transforms.bases import PerSample as _PerSample
from torchdali._torch.transforms.unfused import Batchwise as Batchwise


class Compose(_PerSample, v2.Compose):
    """Applies transforms in order. Neighbouring ones are fused."""


class RandomApply(_PerSample, v2.RandomApply):
    """Applies a list of transforms to each sample with probability ``p``."""


class RandomChoice(_PerSample, v2.RandomChoice):
    """Applies one transform, chosen for each sample; with MixUp or CutMix, for the batch."""


class Resize(_PerSample, v2.Resize):
    """Resizes to a height and width, or the shorter side to one ``size``."""


class CenterCrop(_PerSample, v2.CenterCrop):
    """Keeps the middle. A smaller image is padded with zeros."""


class RandomCrop(_PerSample, v2.RandomCrop):
    """Keeps a window at a random position, after optional padding."""


class RandomResizedCrop(_PerSample, v2.RandomResizedCrop):
    """Resizes a window of random area and aspect ratio to ``size``."""


class RandomHorizontalFlip(_PerSample, v2.RandomHorizontalFlip):
    """Swaps left and right with probability ``p``."""


class RandomVerticalFlip(_PerSample, v2.RandomVerticalFlip):
    """Swaps top and bottom with probability ``p``."""


class Pad(_PerSample, v2.Pad):
    """Adds a border that is constant, or repeats or mirrors the edge."""


class RandomRotation(_PerSample, v2.RandomRotation):
    """Turns anticlockwise by a random angle."""


class RandomAffine(_PerSample, v2.RandomAffine):
    """Turns, shifts, scales and shears at random, about the centre."""


class RandomPerspective(_PerSample, v2.RandomPerspective):
    """Moves the corners inwards at random, with probability ``p``."""


class ColorJitter(_PerSample, v2.ColorJitter):
    """Changes brightness, contrast, saturation and hue at random, in a random order."""


class Grayscale(_PerSample, v2.Grayscale):
    """Converts to gray, in one channel or three."""


class RandomGrayscale(_PerSample, v2.RandomGrayscale):
    """Converts to gray with probability ``p``, and keeps the number of channels."""


class GaussianBlur(_PerSample, v2.GaussianBlur):
    """Blurs with a random ``sigma``."""


class RandomSolarize(_PerSample, v2.RandomSolarize):
    """Inverts the values from ``threshold`` up, with probability ``p``."""


class RandomPosterize(_PerSample, v2.RandomPosterize):
    """Keeps the top ``bits`` of each value, with probability ``p``."""


class RandomEqualize(_PerSample, v2.RandomEqualize):
    """Flattens each channel's histogram with probability ``p``."""


class RandomAutocontrast(_PerSample, v2.RandomAutocontrast):
    """Stretches each channel over the full range with probability ``p``."""


class RandomInvert(_PerSample, v2.RandomInvert):
    """Inverts the values with probability ``p``."""


class RandomAdjustSharpness(_PerSample, v2.RandomAdjustSharpness):
    """Sharpens, or for a factor below 1 smooths, with probability ``p``."""


class AutoAugment(_PerSample, v2.AutoAugment):
    """Applies a random pair of operations from a learnt policy (arXiv 1805.09501)."""


class RandAugment(_PerSample, v2.RandAugment):
    """Applies ``num_ops`` random operations at one magnitude (arXiv 1909.13719)."""


class TrivialAugmentWide(_PerSample, v2.TrivialAugmentWide):
    """Applies one random operation at a random magnitude (arXiv 2103.10158)."""


class RandomErasing(_PerSample, v2.RandomErasing):
    """Overwrites a random window of a tensor with probability ``p``."""


class ToTensor(_PerSample, v2.ToTensor):
    """Turns a Pillow image or an HWC array into CHW floats from 0 to 1."""

    def __init__(self) -> None:
        v2.Transform.__init__(self)  # The base would warn that it is deprecated.


class ToImage(_PerSample, v2.ToImage):
    """Turns an image into a CHW ``tv_tensors.Image`` with the same values."""


class PILToTensor(_PerSample, v2.PILToTensor):
    """Turns a Pillow image into a CHW tensor with the same values."""


class ToPureTensor(_PerSample, v2.ToPureTensor):
    """Turns all ``tv_tensors`` into plain tensors."""


class ToDtype(_PerSample, v2.ToDtype):
    """Converts a tensor to ``dtype``; with ``scale``, to its range of values too."""


class ConvertImageDtype(_PerSample, v2.ConvertImageDtype):
    """The same as ``ToDtype`` with ``scale=True``."""


class Normalize(_PerSample, v2.Normalize):
    """Computes ``(value - mean) / std`` for each channel of a float tensor."""


class MixUp(_Mixing, v2.MixUp):
    """Blends each sample and its label with the one before, by one weight for the batch."""


class CutMix(_Mixing, v2.CutMix):
    """Pastes into each sample the same window of the one before, and blends their labels."""


__all__ = [name for name in dir() if name[0].isupper()]
