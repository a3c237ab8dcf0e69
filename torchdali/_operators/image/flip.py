"""Flipping."""

import numpy as np

from torchdali._core.batch import Batch
from torchdali._core.deferred import Deferred
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._operators.image.view import ImageOperator, ImageView


class Flip(ImageOperator, path="Flip"):
    """Reverses axes of images, sequences or volumes.

    ``horizontal`` is on by default, so ``flip(images, vertical=1)`` flips both ways.
    """

    horizontal: int | DataNode = 1
    vertical: int | DataNode = 0
    depthwise: int | DataNode = 0

    def run(self, call: Call, images: Batch | Deferred) -> ImageView:
        view = self.view(call, images)
        names = ("depthwise", "vertical", "horizontal")[-view.size.shape[1] :]
        view.flip(np.stack([call.scalars(name, bool) for name in names], axis=1))
        return view
