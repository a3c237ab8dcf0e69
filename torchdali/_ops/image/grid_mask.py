"""The GridMask augmentation of Chen, Liu, Zhao, Wang and Jia."""

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.chained import ChainOperator
from torchdali._ops.structure.copying.common import bits, of_size
from torchdali._runtime.batch import volumes
from torchdali._runtime.errors import require

_KERNEL = Kernel("grid_mask.cu", (Entry("mask_grid", 24576),))


class GridMask(ChainOperator, path="GridMask"):
    """Zeroes a regular grid of squares.

    The height and the width are the axes "HW" of the layout, or without those the first two.

    Args:
        tile: the distance from one square to the next, in pixels.
        ratio: the side of a square, as a share of ``tile``.
        angle: turns the grid around the image's first corner, in radians.
        shift_x, shift_y: then move it, in pixels.
    """

    tile: int | DataNode = 100
    ratio: float | DataNode = 0.5
    angle: float | DataNode = 0.0
    shift_x: float | DataNode = 0.0
    shift_y: float | DataNode = 0.0

    def transform(self, call: Call, images: Chain) -> Chain:
        if images.ndim < 2:
            raise ValueError(f"expected images, but got {images.ndim}-D samples")
        with frames_of(call, images, max(images.layout.find("HW"), 0)) as frames:
            require_int_offsets(frames.shapes)
            tile, ratio, angle, *shifts = values = np.stack(
                [frames.scalars(name) for name in ("tile", "ratio", "angle", "shift_x", "shift_y")]
            )
            require(tile > 0, lambda i: f"`tile` must be positive, but is {tile[i]:g}")
            require(np.isfinite(values).T, lambda i: "the ratio, angle and shifts must be finite")
        jobs = _KERNEL.jobs(len(tile))
        jobs["height"], jobs["width"] = frames.shapes[:, :2].T
        jobs["channels"] = channels = volumes(frames.shapes[:, 2:])
        jobs["ratio"], (jobs["shift_x"], jobs["shift_y"]) = ratio, shifts / tile
        for name, function in (("sine", np.sin), ("cosine", np.cos)):
            jobs[name] = function(angle, dtype=np.float64).astype(np.float32) / tile

        def reference(index: int, image: torch.Tensor) -> torch.Tensor:
            masked = _squares(jobs[index], image.device)
            pixels = bits(image).view(*masked.shape, -1)
            return (pixels * ~masked[..., None]).view(image.dtype)

        count = next((count for count in (1, 3) if (channels == count).all()), 0)
        kernel = of_size(_KERNEL, images.dtype.itemsize, CHANNELS=count)
        return images.then(kernel, jobs, reference, outer=frames.outer)


def _squares(job: np.void, device: torch.device) -> torch.Tensor:
    y, x = (
        torch.arange(int(job[n]), dtype=torch.float32, device=device) for n in ("height", "width")
    )
    sine, cosine, ratio = (float(job[name]) for name in ("sine", "cosine", "ratio"))
    u = (-float(job["shift_x"]) - y * sine)[:, None] + x * cosine
    v = (-float(job["shift_y"]) + y * cosine)[:, None] + x * sine
    return (u - u.floor() < ratio) & (v - v.floor() < ratio)
