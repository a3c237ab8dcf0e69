"""Brightness, contrast, hue and saturation. All are affine maps of a pixel."""

from typing import Any

import numpy as np
import torch

from torchdali._graph.arguments import DType, Field
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type, require_channels
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.colour_kernel import transform_colours
from torchdali._ops.colour.spaces import FROM_RGB
from torchdali._runtime.enums import DALIDataType, DALIImageType

# A matrix and an offset for each frame.
AffineMaps = tuple[np.ndarray, np.ndarray]
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
# Turning and scaling the chroma is a weighted sum of these three RGB matrices.
_CHROMA_PARTS = np.reshape(
    np.linalg.inv(_TO_YIQ)
    @ [np.diag([1, 0, 0]), np.diag([0, 1, 1]), [[0, 0, 0], [0, 0, 1], [0, -1, 0]]]
    @ _TO_YIQ,
    (3, 9),
)


class _Adjustment(ChainOperator):
    dtype: DType | None = None

    layouts = ("HWC", "FHWC", "DHWC")

    def affine_maps(self, frames: Frames, source: torch.dtype, target: torch.dtype) -> AffineMaps:
        raise NotImplementedError

    def factor(self, frames: Frames, name: str, neutral: float = 1.0) -> np.ndarray:
        """The argument, which some of the subclasses do not have."""
        if self.has(name):
            return frames.scalars(name)
        return np.full(frames.batch_size, neutral, np.float32)

    def transform(self, call: Call, images: Chain) -> Chain:
        dtype = number_type(images.dtype, self.dtype)
        with frames_of(call, images) as frames:
            matrices, offsets = self.affine_maps(frames, images.dtype, dtype)
            return transform_colours(images, frames.shapes, matrices, offsets, dtype)


class _Levels(_Adjustment):
    def affine_maps(self, frames: Frames, source: torch.dtype, target: torch.dtype) -> AffineMaps:
        middle = 0.5 if source.is_floating_point else (torch.iinfo(source).max + 1) / 2
        span = 1.0 if target.is_floating_point else float(torch.iinfo(target).max)
        brightness, contrast = self.factor(frames, "brightness"), self.factor(frames, "contrast")
        centre = self.factor(frames, "contrast_center", middle)
        shift = self.factor(frames, "brightness_shift", 0.0) * span
        offsets = shift + brightness * (centre - contrast * centre)
        return (brightness * contrast)[:, None, None], offsets[:, None]


class Brightness(_Levels, path="Brightness"):
    """Computes ``brightness * value + brightness_shift * range``.

    The range is the output type's largest value, or 1 for floats. ``dtype`` does not rescale.
    """

    brightness: float | DataNode = 1.0
    brightness_shift: float | DataNode = 0.0


class Contrast(_Levels, path="Contrast"):
    """Computes ``contrast_center + contrast * (value - contrast_center)``.

    The centre is by default half the input type's positive range (0.5 for floats), not a mean.
    """

    contrast: float | DataNode = 1.0
    contrast_center: float | DataNode | None = None


class BrightnessContrast(Brightness, Contrast, path="BrightnessContrast"):
    """``contrast`` and then ``brightness``, with the arguments of both and one rounding."""


class _Twist(_Adjustment):
    _space = DALIImageType.RGB

    def affine_maps(self, frames: Frames, source: torch.dtype, target: torch.dtype) -> AffineMaps:
        require_channels(frames.shapes, 3, empty_too=True)
        angle = np.radians(self.factor(frames, "hue", 0.0), dtype=np.float64)
        saturation = self.factor(frames, "saturation")
        brightness, contrast = self.factor(frames, "brightness"), self.factor(frames, "contrast")
        weights = np.ones((len(angle), 3))
        weights[:, 1], weights[:, 2] = saturation * np.cos(angle), saturation * np.sin(angle)
        weights *= (brightness * contrast * self.factor(frames, "value"))[:, None]
        middle = 0.5 if source.is_floating_point else 128.0
        offsets = (middle - middle * contrast) * brightness
        # Not a matrix product: BLAS rounds differently for different numbers of rows.
        matrices = np.einsum("np,pm->nm", weights, _CHROMA_PARTS).reshape(-1, 3, 3)
        if self._space not in (DALIImageType.BGR, DALIImageType.YCbCr):
            return matrices, offsets[:, None]
        from_rgb, black = FROM_RGB[self._space]
        matrices = np.einsum("ij,njk,kl->nil", from_rgb, matrices, np.linalg.inv(from_rgb))
        return matrices, offsets[:, None] * from_rgb.sum(axis=1) + black - (matrices * black).sum(2)


class _TwistInSpace(_Twist):
    """It takes ``image_type``, which is no field because stored checkpoints do not spell it."""

    ignored_arguments = ("image_type",)

    def _assign(self, arguments: dict[str, Any]) -> None:
        super()._assign(arguments)
        if (space := arguments.get("image_type")) is not None:
            self._space = Field("image_type", DALIImageType, None).accept(space, self.title())

    def given_arguments(self) -> dict[str, Any]:
        return super().given_arguments() | {"image_type": self._space}


class Hue(_TwistInSpace, path="Hue"):
    """Turns colours by ``hue`` degrees about the grey axis.

    Images are RGB, unless ``image_type`` says that they are BGR or YCbCr.
    """

    hue: float | DataNode = 0.0


class Saturation(_TwistInSpace, path="Saturation"):
    """Multiplies the distance of colours from grey by ``saturation``.

    Images are RGB, unless ``image_type`` says that they are BGR or YCbCr.
    """

    saturation: float | DataNode = 1.0


class ColorTwist(Hue, Saturation, path="ColorTwist"):
    """``hue``, ``saturation``, a contrast about 128 (0.5 for floats) and a brightness, in one."""

    brightness: float | DataNode = 1.0
    contrast: float | DataNode = 1.0


class Hsv(_Twist, path="Hsv"):
    """Turns the hue by degrees, and multiplies saturation and value, with one matrix in RGB.

    This only approximates the HSV model. The output is uint8 unless ``dtype`` says otherwise.
    """

    hue: float | DataNode = 0.0
    saturation: float | DataNode = 1.0
    value: float | DataNode = 1.0
    dtype: DType = DALIDataType.UINT8
