"""Flipping."""

import numpy as np

from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.sampler.sampling_plan import spatial_axes
from torchdali._image.view import ImageOperator
from torchdali._kernels.chain import Chain
from torchdali._ops.image.crop import is_plain_volume
from torchdali._ops.structure.copying.strided import copy_strided
from torchdali._runtime.batch import Batch, dense_strides
from torchdali._runtime.deferred import Deferred


class Flip(ImageOperator, path="Flip"):
    """Reverses axes of images, sequences or volumes.

    ``horizontal`` is on by default, so ``flip(images, vertical=1)`` flips both ways.
    """

    horizontal: int | DataNode = 1
    vertical: int | DataNode = 0
    depthwise: int | DataNode = 0

    def run(self, call: Call, images: Batch | Deferred) -> Deferred:
        view = self.view(call, images)
        names = ("depthwise", "vertical", "horizontal")[-view.size.shape[1] :]
        flipped = np.stack([call.scalars(name, bool) for name in names], axis=1)
        if not is_plain_volume(images, view):
            view.flip(flipped)
            return view
        shapes = images.shapes
        strides, backwards = dense_strides(shapes), np.zeros(shapes.shape, bool)
        backwards[:, spatial_axes(view.layout)] = flipped
        offsets = (backwards * (shapes - 1) * strides).sum(axis=1)
        chain, steps = Chain.of(images, call.workspace), np.where(backwards, -strides, strides)
        return copy_strided(chain, shapes, steps, offsets).reshape(shapes, view.layout)
