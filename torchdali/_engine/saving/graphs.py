"""A pipeline's graph and settings as versioned JSON. Reading it runs no code but our operators'."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from typing_extensions import Self

from torchdali._engine.program import reachable
from torchdali._engine.saving.states import State, from_json, opened
from torchdali._engine.saving.values import decode, encode
from torchdali._graph import scope
from torchdali._graph.node import Branch, DataNode, Node
from torchdali._graph.registry import OPERATORS
from torchdali._ops.control.routing import Route
from torchdali._ops.sources.external import ExternalSource
from torchdali._runtime.errors import ArgumentError

_FORMAT, _VERSION = "torchdali.SerializedPipeline", 1
# An output is a pair: the place of its node in the list, and its place among the node's outputs.
_NODE = {
    "operator": str,
    "device": str,
    "constants": dict,
    "inputs": [[int]],
    "arguments": dict,
    "branch": list | None,
}
_FORMS = {"settings": dict, "nodes": [_NODE], "outputs": [[int]], "sinks": [int]}
_SETTINGS = (
    *("batch_size", "num_threads", "device_id", "seed", "prefetch_queue_depth", "exec_pipelined"),
    *("fuse", "on_error", "max_skipped", "max_pixels", "max_sample_bytes"),
    *("output_dtype", "output_ndim", "output_layout"),
)


def write(
    settings: State, outputs: Sequence[DataNode], sinks: list[Node], recorded: list[Node]
) -> bytes:
    # A program may feed an input that nothing uses.
    fed = [node for node in recorded if _is_fed_by_name(node)]
    nodes = reachable([*(output._source for output in outputs), *sinks, *fed])
    places = {node: place for place, node in enumerate(nodes)}

    def pair(data: DataNode) -> list[int]:
        return [places[data._source], data._index]

    graph = {
        "format": _FORMAT,
        "version": _VERSION,
        "settings": {name: encode(settings[name]) for name in _SETTINGS},
        "nodes": [
            {
                "operator": node.operator.registered_as,
                "device": node.device,
                "constants": _constants(node),
                "inputs": [*map(pair, node.inputs)],
                "arguments": {name: pair(data) for name, data in node.arguments.items()},
                "branch": node.branch and pair(node.branch.rows),
            }
            for node in nodes
        ],
        "outputs": [*map(pair, outputs)],
        "sinks": [places[node] for node in sinks],
    }
    return json.dumps(graph).encode()


def _is_fed_by_name(node: Node) -> bool:
    operator = node.operator
    return isinstance(operator, ExternalSource) and operator.source is None and bool(operator.name)


def _constants(node: Node) -> State:
    operator, constants = node.operator, {}
    refusal = f"{operator.title()} cannot be serialised"
    if OPERATORS.get(operator.registered_as) is not type(operator):
        raise ArgumentError(f"{refusal}: it is no registered operator\n  {node.location()}")
    for name, value in operator.given_arguments().items():
        try:
            if name not in node.arguments:
                constants[name] = encode(value)
        except ValueError as error:
            raise ArgumentError(f"{refusal}: `{name}` holds {error}\n  {node.location()}") from None
    return constants


class StoredGraph:
    """What ``write`` gave, once its form has been checked."""

    def __init__(self, contents: Any, name: str) -> None:
        self._name = name
        refusal = (
            f"the {name} is not the whole JSON that torchdali's Pipeline.serialize gives, and "
            "DALI's own cannot be read"
        )
        graph = from_json(contents, _FORMAT, refusal)
        self._graph = opened(graph, name, _VERSION, _FORMS, {})
        with self.reading():
            self.settings = {key: decode(value) for key, value in graph["settings"].items()}
            if unknown := self.settings.keys() - {*_SETTINGS}:
                raise ValueError(f"there is no setting {min(unknown)!r}")
            if unknown := graph.keys() - {"format", "version", *_FORMS}:
                raise ValueError(f"there is no field {min(unknown)!r}")

    @classmethod
    def read(cls, contents: bytes | str | None, filename: str | os.PathLike[str] | None) -> Self:
        if (contents is None) == (filename is None):
            raise ArgumentError("give either `serialized_pipeline` or `filename`")
        if filename is None:
            return cls(contents, "serialised pipeline")
        return cls(Path(filename).read_bytes(), f"serialised pipeline {filename}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame a failure on the stored text."""
        try:
            yield
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise ArgumentError(f"the {self._name} is damaged ({cause})") from error

    def record(self) -> tuple[list[DataNode], list[Node]]:
        """Add the nodes to the current pipeline. Returns its outputs and sinks."""
        nodes: list[Node] = []
        branches: dict[tuple[int, ...], Branch] = {}

        def data(pair: list[int]) -> DataNode:
            place, index = pair
            if place < 0 or not 0 <= index < nodes[place].operator.output_count():
                raise IndexError(f"node {place} has no output {index}")
            return DataNode(nodes[place], index)

        def branch(pair: list[int]) -> Branch:
            rows = data(pair)
            if not isinstance(rows._source.operator, Route):
                raise ValueError(f"node {pair[0]} does not start a branch")
            return branches.setdefault(tuple(pair), Branch(rows._source.branch, rows))

        with self.reading():
            for stored in self._graph["nodes"]:
                if stored["device"] not in ("cpu", "gpu", "mixed"):
                    raise ValueError(f"there is no device {stored['device']!r}")
                arguments = {name: data(pair) for name, pair in stored["arguments"].items()}
                constants = {name: decode(value) for name, value in stored["constants"].items()}
                operator = OPERATORS[stored["operator"]].create(**constants, **arguments)
                if operator.device not in (None, stored["device"]):
                    raise ValueError(f"node {len(nodes)} has two devices")
                inputs = [*map(data, stored["inputs"])]
                operator._validate(len(inputs))
                within = branch(stored["branch"]) if stored["branch"] else None
                nodes.append(Node(operator, inputs, arguments, stored["device"], None, within))
                scope.current()._record(nodes[-1])
            return [*map(data, self._graph["outputs"])], [nodes[at] for at in self._graph["sinks"]]
