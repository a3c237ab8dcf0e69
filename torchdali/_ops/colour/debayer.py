"""Colour images from the mosaics of camera sensors."""

from typing import Literal

import numpy as np
import torch

from torchdali._graph.arguments import Ints
from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets, require_type
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.debayer_reference import demosaic
from torchdali._runtime.errors import require, require_values

_KERNEL = Kernel("debayer.cu", (Entry("debayer", 24576),))


class Debayer(ChainOperator, path="Debayer", aliases=("experimental.Debayer",)):
    """Turns uint8 or uint16 Bayer mosaics of even height and width into RGB images.

    Args:
        blue_position: the row and column of blue in the 2x2 tile that starts at pixel (1, 1),
            which is where red is in the first tile.
        algorithm: each runs on any device. As in DALI, the default depends on the device.
            "bilinear_ocv", the default on the CPU, averages the nearest pixels of each colour.
            "default_npp", the default on a GPU, takes green from the axis along which the
            pixel's own colour changes less, and "edgeaware_ocv" from the one along which green
            does. "vng_ocv", for uint8, uses a variable number of gradients. "gray_ocv" gives
            the bilinear result's luma, in one channel.
    """

    blue_position: Ints | DataNode
    algorithm: (
        Literal["bilinear_ocv", "default_npp", "edgeaware_ocv", "vng_ocv", "gray_ocv"] | None
    ) = None

    layouts = ("HW", "HWC", "FHW", "FHWC")

    def transform(self, call: Call, mosaics: Chain) -> Chain:
        on_gpu = self.device == "gpu" or call.device.type == "cuda"
        algorithm = self.algorithm or ("default_npp" if on_gpu else "bilinear_ocv")
        require_type(mosaics.dtype, torch.uint8, *[torch.uint16] * (algorithm != "vng_ocv"))
        if mosaics.layout.endswith("C"):
            channels = mosaics.shapes[:, -1]
            require(
                channels == 1,
                lambda i: f"expected 1 channel, not {channels[i]}; sequences need the layout FHW",
            )
            mosaics = mosaics.reshape(mosaics.shapes[:, :-1], mosaics.layout[:-1])
        size = mosaics.shapes[:, -2:]
        require(size % 2 == 0, lambda i: f"the height and width must be even: {size[i].tolist()}")
        colours = 1 if algorithm == "gray_ocv" else 3
        shapes = np.insert(mosaics.shapes, mosaics.ndim, colours, axis=1)
        require_int_offsets(shapes[:, -3:])
        with frames_of(call, mosaics) as frames:
            red = frames.vectors("blue_position", 2, np.int64)
            require_values((red == 0) | (red == 1), "`blue_position` must lie in the 2x2 tile", red)
        jobs = _KERNEL.jobs(len(red))
        (jobs["height"], jobs["width"]), jobs["red"] = frames.shapes.T, red
        return mosaics.then(
            _KERNEL.variant(ALGORITHM=algorithm),
            jobs,
            lambda index, mosaic: demosaic(mosaic, algorithm, tuple(red[index].tolist())),
            shapes=shapes,
            layout=mosaics.layout + "C",
            outer=frames.outer,
        )
