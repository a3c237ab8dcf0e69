"""Affine maps of pixel values."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import volumes

_KERNEL = Kernel("colour.cu", (Entry("transform_colours", 24576),))


def transform_colours(
    images: Chain,
    frame_shapes: np.ndarray,
    matrices: np.ndarray,
    offsets: np.ndarray,
    dtype: torch.dtype,
) -> Chain:
    """``matrix @ pixel + offset``, with one of each per frame. 1x1 matrices suit any channels."""
    _, outputs, inputs = matrices.shape
    jobs = _KERNEL.jobs(len(matrices))
    jobs["pixels"] = volumes(frame_shapes) // inputs
    jobs["matrix"][:, :outputs, :inputs], jobs["offset"][:, :outputs] = matrices, offsets
    shapes = images.shapes
    if outputs != inputs:
        shapes = shapes.copy()
        shapes[:, -1] = outputs

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        matrix = torch.tensor(jobs["matrix"][index, :outputs, :inputs].T, device=frame.device)
        offset = torch.tensor(jobs["offset"][index, :outputs], device=frame.device)
        pixels = frame.reshape(-1, inputs).float()
        if inputs == 1:
            return pixels * matrix + offset
        # Autocast and the program's matmul precision would coarsen a product of float32.
        return torch.addmm(offset.double(), pixels.double(), matrix.double()).float()

    kernel = _KERNEL.variant(INPUTS=inputs, OUTPUTS=outputs)
    outer = images.ndim - frame_shapes.shape[1]
    return images.then(kernel, jobs, reference, shapes=shapes, dtype=dtype, outer=outer)
