"""Operators that turn what is known about samples into data."""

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

    moves_inputs: ClassVar[bool] = False
    samplewise: ClassVar[bool] = True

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
    reads_structure_only: ClassVar[bool] = True
    moves_inputs: ClassVar[bool] = False
    samplewise: ClassVar[bool] = True

    def run(self, call: Call, batch: Batch | Deferred) -> Batch:
        shapes = convert(torch.from_numpy(batch.shapes.copy()), to_torch_type(self.dtype))
        return Batch.from_dense(shapes).to(call.device)


class Shape(Shapes, path="_Shape"):
    """``DataNode.shape``."""

    def title(self) -> str:
        return ".shape()"
