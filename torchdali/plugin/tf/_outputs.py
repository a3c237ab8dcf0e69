"""Brings a pipeline's outputs to the host, with the types and shapes that TensorFlow expects."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from torchdali._engine.pipeline import Pipeline
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.extras import import_extra
from torchdali._runtime.interop import aligned
from torchdali._runtime.tensors import as_batch
from torchdali.plugin.tf._ending import run_until_exit

tf = import_extra("tensorflow", "tensorflow")


def require_outputs(count: int, dtypes: Sequence[Any]) -> None:
    if count != len(dtypes):
        raise ArgumentError(f"the pipeline has {count} outputs, but {len(dtypes)} types are given")


def next_batches(pipeline: Pipeline, dtypes: Sequence[Any]) -> list[Batch]:
    batches = [*map(as_batch, run_until_exit(pipeline))]
    require_outputs(len(batches), dtypes)
    # Without blocking, a GPU copies to pinned memory, which is several times faster.
    copies = [b.with_data(b.data.to("cpu", non_blocking=b.data.is_cuda)) for b in batches]
    for index, (batch, copy, dtype) in enumerate(zip(batches, copies, dtypes, strict=True)):
        synchronize(batch.device)
        if (found := tf.as_dtype(copy.data.numpy().dtype)) != dtype:
            raise ArgumentError(f"output {index} has the type {found.name}, not {dtype.name}")
    return copies


def dense(batch: Batch, index: int, declared: Any, batch_size: int) -> torch.Tensor:
    """Without as many axes of extent 1 as it takes to get the declared shape."""
    try:
        tensor = batch.dense()
    except RuntimeError as error:
        raise ArgumentError(
            f"output {index} cannot be one tensor, because {error}. Resize, crop or pad it"
        ) from None
    if declared.rank is None:
        return tensor
    # A last batch that happens to have one sample keeps its first axis.
    ones = [
        axis for axis, size in enumerate(tensor.shape) if size == 1 and (axis or batch_size == 1)
    ]
    choices = itertools.combinations(ones, max(tensor.ndim - declared.rank, 0))
    shapes = {tuple(tensor.squeeze(axes).shape) for axes in choices}
    fitting = [shape for shape in shapes if declared.is_compatible_with(shape)]
    if len(fitting) != 1:
        problem = "fits in several ways" if fitting else "does not fit"
        raise ArgumentError(
            f"output {index} has the shape {tuple(tensor.shape)}, which {problem} {declared}"
        )
    return tensor.view(fitting[0])


def next_tensors(pipeline: Pipeline, specs: Sequence[Any]) -> list[torch.Tensor]:
    """One for each ``tf.TensorSpec``."""
    batches = next_batches(pipeline, [spec.dtype for spec in specs])
    outputs = enumerate(zip(batches, specs, strict=True))
    return [dense(b, at, spec.shape, pipeline.batch_size) for at, (b, spec) in outputs]


def to_tensorflow(tensor: torch.Tensor) -> Any:
    """Shares a contiguous tensor's memory, which is not reused until TensorFlow lets go of it."""
    # Unlike torch's, NumPy's capsule may be freed by another thread while Python shuts down.
    return tf.experimental.dlpack.from_dlpack(aligned(tensor).numpy().__dlpack__())
