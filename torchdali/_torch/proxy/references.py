"""What a dataset and its workers hold in place of a pipeline's outputs."""

from __future__ import annotations

import operator
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from torchdali._runtime.batch import Batch
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import as_batch


class Proxy:
    """Takes one sample for each input of a pipeline, and gives a reference for each output."""

    def __init__(self, names: Sequence[str], num_outputs: int) -> None:
        self._names, self._num_outputs = tuple(names), num_outputs
        self.server = uuid.uuid4().int

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        names = self._names
        if len(positional) == len(names) == 1 and not named:
            call = _Call(self.server, self._num_outputs, [*positional])
        elif not positional and named.keys() == {*names}:
            call = _Call(self.server, self._num_outputs, [named[name] for name in names])
        else:
            raise TypeError(
                f"the proxy takes the inputs {[*names]}, by name if there are several, but got "
                f"{len(positional)} without a name and {[*named]}"
            )
        if self._num_outputs == 1:
            return SampleReference(call, 0)
        return tuple(SampleReference(call, output) for output in range(self._num_outputs))


@dataclass(eq=False, slots=True)
class _Call:
    server: int
    num_outputs: int
    inputs: list[Any]
    collation: _Collation | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self.server, self.num_outputs, self.inputs)


@dataclass(eq=False, slots=True)
class SampleReference:
    """One output for one sample. torch's ``default_collate`` makes a batch of these."""

    call: _Call = field(repr=False)
    output: int


@dataclass(eq=False)
class Request:
    """One run of a pipeline.

    Attributes:
        outputs: set once it has run, so that all references to it get the same random draws.
    """

    server: int
    inputs: list[Batch]
    outputs: list[Batch] | None = None


@dataclass(eq=False, slots=True)
class BatchReference:
    """One output for a batch. ``DALIServer.produce_data`` replaces it with a tensor."""

    request: Request = field(repr=False)
    output: int


@dataclass(eq=False, slots=True)
class _Collation:
    """The samples that a request was made of, and the outputs that have been collated.

    Attributes:
        held: the request, while an output is still to be collated. After that, a dataset that
            keeps its samples must not keep their results too.
    """

    samples: list[list[Any]]
    request: weakref.ref[Request]
    outputs: set[int]
    held: Request | None = None

    def has(self, samples: list[list[Any]]) -> bool:
        return len(samples) == len(self.samples) and all(map(operator.is_, samples, self.samples))


def _joined(samples: Sequence[Any]) -> Batch:
    first = samples[0]
    if type(first) is np.ndarray and all(
        type(one) is np.ndarray and one.dtype == first.dtype and one.ndim == first.ndim
        for one in samples
    ):  # This saves a torch call for each sample.
        shapes = np.array([one.shape for one in samples], np.int64)
        return Batch(as_tensor(np.concatenate(samples, axis=None)), shapes)
    batch = as_batch(samples)
    if batch.data.is_cuda:  # The pipeline has streams of its own.
        torch.cuda.current_stream(batch.device).synchronize()
    return batch


def _collate(references: Sequence[Any], *, collate_fn_map: Any = None) -> BatchReference:
    first, output = references[0].call, references[0].output
    for other in references:
        is_reference = isinstance(other, SampleReference)
        if not is_reference or other.output != output or other.call.server != first.server:
            raise ValueError("the samples of a batch must all be the same output of one proxy")
    samples, known = [reference.call.inputs for reference in references], first.collation
    if known is not None and output not in known.outputs and not known.has(samples):
        raise ValueError("all outputs of a proxy must be collated from the same samples, in order")
    # A dataset may keep its samples, and give them again in the next epoch.
    request = known.request() if known is not None and known.has(samples) else None
    if known is None or request is None or (request.outputs and output in known.outputs):
        request = Request(first.server, [_joined(column) for column in zip(*samples, strict=True)])
        known = _Collation(samples, weakref.ref(request), set())
        for reference in references:
            reference.call.collation = known
    known.outputs.add(output)
    known.held = request if len(known.outputs) < first.num_outputs else None
    return BatchReference(request, output)


# This is the table that torch documents for new types. No other type is affected.
default_collate_fn_map[SampleReference] = _collate
