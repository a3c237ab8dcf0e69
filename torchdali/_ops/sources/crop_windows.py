"""Random crop windows as data, for ``slice`` and ``decoders.image_slice``."""

import numpy as np
import torch

from torchdali._graph.arguments import Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.image.windows import RandomWindow
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require
from torchdali._runtime.workspace import CPU


class RandomCropGenerator(RandomWindow, path="RandomCropGenerator"):
    """The anchor and the shape, in (y, x) order, of the window that ``random_resized_crop`` takes.

    The input is the shape of an image: its height, its width and perhaps its channels.
    """

    inputs = ("shapes",)
    moves_inputs = False
    samplewise = True
    outputs = ("anchor", "shape")

    def run(self, call: Call, shapes: Batch) -> tuple[Batch, ...]:
        if shapes.dtype.is_floating_point or shapes.dtype == torch.bool:
            raise TypeError(f"the shapes must be integers, but are {shapes.dtype}")
        sizes = shapes.sizes
        require(
            (sizes >= 2) & (sizes <= 3) & (shapes.ndim == 1),
            lambda i: f"expected 2 or 3 extents, but got an array of {shapes.shapes[i].tolist()}",
        )
        shapes = shapes.to(CPU)
        extent = shapes.data.numpy()[shapes.offsets[:, None] + (0, 1)].astype(np.int64)
        require(
            (extent >= 0) & (extent < 2**31), lambda i: f"{extent[i].tolist()} is no image's size"
        )
        return tuple(
            Batch.from_numpy(values.astype(np.int32)).to(call.device)
            for values in self.random_windows(call, extent)
        )


class ROIRandomCrop(Operator, path="ROIRandomCrop"):
    """The start of a random window of ``crop_shape`` that covers as much of a region as it can.

    On each axis the window contains the region, or lies within it if the region is longer.

    Args:
        roi_start, roi_end, roi_shape: the region, by its start and either its end or its shape.
        in_shape: keeps the window within this shape, as does an input. Otherwise it is unbounded.
    """

    crop_shape: Ints | DataNode
    roi_start: Ints | DataNode
    roi_end: Ints | DataNode | None = None
    roi_shape: Ints | DataNode | None = None
    in_shape: Ints | DataNode | None = None

    inputs = ()
    optional_inputs = ("input",)
    moves_inputs = False
    reads_structure_only = True
    is_random = True
    samplewise = True
    exactly_one_of = (("roi_end", "roi_shape"),)

    def run(self, call: Call, data: Batch | Deferred | None = None) -> Batch:
        crop = call.vectors("crop_shape", dtype=np.int64)
        rank = crop.shape[1]
        start = call.vectors("roi_start", rank, np.int64)
        if self.has("roi_end"):
            end = call.vectors("roi_end", rank, np.int64)
        else:
            end = start + call.vectors("roi_shape", rank, np.int64)
        require(crop >= 0, lambda i: f"`crop_shape` is negative: {crop[i].tolist()}")
        require(
            end >= start,
            lambda i: f"the region ends at {end[i].tolist()}, before its start {start[i].tolist()}",
        )
        low, high = np.minimum(start, end - crop), np.maximum(start, end - crop)
        if (bounds := self._bounds(call, data, rank)) is not None:
            require(
                (start >= 0) & (end <= bounds) & (crop <= bounds),
                lambda i: (
                    f"the region from {start[i].tolist()} to {end[i].tolist()} and the window of "
                    f"{crop[i].tolist()} must both fit the shape {bounds[i].tolist()}"
                ),
            )
            low, high = np.maximum(low, 0), np.minimum(high, bounds - crop)
        anchors = low + (call.uniform(rank) * (high - low + 1)).astype(np.int64)
        return Batch.from_numpy(anchors).to(call.device)

    def _bounds(self, call: Call, data: Batch | Deferred | None, rank: int) -> np.ndarray | None:
        if data is None:
            return call.vectors("in_shape", rank, np.int64) if self.has("in_shape") else None
        if self.has("in_shape"):
            raise ValueError("give either `in_shape` or an input to take it from, not both")
        if data.ndim != rank:
            raise ValueError(f"`crop_shape` has {rank} values, but the input is {data.ndim}-D")
        return data.shapes
