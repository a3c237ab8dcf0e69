"""A pipeline as an operation that gives the next batch each time it runs."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._engine.pipeline import Pipeline
from torchdali._runtime.batch import Batch, unfold
from torchdali._runtime.errors import ArgumentError
from torchdali.plugin.tf._outputs import dense, next_batches, tf, to_tensorflow


def serialize_pipeline(pipeline: Pipeline) -> bytes:
    return pipeline.serialize()


def _sparse(batch: Batch) -> list[torch.Tensor]:
    """The indices, the values and the dense shape."""
    owners, places = unfold(batch.shapes, batch.ndim)
    indices = np.empty((len(owners), batch.ndim + 1), np.int64)
    indices[:, 0] = owners
    for axis in reversed(range(batch.ndim)):
        places, indices[:, axis + 1] = np.divmod(places, batch.shapes[owners, axis])
    shape = np.array([len(batch), *batch.shapes.max(axis=0)], np.int64)
    return [torch.from_numpy(indices), batch.packed().data, torch.from_numpy(shape)]


class _Output(NamedTuple):
    dtype: Any
    shape: tuple[int | None, ...] | None
    is_sparse: bool

    @property
    def dtypes(self) -> list[Any]:
        """Of the tensors that it is made of."""
        return [tf.int64, self.dtype, tf.int64] if self.is_sparse else [self.dtype]

    def take(self, tensors: Iterator[Any]) -> Any:
        if self.is_sparse:
            return tf.SparseTensor(*itertools.islice(tensors, 3))
        (tensor := next(tensors)).set_shape(self.shape)
        return tensor


def _shape(given: Any) -> tuple[int | None, ...] | None:
    return tuple(shape) if (shape := tf.TensorShape(given)).rank else None


class _Runner:
    """Builds its pipeline when the operation first runs."""

    def __init__(self, graph: Any, outputs: tuple[_Output, ...], **settings: Any) -> None:
        self._pipeline = functools.cache(lambda: Pipeline.deserialize(graph, **settings))
        self._outputs, self._lock = outputs, threading.Lock()

    def __call__(self) -> list[Any]:
        with self._lock:
            pipeline = self._pipeline()
            batches = next_batches(pipeline, [output.dtype for output in self._outputs])
        tensors = []
        for index, (batch, output) in enumerate(zip(batches, self._outputs, strict=True)):
            if output.is_sparse:
                tensors += _sparse(batch)
            else:
                tensors.append(
                    dense(batch, index, tf.TensorShape(output.shape), pipeline.batch_size)
                )
        return [*map(to_tensorflow, tensors)]


# In eager mode, calls with equal arguments are one operation, which goes on from batch to batch.
_eager_runner = functools.cache(_Runner)


def DALIIteratorWrapper(
    pipeline: Pipeline | None = None,
    serialized_pipeline: bytes | str | None = None,
    sparse: Sequence[bool] = (),
    shapes: Sequence[Any] = (),
    dtypes: Sequence[Any] = (),
    batch_size: int = -1,
    prefetch_queue_depth: int | dict[str, int] = 2,
    exec_dynamic: bool | None = None,
    *,
    num_threads: int = -1,
    device_id: int | None = -1,
    exec_separated: bool = False,
    cpu_prefetch_queue_depth: int = 2,
    gpu_prefetch_queue_depth: int = 2,
    enable_memory_stats: bool = False,
    name: str | None = None,
) -> list[Any]:
    """A tensor for each output of a pipeline that can be serialised.

    Args:
        sparse: which outputs become a ``tf.SparseTensor``, whose samples may differ in shape.
        shapes: of the outputs, with the batch's axis. ``()`` and ``None`` leave one open.
        batch_size: by default the first extent of the first shape, or else the pipeline's.

    ``exec_dynamic`` and ``enable_memory_stats`` have no effect.
    """
    if (pipeline is None) == (serialized_pipeline is None):
        raise ArgumentError("give either `pipeline` or `serialized_pipeline`")
    if max(len(shapes), len(sparse)) > len(dtypes):
        raise ArgumentError(f"there are more `shapes` or `sparse` than the {len(dtypes)} `dtypes`")
    graph = serialized_pipeline if pipeline is None else pipeline.serialize()
    rows = itertools.zip_longest(map(tf.as_dtype, dtypes), map(_shape, shapes), sparse)
    outputs = tuple(_Output(dtype, shape, bool(is_sparse)) for dtype, shape, is_sparse in rows)
    if batch_size < 0 and outputs and outputs[0].shape:
        batch_size = outputs[0].shape[0] or -1
    if isinstance(prefetch_queue_depth, dict):
        prefetch_queue_depth = max(prefetch_queue_depth.values())
    if exec_separated:
        prefetch_queue_depth = max(cpu_prefetch_queue_depth, gpu_prefetch_queue_depth)
    runner = (_eager_runner if tf.executing_eagerly() else _Runner)(
        graph,
        outputs,
        batch_size=batch_size,
        num_threads=num_threads,
        device_id=device_id,
        prefetch_queue_depth=prefetch_queue_depth,
    )
    types = [dtype for output in outputs for dtype in output.dtypes]
    with tf.device("/cpu:0"):
        if tf.executing_eagerly():  # Under a gradient tape, `py_function` would keep each batch.
            tensors = iter(runner())
        else:
            tensors = iter(tf.py_function(runner, [], types, name=name or "Dali"))
    return [output.take(tensors) for output in outputs]


def DALIIterator() -> Callable[..., list[Any]]:
    """Gives ``DALIIteratorWrapper``."""
    return DALIIteratorWrapper


def DALIRawIterator() -> Callable[..., list[Any]]:
    """The same, with the serialised pipeline, the shapes and the types as its first arguments."""

    def operation(serialized_pipeline: Any, shapes: Any, dtypes: Any, **others: Any) -> list[Any]:
        return DALIIteratorWrapper(
            None, serialized_pipeline, shapes=shapes, dtypes=dtypes, **others
        )

    return operation
