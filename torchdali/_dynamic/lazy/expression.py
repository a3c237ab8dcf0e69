"""Calls that have been made but have not run, and the values that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch

from torchdali._dynamic.devices import Device
from torchdali._graph import scope
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Source
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import users_line


class _Given(Source):
    """Data that exists before a program runs."""

    known_as = "the given data"
    samplewise = True


_GIVEN = _Given()


def given_node(side: str) -> DataNode:
    return DataNode(Node(_GIVEN, [], {}, side, None), 0)


class Template:
    """A call with its constant arguments, which are checked once however often it is made.

    Args:
        record: adds the call to a graph, given a node for each operand.
        sides: "cpu" or "gpu" for each operand.

    Attributes:
        outputs: the side of each.
        form: how the operator returns them: as one node, a list or a dict.
    """

    def __init__(
        self, record: Callable[..., Any], sides: Sequence[str], origin: tuple[str, int]
    ) -> None:
        self._record, self._origin = record, origin
        with scope.suspended():
            self.form = record(*map(given_node, sides))
        nodes = _listed(self.form)
        self.node, self.outputs = nodes[0]._source, [node.device for node in nodes]
        self.node.origin = origin

    def record(self, operands: Sequence[DataNode]) -> list[DataNode]:
        with scope.suspended():
            nodes = _listed(self._record(*operands))
        nodes[0]._source.origin = self._origin
        return nodes

    def packaged(self, outputs: Sequence[Any]) -> Any:
        if isinstance(self.form, dict):
            return dict(zip(self.form, outputs, strict=True))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _listed(form: Any) -> list[DataNode]:
    return [*form.values()] if isinstance(form, dict) else form if type(form) is list else [form]


@dataclass(frozen=True)
class Recording:
    """A function on nodes, and a key that is equal only for functions that do the same."""

    key: Hashable
    record: Callable[..., Any] = field(compare=False)

    def template(self, sides: tuple[str, ...]) -> Template:
        return _template(self, sides, users_line())


@lru_cache(1024)
def _template(recording: Recording, sides: tuple[str, ...], origin: tuple[str, int]) -> Template:
    return Template(recording.record, sides, origin)


@dataclass(eq=False)
class Invocation:
    """One call. Its results depend on nothing else, so it may run late, or more than once.

    Attributes:
        size: the batch size, or ``None`` if it is a call on single tensors.
        gpu: the one that it and the calls before it use.
        counter: the seed of a random operator, or the number of a reader's first sample.
        reader: the runner that the reader has.
        reads: whether it, or a call before it, is a reader.
        depth: the longest chain of calls that ends with it.
        held_bytes: roughly the data that it keeps alive.
        runs: how often it has run.
    """

    template: Template
    operands: Sequence[Value]
    size: int | None
    gpu: int | None
    counter: int | None = None
    reader: Any = None
    reads: bool = False
    depth: int = 1
    held_bytes: int = 0
    runs: int = 0


class Data:
    """A batch that exists. On a GPU, ``ready`` follows the kernels that make it."""

    def __init__(self, batch: Batch, is_finished: bool = False) -> None:
        self.batch, self.ready = batch, None
        if batch.data.is_cuda and not is_finished:
            self.ready = torch.cuda.Event(blocking=True)
            self.ready.record(torch.cuda.current_stream(batch.device))


@dataclass(eq=False)
class Value:
    """What a tensor or a batch holds. A tensor is held as a batch of one.

    Attributes:
        source: its data, or else the call whose output number ``index`` it is.
        size: the batch size, or ``None`` for a tensor.
        is_operand: a call has taken it, so its memory must never change.
        is_shared: the user can write to its memory, so a call must take a copy.
    """

    source: Data | Invocation
    size: int | None
    device: Device
    index: int = 0
    is_operand: bool = False
    is_shared: bool = False
