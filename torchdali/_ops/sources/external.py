"""Data from Python."""

import contextlib
import inspect
import queue
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from torchdali._graph.arguments import Count, DType, Strings
from torchdali._graph.call import Call, explain
from torchdali._graph.source import Chunk, Feed, Progress, Setup, Source
from torchdali._ops.sources.callbacks import Callback, is_iterated, takes_index
from torchdali._ops.sources.replay import NOT_REPEATED, Trail
from torchdali._ops.sources.workers import WorkerPool
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda import streams
from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_stream, as_tensor
from torchdali._runtime.tensors import Tensor, as_batch
from torchdali._runtime.workspace import CPU
from torchdali._storage import files

# From this size on, a batch of byte strings is worth threads and pinned memory.
_LEAST_FILE_BYTES = 1 << 20
# torch keeps pinned memory for good, so batches that are fed further ahead get ordinary memory.
_MOST_PINNED_BATCHES = 16


def may_be_files(batch: Batch) -> bool:
    is_bytes = batch.dtype == torch.uint8 and batch.ndim == 1 and batch.device.type == "cpu"
    return is_bytes and batch.nbytes >= _LEAST_FILE_BYTES


def _byte_string(sample: Any) -> Any:
    """The sample in place, if it is a run of bytes on the host, and else ``None``."""
    if type(sample) is torch.Tensor and sample.dtype == torch.uint8 and sample.is_cpu:
        sample = sample.numpy()
    if type(sample) is np.ndarray:
        return sample if sample.dtype == np.uint8 and sample.strides == (1,) else None
    return sample if type(sample) is bytes else None


def _kept(sample: Any) -> Any:
    """A sample that stays as it is when the source reuses its memory."""
    if (string := _byte_string(sample)) is None:
        return sample if isinstance(sample, Tensor) else as_tensor(sample).clone()
    if isinstance(string, bytes) or (isinstance(string.base, bytes) and not string.flags.writeable):
        return string
    return string.copy()


class ExternalSource(Source, path="ExternalSource"):
    """Brings NumPy, torch or CuPy data into the pipeline, from ``source`` or from ``feed_input``.

    A batch is a list of samples, or an array with the sample as its first axis. It may be smaller
    than the pipeline's batch size. ``StopIteration`` ends the epoch.

    Args:
        source: a callable, an iterable or a generator function. A callable may take one argument:
            the batch's number, a ``BatchInfo`` with ``batch_info``, or else a ``SampleInfo``.
        num_outputs: if set, the source gives that many batches or samples at a time.
        batch: whether the source gives batches or samples. ``None`` means batches, unless
            ``parallel`` is set.
        cycle: what an iterable does at its end: "quiet" or True starts again, and "raise" does so
            after one ``StopIteration``.
        layout, dtype, ndim: of the data, for all outputs or for each. The last two are checked.
        parallel: run the source in the pipeline's ``py_num_workers`` processes,
            ``prefetch_queue_depth`` batches ahead. Each seeds the global generators differently.
        no_copy: use the data in place. It must then stay unchanged while it is in the pipeline.
        cuda_stream: the stream on which GPU data is ready; by default torch's current one.
        blocking: wait for another thread to call ``feed_input``.
        repeat_last: when nothing was fed, use the last batch again.
    """

    source: Any = None
    num_outputs: Count | None = None
    batch: bool | None = None
    batch_info: bool = False
    cycle: bool | Literal["no", "quiet", "raise"] = False
    layout: Strings | Sequence[str | None] | None = None
    dtype: DType | Sequence[DType | None] | None = None
    ndim: int | Sequence[int | None] | None = None
    parallel: bool = False
    prefetch_queue_depth: Count = 1
    no_copy: bool = False
    cuda_stream: Any = None
    blocking: bool = False
    repeat_last: bool = False

    positional = ("source", "num_outputs")
    samplewise = True
    function_defaults: ClassVar[dict[str, Any]] = {"batch": True}
    ignored_arguments = ("use_copy_kernel",)

    def output_count(self) -> int:
        return self.num_outputs or 1

    def returns_list(self) -> bool:
        return self.num_outputs is not None

    @property
    def cycle_policy(self) -> str:
        return {False: "no", True: "quiet"}.get(self.cycle, self.cycle)  # type: ignore[arg-type]

    @property
    def per_sample(self) -> bool:
        return self.parallel if self.batch is None else not self.batch

    def check(self) -> None:
        source, iterated = self.source, is_iterated(self.source)
        if source is None and (self.parallel or self.has("num_outputs")):
            raise ValueError("`parallel` and `num_outputs` need a `source`")
        if source is not None and not (iterated or callable(source)):
            raise ValueError(f"`source` must be callable or iterable, but is {source!r:.80}")
        if source is not None and self.repeat_last:
            raise ValueError("`repeat_last` is for fed data and excludes `source`")
        if self.cycle_policy != "no" and (not iterated or inspect.isgenerator(source)):
            raise ValueError("`cycle` needs a collection or a generator function as `source`")
        indexed = source is not None and takes_index(source)
        if self.parallel and not indexed and (self.per_sample or not iterated):
            raise ValueError(
                "a parallel `source` must be a callable that takes one argument or, with "
                "batch=True, an iterable or a generator function"
            )

    def open(self, setup: Setup) -> Feed:
        return FedInput(self, setup) if self.source is None else CalledSource(self, setup)


class _Intake(Feed):
    """Checks the user's data, and takes it over so that the user may reuse its memory."""

    sets_batch_size = True

    def __init__(self, operator: ExternalSource, setup: Setup) -> None:
        self._operator, self._batch_size = operator, setup.batch_size
        self._first_seen: dict[int, dict[str, Any]] = {}
        self._accepted: dict[int, tuple[Any, ...]] = {}
        # The user's thread must not wait for its turn behind the reads of the pipeline's threads.
        self._workspace = setup.workspace.unobserved()

    @property
    def _may_pin(self) -> bool:
        return True

    def _as_batch(self, data: Any, layout: str | None) -> Batch:
        """Encoded files are laid out as a reader's are, so that a decoder can upload them."""
        is_list = isinstance(data, list | tuple) and len(data) > 0
        if is_list and self._may_pin and _byte_string(data[0]) is not None:
            strings = [string for string in map(_byte_string, data) if string is not None]
            if len(strings) == len(data) and sum(map(len, strings)) >= _LEAST_FILE_BYTES:
                self._workspace.paths.add("source.staged", len(data))
                return files.staged(strings, self._workspace).with_layout(layout or "")
        return as_batch(data, layout)

    def _declared(self, name: str, output: int) -> Any:
        value = getattr(self._operator, name)
        if isinstance(value, tuple):
            value = value[output] if output < len(value) else None
        return None if value is DALIDataType.NO_TYPE or value == "" else value

    def _check(self, batch: Batch, output: int) -> None:
        if not 0 < len(batch) <= self._batch_size:
            raise ValueError(f"a batch must have 1 to {self._batch_size} samples, not {len(batch)}")
        if (kind := (batch.dtype, batch.ndim, batch.layout)) == self._accepted.get(output):
            return
        seen = {"dtype": to_dali_type(batch.dtype), "ndim": batch.ndim, "layout": batch.layout}
        first = self._first_seen.get(output, seen)
        for name, value in seen.items():
            declared = self._declared(name, output)
            if declared is not None and value != declared:
                raise TypeError(f"the data's {name} is {value}, but `{name}` says {declared}")
            if value != first[name]:
                raise TypeError(f"the data's {name} changed from {first[name]!s} to {value!s}")
        self._first_seen[output], self._accepted[output] = seen, kind

    def _take(self, outputs: Sequence[Any], layout: str | None = None, stream: Any = None) -> Chunk:
        stream = self._operator.cuda_stream if stream is None else stream
        batches, ready = [], []
        for output, data in enumerate(outputs):
            is_list = isinstance(data, list | tuple)
            first = data[0] if is_list and data else data
            if stream is not None and hasattr(first, "__cuda_array_interface__"):
                device = as_tensor(first).device
                streams.current(device).wait_stream(as_stream(stream, device))
            batch = self._as_batch(data, layout or self._declared("layout", output))
            self._check(batch, output)
            if not is_list and not self._operator.no_copy:
                batch = batch.with_data(batch.data.clone())
            if batch.data.is_cuda:
                current = streams.current(batch.device)
                ready.append((current, event := current.record_event()))
                if stream is not None:  # Its next writes must wait for our copy.
                    as_stream(stream, batch.device).wait_event(event)
            elif not batch.data.is_cpu:  # Our threads must not touch it; see `Route.HOST`.
                batch = batch.to(CPU)
            batches.append(batch)
        if len({len(batch) for batch in batches}) > 1:
            raise ValueError(f"the outputs differ in batch size: {[len(b) for b in batches]}")
        shared = self._operator.repeat_last

        def load(call: Call) -> list[Batch]:
            for filled_on, event in ready:
                if filled_on == call.stream:
                    continue
                torch.cuda.current_stream(filled_on.device).wait_event(event)
            owned = [b.with_data(b.data.clone()) for b in batches] if shared else batches
            return [batch.to(call.device) for batch in owned]

        return Chunk(len(batches[0]), load, batches=batches, is_lent=self._operator.no_copy)


class FedInput(_Intake):
    """An external source without a callback: a queue for ``feed_input``."""

    def __init__(self, operator: ExternalSource, setup: Setup) -> None:
        super().__init__(operator, setup)
        self._queue: queue.Queue[Chunk] = queue.Queue()
        self._last: Chunk | None = None

    @property
    def _may_pin(self) -> bool:
        return self._queue.qsize() < _MOST_PINNED_BATCHES

    def put(self, data: Any, layout: str | None, stream: Any) -> None:
        self._queue.put(self._take([data], layout, stream))

    def checked(self, batch: Batch) -> Batch:
        """For a batch that is ours already, and that does not pass through the queue."""
        self._check(batch := as_batch(batch, self._declared("layout", 0)), 0)
        return batch

    def is_ready(self, urgent: bool) -> bool:
        can_wait = self._operator.blocking or self._last is not None
        return not self._queue.empty() or (urgent and can_wait)

    def next(self, at: Progress, size: int) -> Chunk:
        if self._last is not None and self._queue.empty():
            return self._last
        chunk = self._queue.get()
        self._last = chunk if self._operator.repeat_last else None
        return chunk


class CalledSource(_Intake):
    """An external source with a callback."""

    def __init__(self, operator: ExternalSource, setup: Setup) -> None:
        super().__init__(operator, setup)
        self._location = setup.location
        samples, start = setup.batch_size if operator.per_sample else None, setup.start
        self._callback = Callback(
            operator.source, operator.cycle_policy, samples, operator.batch_info
        )
        self._start, self._trail = start, Trail()
        # A source that cannot be told what it is asked for has to give its batches again.
        self._to_repeat = range(0 if self._callback.takes_index else start.iteration)
        self._expected: list[list[int]] | None = None
        self._workers = None
        if operator.parallel and setup.py_num_workers > 0:
            workers = setup.py_num_workers, setup.py_start_method, operator.prefetch_queue_depth
            self._workers = WorkerPool(self._callback, start, *workers)

    def checksums(self, at: Progress) -> list[list[int]]:
        """Of some batches that a resumed source must repeat to get there."""
        return (self._expected or []) if self._to_repeat else self._trail.before(at)

    def expect(self, checksums: list[list[int]]) -> None:
        self._expected = checksums

    def _repeat(self) -> None:
        if self._to_repeat and self._expected is None:
            warnings.warn(
                "the checkpoint has no record of this source's batches, so it is not checked that "
                f"the source repeats them\n  {self._location()}",
                stacklevel=1,
            )
        while self._to_repeat:
            with contextlib.suppress(Exception):  # The earlier run has reported it.
                self._batch(self._start._replace(iteration=self._to_repeat[0]))
            self._to_repeat = self._to_repeat[1:]
        if self._expected:
            if any(pair not in self._trail.before(self._start) for pair in self._expected):
                raise ArgumentError(f"{NOT_REPEATED}\n  {self._location()}")
            self._expected = None

    def _split(self, value: Any) -> Sequence[Any]:
        count = self._operator.num_outputs
        if count is None:
            return [value]
        if not hasattr(value, "__len__") or len(value) != count:
            raise ValueError(f"`num_outputs` is {count}, but the source gave {value!r:.80}")
        return value

    def _snapshot(self, value: Any) -> Sequence[Any]:
        """The outputs for one sample, copied before the source can reuse their memory."""
        return [*map(_kept, self._split(value))]

    def next(self, at: Progress, size: int) -> Chunk:
        self._repeat()
        return self._batch(at)

    def _batch(self, at: Progress) -> Chunk:
        # What the user's own code raises passes unchanged; only faults in its data are explained.
        if self._workers is not None:
            values = [self._explained(self._split, value) for value in self._workers.next(at)]
        else:
            unpack = self._snapshot if self._operator.per_sample else self._split
            self.is_spent = not self._callback.can_start_over
            indices = self._callback.indices(at.epoch, at.iteration)
            values = [self._explained(unpack, self._callback(index)) for index in indices]
        outputs = list(zip(*values, strict=True)) if self._operator.per_sample else values[0]
        chunk = self._explained(self._take, outputs)
        if not self._callback.takes_index:
            self._trail.note(at, chunk.batches)
        return chunk

    def _explained(self, step: Any, value: Any) -> Any:
        try:
            return step(value)
        except (TypeError, ValueError) as error:
            raise explain(error, self._operator, self._location) from error

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()
