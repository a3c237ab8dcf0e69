"""Affine maps of pixel values."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.host import HostKernel
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import volumes

_KERNEL = Kernel("colour.cu", (Entry("transform_colours", 24576),))
_ON_HOST = HostKernel("colour.c", "transform_colours")


def transform_colours(
    images: Chain,
    frame_shapes: np.ndarray,
    matrices: np.ndarray,
    offsets: np.ndarray,
    dtype: torch.dtype,
) -> Chain:
    """``matrix @ pixel + offset``, with one of each per frame. 1x1 matrices suit any channels."""
    _, outputs, inputs = matrices.shape
    jobs = (_KERNEL if images.has_kernels else _ON_HOST).jobs(len(matrices))
    jobs["pixels"] = volumes(frame_shapes) // inputs
    jobs["matrix"][:, :outputs, :inputs] = matrices.astype(np.float32)
    jobs["offset"][:, :outputs] = offsets.astype(np.float32)
    shapes = images.shapes
    if outputs != inputs:
        shapes = shapes.copy()
        shapes[:, -1] = outputs
    outer = images.ndim - frame_shapes.shape[1]
    if not images.has_kernels:
        jobs["inputs"], jobs["outputs"] = inputs, outputs
        return _ON_HOST.apply(images, jobs, shapes, dtype, outer)
    kernel = _KERNEL.variant(INPUTS=inputs, OUTPUTS=outputs)
    return images.then(kernel, jobs, shapes=shapes, dtype=dtype, outer=outer)
