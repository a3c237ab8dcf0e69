"""Training targets for detectors with anchors."""

import functools

import numpy as np
import torch

from torchdali._graph.arguments import Floats, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._kernels.chain import Chain
from torchdali._ops.detection.base import count_boxes
from torchdali._ops.detection.encoder_kernel import Encoder
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import require


class BoxEncoder(Operator, path="BoxEncoder"):
    """Gives each anchor a box, as [centre x, centre y, width, height], and an int32 label.

    Each box goes to its best anchor, and each other anchor takes its best box if their IoU is
    above ``criteria``. The rest get label 0 and their own place, or zeros with ``offset``.

    Args:
        anchors: one flat list of [left, top, right, bottom], which is the boxes' form too.
        offset: give the shift of the centre in units of the anchor's extents, and the logarithm
            of the ratio of the extents; each less its value in ``means``, over that in ``stds``.
        scale: multiplies boxes and anchors before offsets are taken.
    """

    anchors: Floats
    criteria: float = 0.5
    offset: bool = False
    scale: float = 1.0
    means: Floats = (0.0, 0.0, 0.0, 0.0)
    stds: Floats = (1.0, 1.0, 1.0, 1.0)

    inputs = ("boxes", "labels")
    samplewise = True
    sample_rank = 2
    outputs = ("boxes", "labels")

    def check(self) -> None:
        if not (count := len(as_tuple(self.anchors))) or count % 4:
            raise ValueError(f"`anchors` needs four values for each anchor, but has {count}")
        if not 0 <= self.criteria <= 1:
            raise ValueError(f"`criteria` must be from 0 to 1, but is {self.criteria}")
        for name in ("means", "stds"):
            if len(as_tuple(getattr(self, name))) not in (1, 4):
                raise ValueError(f"`{name}` needs four values, but is {getattr(self, name)}")
        if not all(as_tuple(self.stds)):
            raise ValueError("`stds` must not contain 0")

    @functools.cached_property
    def _encoder(self) -> Encoder:
        anchors = np.array(self.anchors, np.float32).reshape(-1, 4)
        means, stds = as_tuple(self.means), as_tuple(self.stds)
        return Encoder(anchors, self.criteria, self.offset, self.scale, means, stds)

    def run(self, call: Call, boxes: Batch, labels: Batch) -> tuple[Chain, Chain]:
        counts, found = count_boxes(boxes), labels.sizes
        require(found == counts, lambda i: f"there are {found[i]} labels for {counts[i]} boxes")
        if labels.dtype.is_floating_point:
            raise TypeError(f"labels must be integers, but are {type_name(labels.dtype)}")
        labels = labels.with_data(labels.data.to(torch.int32))
        return self._encoder.encode(boxes, labels, call.workspace)
