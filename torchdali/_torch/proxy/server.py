"""Runs a pipeline on the inputs that its proxy has collected."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from torchdali._engine.executor import hand_over
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.work import Outcome, Work
from torchdali._graph.call import explain
from torchdali._graph.source import Chunk, Progress
from torchdali._ops.sources.external import FedInput
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import ArgumentError
from torchdali._torch.proxy.nesting import replaced, requests_in
from torchdali._torch.proxy.references import BatchReference, Proxy, Request


def _chunk(size: int, get: Callable[[], Batch]) -> Chunk:
    def take(rows: Any) -> Chunk:
        return _chunk(len(np.arange(size)[rows]), lambda: get().take(rows).packed())

    return Chunk(size, lambda call: [get().to(call.device)], take)


def _joined(batches: Sequence[Batch]) -> Chunk:
    """The copy is left to the thread that needs it."""
    size = sum(map(len, batches))
    return _chunk(size, lambda: Batch.concatenate(batches) if batches[1:] else batches[0])


def _tensor(reference: BatchReference) -> torch.Tensor:
    assert reference.request.outputs is not None
    try:
        return reference.request.outputs[reference.output].dense()
    except RuntimeError as error:
        raise RuntimeError(
            f"output {reference.output} cannot be one tensor, because {error}. Resize or crop it"
        ) from None


class DALIServer:
    """Lets a torch dataset use a pipeline as its transform.

    Args:
        pipeline: its inputs are external sources that have a ``name`` and no ``source``.
        deterministic: has no effect. Batches always run in the order of the loader.

    Attributes:
        proxy: call it in the dataset with one sample for each input. It gives a reference for
            each output, which torch's ``default_collate`` accepts.
    """

    def __init__(self, pipeline: Pipeline, deterministic: bool = False) -> None:
        if not isinstance(pipeline, Pipeline):
            raise TypeError(f"`pipeline` must be a Pipeline, but is {pipeline!r:.80}")
        source = pipeline._work_source
        if not source.external or not all(type(f) is FedInput for f in source.external.values()):
            raise ArgumentError(
                "the pipeline of a DALIServer needs external sources, and none may have a `source`"
            )
        if source.policy.skips:
            raise ArgumentError(
                'the pipeline of a DALIServer cannot have on_error="skip": the stand-in for a bad '
                "sample would get that sample's label from the dataset"
            )
        self._pipe, self._lock = pipeline, threading.Lock()
        self.proxy = Proxy([node.name for node in source.external], pipeline.num_outputs)

    def produce_data(self, obj: Any) -> Any:
        """Run the pipeline now, and put its outputs in place of the references in a collated batch.

        Lists, dicts and the attributes of objects are changed in place.
        """
        for request in requests_in(obj, self.proxy.server):
            source = self._pipe._work_source
            source.workspace.workers.require_own_process()
            inputs = self._checked(request)
            work = self._work([inputs], self._reserve(self._pipe.batch_size, len(inputs[0])))
            self._finish(request, source.executor.run_here(work))
        return replaced(obj, self.proxy.server, _tensor)

    def _reserve(self, positions: int, samples: int) -> Progress:
        with self._lock:
            return self._pipe._work_source.reserve(positions, samples)

    def _checked(self, request: Request) -> list[Batch]:
        inputs, feeds = [], self._pipe._work_source.external.items()
        for (node, feed), batch in zip(feeds, request.inputs, strict=True):
            assert isinstance(feed, FedInput)
            try:
                inputs.append(feed.checked(batch))
            except (TypeError, ValueError) as error:
                raise explain(error, node.operator, node.location) from error
        return inputs

    def _work(self, steps: Sequence[list[Batch]], at: Progress) -> Work:
        """For the inputs of batches of one size."""
        source, length = self._pipe._work_source, len(steps[0][0])
        size = length * len(steps)
        chunks = dict(zip(source.external, map(_joined, zip(*steps, strict=True)), strict=True))
        with self._lock:
            for node in source.feeds.keys() - source.external.keys():
                chunks[node] = source.feeds[node].next(at, size)
        return Work(source.program, chunks, size, at.position, length)

    def _finish(self, request: Request, outcome: Outcome) -> None:
        self._pipe._work_source.meter.count_batch()
        outputs = outcome.deliver()
        hand_over(outputs)
        self._pipe._check_outputs(outputs)
        request.outputs = outputs

    def start_thread(self) -> None:
        """Does nothing: the pipeline has threads of its own."""

    def stop_thread(self) -> None:
        """Does nothing: the threads end with the pipeline."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass
