"""What operators on boxes and masks share."""

from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import require


class HostOperator(Operator):
    """Its values decide its shapes, so it works on the host wherever its outputs go."""

    moves_inputs = False
    samplewise = True
    sample_rank: ClassVar[int | None] = 2


class BoxFilter(HostOperator):
    """It has one more output if it is given labels."""

    optional_inputs = ("labels",)
    _has_labels = False

    def _validate(self, input_count: int) -> None:
        super()._validate(input_count)
        self._has_labels = input_count > 1

    def output_count(self) -> int:
        return 1 + self._has_labels


def deliver(call: Call, *outputs: Batch) -> tuple[Batch, ...]:
    return tuple(batch.to(call.device) for batch in outputs)


def count_boxes(boxes: Batch | Deferred, width: int = 4) -> np.ndarray:
    """Of each sample, which is a row for each box or the rows end to end."""
    if boxes.dtype != torch.float32:
        raise TypeError(f"boxes must be float32, but are {type_name(boxes.dtype)}")
    sizes = boxes.sizes
    fit = sizes % width == 0 if boxes.ndim < 2 else (boxes.shapes[:, -1] == width) | (sizes == 0)
    require(
        fit,
        lambda i: f"expected boxes of {width} coordinates, got shape {boxes.shapes[i].tolist()}",
    )
    return sizes // width


def require_labels(found: np.ndarray, counts: np.ndarray) -> None:
    require(found == counts, lambda i: f"there are {found[i]} labels for {counts[i]} boxes")


def kept_labels(labels: Batch, counts: np.ndarray, kept: np.ndarray, left: np.ndarray) -> Batch:
    """Of each sample's ``counts`` boxes, the labels of the ``left`` that the mask keeps."""
    if not labels.ndim:
        raise ValueError("the labels need an axis with an entry for each box, but are scalars")
    shapes, rows = labels.shapes.copy(), labels.shapes[:, 0]
    require_labels(rows, counts)
    shapes[:, 0] = left
    if labels.ndim > 1:
        kept = kept.repeat((labels.sizes // np.maximum(rows, 1)).repeat(rows))
    return Batch(torch.from_numpy(labels.elements()[kept]), shapes, labels.layout)
