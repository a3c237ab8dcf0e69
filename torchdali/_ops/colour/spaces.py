"""Conversion between colour spaces."""

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_channels, require_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.colour_kernel import transform_colours
from torchdali._runtime.enums import DALIImageType

_LUMA = np.array([0.299, 0.587, 0.114])
_CHROMA = (np.eye(3)[[2, 0]] - _LUMA) / (2 - 2 * _LUMA[[2, 0], None])
# Each space's matrix and offset from RGB.
FROM_RGB = {
    DALIImageType.RGB: (np.eye(3), np.zeros(3)),
    DALIImageType.BGR: (np.eye(3)[::-1], np.zeros(3)),
    DALIImageType.GRAY: (_LUMA[None], np.zeros(1)),
    DALIImageType.YCbCr: (np.vstack([219 * _LUMA, 224 * _CHROMA]) / 255, np.array([16, 128, 128])),
}


class ColorSpaceConversion(ChainOperator, path="ColorSpaceConversion"):
    """Converts uint8 images between RGB, BGR, YCbCr (BT.601, studio range) and GRAY."""

    image_type: DALIImageType
    output_type: DALIImageType

    layouts = ("HWC", "FHWC", "DHWC", "FDHWC")

    def check(self) -> None:
        if DALIImageType.ANY_DATA in (self.image_type, self.output_type):
            raise ValueError("ANY_DATA is not a colour space")

    def transform(self, call: Call, images: Chain) -> Chain:
        require_type(images.dtype, torch.uint8)
        source, source_offset = FROM_RGB[self.image_type]
        target, target_offset = FROM_RGB[self.output_type]
        require_channels(images.shapes, len(source))
        matrix = target @ (np.linalg.inv(source) if len(source) == 3 else np.ones((3, 1)))
        matrices = np.broadcast_to(matrix, (len(images), *matrix.shape))
        offset = target_offset - matrix @ source_offset
        return transform_colours(images, images.shapes, matrices, offset, torch.uint8)
