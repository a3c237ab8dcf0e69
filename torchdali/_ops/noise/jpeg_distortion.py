"""The artefacts of JPEG compression, as an augmentation."""

import functools
import io

import numpy as np
import torch
from PIL import Image, JpegImagePlugin

from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_channels, require_int_offsets, require_type
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.chained import ChainOperator
from torchdali._runtime.errors import require

# Work is counted in samples of the planes, so 16384 give each thread one 8x8 block.
_KERNEL = Kernel(
    "jpeg_distortion.cu",
    (Entry("split_planes", 12288), Entry("quantise_blocks", 16384), Entry("join_planes", 12288)),
)
_MAX_EXTENT = 65500


def _compressed(pixels: np.ndarray, quality: int) -> JpegImagePlugin.JpegImageFile:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, subsampling="4:2:0")
    file.seek(0)
    return JpegImagePlugin.JpegImageFile(file)


@functools.cache
def _standard_steps() -> np.ndarray:
    """The quantisation tables of the JPEG standard, which quality 50 leaves unscaled."""
    tables = _compressed(np.zeros((1, 1, 3), np.uint8), 50).quantization
    return np.array([tables[0], tables[1]], np.uint8)


class JpegCompressionDistortion(ChainOperator, path="JpegCompressionDistortion"):
    """Gives uint8 RGB images as they would be after saving them as JPEG, with 4:2:0 chroma.

    On every device the pixels are those of libjpeg.

    Args:
        quality: from 1 (worst) to 100 (best). Other values count as the nearer end.
    """

    quality: int | DataNode = 50

    layouts = ("HWC", "FHWC")

    def transform(self, call: Call, images: Chain) -> Chain:
        require_type(images.dtype, torch.uint8)
        with frames_of(call, images) as frames:
            height, width, _ = frames.shapes.T
            require_channels(frames.shapes, 3)
            require(
                frames.shapes <= _MAX_EXTENT,
                lambda i: f"{height[i]}x{width[i]} exceeds JPEG's {_MAX_EXTENT} pixels a side",
            )
            require_int_offsets(frames.shapes)
            quality = frames.scalars("quality", np.int64).clip(1, 100)
        jobs = _KERNEL.jobs(len(quality))
        jobs["height"], jobs["width"] = height, width
        jobs["percent"] = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
        jobs["scratch"] = work = (height + 15 >> 4) * (width + 15 >> 4) * 384

        def reference(index: int, image: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(np.array(_compressed(image.cpu().numpy(), int(quality[index]))))

        table = _standard_steps()
        return images.then(_KERNEL, jobs, reference, outer=frames.outer, work=work, table=table)
