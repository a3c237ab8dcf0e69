"""Brings a pipeline's outputs to the host, with the types and shapes that TensorFlow expects."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchdali._engine.pipeline import Pipeline
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.extras import import_extra
from torchdali._runtime.tensors import as_batch

tf = import_extra("tensorflow", "tensorflow")


def require_outputs(count: int, dtypes: Sequence[Any]) -> None:
    if count != len(dtypes):
        raise ArgumentError(f"the pipeline has {count} outputs, but {len(dtypes)} types are given")


def next_batches(pipeline: Pipeline, dtypes: Sequence[Any]) -> list[Batch]:
    batches = [*map(as_batch, pipeline.run())]
    require_outputs(len(batches), dtypes)
    # Such a copy goes to pinned memory, which is several times faster.
    copies = [b.with_data(b.data.to("cpu", non_blocking=b.data.is_cuda)) for b in batches]
    for index, (batch, copy, dtype) in enumerate(zip(batches, copies, dtypes, strict=True)):
        synchronize(batch.device)
        if (found := tf.as_dtype(copy.data.numpy().dtype)) != dtype:
            raise ArgumentError(f"output {index} has the type {found.name}, not {dtype.name}")
    return copies


def dense(batch: Batch, index: int, declared: Any, batch_size: int) -> np.ndarray:
    """Without as many axes of extent 1 as it takes to get the declared shape."""
    try:
        array = batch.dense().numpy()
    except RuntimeError as error:
        raise ArgumentError(
            f"output {index} cannot be one tensor, because {error}. Resize, crop or pad it"
        ) from None
    if declared.rank is None:
        return array
    # A last batch that happens to have one sample keeps its first axis.
    ones = [
        axis for axis, size in enumerate(array.shape) if size == 1 and (axis or batch_size == 1)
    ]
    choices = itertools.combinations(ones, max(array.ndim - declared.rank, 0))
    shapes = {array.squeeze(axes).shape for axes in choices}
    fitting = [shape for shape in shapes if declared.is_compatible_with(shape)]
    if len(fitting) != 1:
        problem = "fits in several ways" if fitting else "does not fit"
        raise ArgumentError(
            f"output {index} has the shape {array.shape}, which {problem} {declared}"
        )
    return array.reshape(fitting[0])


def next_arrays(pipeline: Pipeline, specs: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """One for each ``tf.TensorSpec``."""
    batches = next_batches(pipeline, [spec.dtype for spec in specs])
    outputs = enumerate(zip(batches, specs, strict=True))
    return tuple(dense(b, at, spec.shape, pipeline.batch_size) for at, (b, spec) in outputs)
