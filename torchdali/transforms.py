"""torchvision's v2 transforms, for whole batches, with one random draw for each sample.

Each class has the arguments and the results of its base in ``torchvision.transforms.v2``. It takes
one image, an NCHW batch, a list of images of any sizes, or a node of a pipeline. Masks, boxes and
key points that are given as ``tv_tensors`` follow the geometry.
"""

import sys
import typing

import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import AutoAugmentPolicy as AutoAugmentPolicy
from torchvision.transforms.v2 import InterpolationMode as InterpolationMode
from torchvision.transforms.v2 import Transform as Transform
from torchvision.transforms.v2 import check_type as check_type
from torchvision.transforms.v2 import functional as functional
from torchvision.transforms.v2 import get_bounding_boxes as get_bounding_boxes
from torchvision.transforms.v2 import has_all as has_all
from torchvision.transforms.v2 import has_any as has_any
from torchvision.transforms.v2 import query_chw as query_chw
from torchvision.transforms.v2 import query_size as query_size

from torchdali._torch.transforms.bases import Mixing as _Mixing
from torchdali._torch.transforms.bases import PerSample as _PerSample
from torchdali._torch.transforms.bases import Stackwise as _Stackwise
from torchdali._torch.transforms.own.calls import Batchwise as Batchwise
from torchdali._torch.transforms.spec import is_annotation as _is_annotation
from torchdali._torch.versions import TORCHVISION as _TORCHVISION
from torchdali._torch.versions import TRANSFORM as _TRANSFORM

# For `import torchdali.transforms.functional`, as `os` does for `os.path`.
sys.modules[f"{__name__}.functional"] = functional


class Compose(_PerSample, v2.Compose):
    """Applies transforms in order. Neighbouring ones are fused."""


class RandomApply(_PerSample, v2.RandomApply):
    """Applies a list of transforms to each sample with probability ``p``."""


class RandomChoice(_PerSample, v2.RandomChoice):
    """Applies one transform, chosen for each sample; with MixUp or CutMix, for the batch."""


class RandomOrder(_PerSample, v2.RandomOrder):
    """Applies transforms in an order that is drawn for each sample."""


class Identity(_PerSample, v2.Identity):
    """Changes nothing."""


class Lambda(_PerSample, v2.Lambda):
    """Calls a function on one sample at a time."""


class Resize(_PerSample, v2.Resize):
    """Resizes to a height and width, or the shorter side to one ``size``."""


class RandomResize(_PerSample, v2.RandomResize):
    """Resizes the shorter side to a length from ``min_size`` up to, but without, ``max_size``."""


class RandomShortestSize(_PerSample, v2.RandomShortestSize):
    """Resizes the shorter side to one of ``min_size``, unless ``max_size`` limits the longer."""


class ScaleJitter(_PerSample, v2.ScaleJitter):
    """Resizes to fit a random multiple of ``target_size`` (arXiv 2012.07177)."""


class CenterCrop(_PerSample, v2.CenterCrop):
    """Keeps the middle. A smaller image is padded with zeros."""


class RandomCrop(_PerSample, v2.RandomCrop):
    """Keeps a window at a random position, after optional padding."""


class RandomResizedCrop(_PerSample, v2.RandomResizedCrop):
    """Resizes a window of random area and aspect ratio to ``size``."""


class RandomIoUCrop(_PerSample, v2.RandomIoUCrop):
    """Keeps a random window that overlaps a box, and zeroes the boxes centred outside it."""


class FiveCrop(_Stackwise, v2.FiveCrop):
    """Gives a tuple of the four corners and the middle."""


class TenCrop(_Stackwise, v2.TenCrop):
    """Gives the crops of ``FiveCrop``, and then those of the flipped image."""


class RandomHorizontalFlip(_PerSample, v2.RandomHorizontalFlip):
    """Swaps left and right with probability ``p``."""


class RandomVerticalFlip(_PerSample, v2.RandomVerticalFlip):
    """Swaps top and bottom with probability ``p``."""


class Pad(_PerSample, v2.Pad):
    """Adds a border that is constant, or repeats or mirrors the edge."""


class RandomZoomOut(_PerSample, v2.RandomZoomOut):
    """Places the image anywhere on a larger canvas, with probability ``p``."""


class RandomRotation(_PerSample, v2.RandomRotation):
    """Turns anticlockwise by a random angle."""


class RandomAffine(_PerSample, v2.RandomAffine):
    """Turns, shifts, scales and shears at random, about the centre."""


class RandomPerspective(_PerSample, v2.RandomPerspective):
    """Moves the corners inwards at random, with probability ``p``."""


class ElasticTransform(_PerSample, v2.ElasticTransform):
    """Moves the pixels along a smooth random field."""


class ColorJitter(_PerSample, v2.ColorJitter):
    """Changes brightness, contrast, saturation and hue at random, in a random order."""


class RandomPhotometricDistort(_PerSample, v2.RandomPhotometricDistort):
    """Makes each of SSD's changes of colour with probability ``p`` (arXiv 1512.02325)."""


class RandomChannelPermutation(_PerSample, v2.RandomChannelPermutation):
    """Puts the channels in a random order."""


class RGB(_PerSample, v2.RGB):
    """Gives a gray image three channels."""


class Grayscale(_PerSample, v2.Grayscale):
    """Converts to gray, in one channel or three."""


class RandomGrayscale(_PerSample, v2.RandomGrayscale):
    """Converts to gray with probability ``p``, and keeps the number of channels."""


class GaussianBlur(_PerSample, v2.GaussianBlur):
    """Blurs with a random ``sigma``."""


class GaussianNoise(_PerSample, v2.GaussianNoise):
    """Adds normal noise to each value of a tensor."""


class JPEG(_PerSample, v2.JPEG):
    """Compresses bytes at a random quality, and decodes them again."""

    def transform(self, inpt: typing.Any, params: dict[str, typing.Any]) -> typing.Any:
        if isinstance(inpt, torch.Tensor) and not (inpt.is_cpu or _is_annotation(inpt)):
            # torchvision's version fails on a GPU.
            return getattr(super(), _TRANSFORM)(inpt.cpu(), params).to(inpt.device)
        return getattr(super(), _TRANSFORM)(inpt, params)

    _transform = transform  # Its name in torchvision 0.20.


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


class AugMix(_PerSample, v2.AugMix):
    """Blends the image with several chains of random operations (arXiv 1912.02781)."""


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


class ToPILImage(_PerSample, v2.ToPILImage):
    """Turns a CHW tensor or an HWC array into a Pillow image."""


class ToPureTensor(_PerSample, v2.ToPureTensor):
    """Turns all ``tv_tensors`` into plain tensors."""


class ToDtype(_PerSample, v2.ToDtype):
    """Converts a tensor to ``dtype``; with ``scale``, to its range of values too."""


class ConvertImageDtype(_PerSample, v2.ConvertImageDtype):
    """The same as ``ToDtype`` with ``scale=True``."""


class Normalize(_PerSample, v2.Normalize):
    """Computes ``(value - mean) / std`` for each channel of a float tensor."""


class LinearTransformation(_Stackwise, v2.LinearTransformation):
    """Subtracts a vector from each flattened image, and multiplies it by a matrix."""

    transformation_matrix: torch.Tensor
    mean_vector: torch.Tensor

    def transform(self, inpt: typing.Any, params: dict[str, typing.Any]) -> typing.Any:
        # They are no buffers, so `to` would not move them. The matrix may be large, so it stays.
        self.transformation_matrix = self.transformation_matrix.to(inpt.device)
        self.mean_vector = self.mean_vector.to(inpt.device)
        return getattr(super(), _TRANSFORM)(inpt, params)

    _transform = transform


class UniformTemporalSubsample(_Stackwise, v2.UniformTemporalSubsample):
    """Keeps ``num_samples`` evenly spaced frames of a video."""


class SanitizeBoundingBoxes(_PerSample, v2.SanitizeBoundingBoxes):
    """Drops the boxes that are too small or off the canvas, with their labels and masks."""


class ClampBoundingBoxes(_PerSample, v2.ClampBoundingBoxes):
    """Cuts boxes off at the edges of their canvas."""


class ConvertBoundingBoxFormat(_PerSample, v2.ConvertBoundingBoxFormat):
    """Writes boxes in another ``format``."""


class MixUp(_Mixing, v2.MixUp):
    """Blends each sample and its label with the one before, by one weight for the batch."""


class CutMix(_Mixing, v2.CutMix):
    """Pastes into each sample the same window of the one before, and blends their labels."""


if _TORCHVISION >= "0.23":

    class ClampKeyPoints(_PerSample, v2.ClampKeyPoints):
        """Moves key points onto their canvas."""

    class SetClampingMode(_PerSample, v2.SetClampingMode):
        """Sets how later steps clamp boxes."""


if _TORCHVISION >= "0.24":
    from torchvision.transforms.v2 import get_keypoints as get_keypoints

    class SanitizeKeyPoints(_PerSample, v2.SanitizeKeyPoints):
        """Drops the groups of key points that leave the canvas, with their labels."""


__all__ = [name for name in dir() if name == "Batchwise" or (name[0] != "_" and name in dir(v2))]
