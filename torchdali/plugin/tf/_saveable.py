"""A dataset whose iterators ``tf.train.Checkpoint`` can save.

TensorFlow saves the state of a ``scan``, but not that of a generator. So a pipeline's checkpoint
is the state of a scan, and the pipeline itself only spares each step a new start from there.
"""

import secrets
import threading
import weakref
from collections.abc import Callable
from typing import Any

from torchdali._engine.pipeline import Pipeline
from torchdali.plugin.tf._outputs import next_tensors, tf


class _Steps:
    """The pipelines of one dataset's iterators. Each waits under a ticket for its next step.

    TensorFlow does not say when an iterator is deleted. So all pipelines are dropped whenever an
    iterator starts or is restored, and those that are still in use resume from their checkpoints.
    """

    def __init__(self, start: Callable[[], Pipeline], specs: tuple[Any, ...]) -> None:
        self._start, self._specs = start, specs
        self._waiting: dict[bytes, Pipeline] = {}
        self._dropped: set[bytes] = set()
        self._lock = threading.RLock()  # The garbage collector may call `drop` at any time.

    def drop(self) -> None:
        with self._lock:
            self._dropped.update(self._waiting)
            self._waiting.clear()

    def _pipeline(self, ticket: bytes, checkpoint: bytes) -> Pipeline:
        with self._lock:
            if (pipeline := self._waiting.pop(ticket, None)) is not None:
                return pipeline
            if ticket not in self._dropped:
                self.drop()
            self._dropped.discard(ticket)
        pipeline = self._start()
        if checkpoint:
            pipeline.load_state_dict(checkpoint)
        return pipeline

    def __call__(self, ticket: bytes, checkpoint: bytes) -> tuple[Any, ...]:
        pipeline = self._pipeline(ticket, checkpoint)
        try:
            arrays = [tensor.numpy() for tensor in next_tensors(pipeline, self._specs)]
            checkpoint, ticket = pipeline.checkpoint(), secrets.token_hex().encode()
            return ticket, checkpoint, *arrays
        finally:
            # After a failed step, the iterator comes with the same ticket for the next batch.
            with self._lock:
                self._waiting[ticket] = pipeline


def saveable_dataset(start: Callable[[], Pipeline], specs: tuple[Any, ...]) -> Any:
    """``start`` makes a pipeline that never ends."""
    steps, dtypes = _Steps(start, specs), [tf.string, tf.string, *(spec.dtype for spec in specs)]

    def step(state: tuple[Any, Any], _: Any) -> tuple[Any, Any]:
        # DLPack needs `py_function`, which cannot be saved. This shares aligned memory too.
        results = tf.numpy_function(steps, [*state], dtypes, stateful=False)
        shapes = [(), (), *(spec.shape for spec in specs)]
        for tensor, shape in zip(results, shapes, strict=True):
            tensor.set_shape(shape)
        return tuple(results[:2]), tuple(results[2:])

    dataset = tf.data.Dataset.from_tensors(0).repeat().scan((b"", b""), step)
    weakref.finalize(dataset, steps.drop)  # TensorFlow keeps the function for ever.
    return dataset
