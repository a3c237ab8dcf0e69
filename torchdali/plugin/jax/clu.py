"""An iterator that can show its next step without taking it, as CLU's and T5X's trainers expect."""

import functools
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from typing_extensions import Self

from torchdali._engine.epochs import ReaderEpochs
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.extras import import_extra
from torchdali.plugin.jax._placement import of_rows
from torchdali.plugin.jax.iterator import DALIGenericIterator, data_iterator

__all__ = ["DALIGenericPeekableIterator", "peekable_data_iterator"]

ArraySpec = import_extra("clu.data.dataset_iterator", "clu").ArraySpec


class DALIGenericPeekableIterator(DALIGenericIterator):
    """A ``DALIGenericIterator`` whose outputs must keep their shapes and types."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lock, self._peeker = threading.RLock(), ThreadPoolExecutor(1)
        self._spec: dict[str, Any] = {}

    def peek(self) -> dict[str, Any]:
        """The step that ``next`` will give."""
        with self._lock:
            if self._first_batch is None:
                step = super().__next__()
                spec = {name: ArraySpec(array.dtype, array.shape) for name, array in step.items()}
                if self._spec and spec != self._spec:
                    raise ValueError(f"the outputs have changed from {self._spec} to {spec}")
                self._first_batch, self._spec = step, spec
            return self._first_batch

    def peek_async(self) -> Future[dict[str, Any]]:
        """``peek`` on another thread."""
        return self._peeker.submit(self.peek)

    def __next__(self) -> dict[str, Any]:
        with self._lock:
            step, self._first_batch = self.peek(), None
            return step

    def __iter__(self) -> Self:
        with self._lock:  # An epoch is not over while its last step has only been peeked at.
            return super().__iter__() if self._first_batch is None else self

    @property
    def element_spec(self) -> dict[str, Any]:
        """CLU's ``ArraySpec`` of each output."""
        if not self._spec:
            self.peek()
        return self._spec

    @property
    def is_nonpadding(self) -> Any:
        """For each sample of the step last taken or peeked at, whether it belongs to the epoch."""
        if not isinstance(self._epochs, ReaderEpochs):
            raise ArgumentError("`is_nonpadding` needs an iterator with a `reader_name`")
        masks = [np.arange(self.batch_size) < count for count in self._epochs.unpadded()]
        if self._shards and self._sharding is not None:
            return self._shards.join(masks, of_rows(self._sharding))
        return np.concatenate(masks)


peekable_data_iterator = functools.partial(data_iterator, iterator_type=DALIGenericPeekableIterator)
