"""Operators on what is known about samples: their shapes, layouts and files."""

import os
from typing import ClassVar, Literal

import numpy as np
import torch

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert, to_torch_type
from torchdali._runtime.enums import DALIDataType


class GetProperty(Operator, path="GetProperty"):
    """Each sample's file name ("source_info") or layout, as a 1-D array of bytes."""

    key: Literal["source_info", "layout"]

    moves_inputs = False
    samplewise = True

    def run(self, call: Call, batch: Batch) -> Batch:
        texts = [
            os.fsencode(batch.layout if self.key == "layout" else batch.source(index))
            for index in range(len(batch))
        ]
        data = torch.from_numpy(np.frombuffer(b"".join(texts), np.uint8).copy())
        return Batch(data, np.array([[len(text)] for text in texts])).to(call.device)


class Shapes(Operator, path="Shapes"):
    """The shape of each sample, as a 1-D array of ``dtype``. The input itself is not computed."""

    dtype: DType = DALIDataType.INT64

    former_arguments: ClassVar[dict[str, str | None]] = {"type": "dtype"}
    reads_structure_only = True
    moves_inputs = False
    samplewise = True

    def run(self, call: Call, batch: Batch | Deferred) -> Batch:
        shapes = convert(torch.from_numpy(batch.shapes.copy()), to_torch_type(self.dtype))
        return Batch.from_dense(shapes).to(call.device)


class Shape(Shapes, path="_Shape"):
    """``DataNode.shape``."""

    known_as = ".shape()"


class PerFrame(Operator, path="PerFrame"):
    """Names the first axis F, so that an operator on sequences takes one entry for each frame.

    Args:
        replace: rename the axis if it has another name, which is otherwise an error.
    """

    replace: bool = False

    samplewise = True

    def run(self, call: Call, batch: Batch) -> Batch:
        if not batch.ndim:
            raise ValueError("a scalar has no axis for the frames")
        if batch.layout[:1] not in ("", "F") and not self.replace:
            raise ValueError(f"the layout {batch.layout!r} does not start with F; see `replace`")
        return batch.with_layout("F" + (batch.layout[1:] or "*" * (batch.ndim - 1)))
