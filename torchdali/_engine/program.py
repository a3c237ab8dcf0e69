"""Orders a graph's nodes and decides which of them fuse."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from torchdali._core.errors import ArgumentError
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Source

# One output of one node.
Slot = tuple[Node, int]


def slot_of(data: DataNode) -> Slot:
    return data._source, data._index


@dataclass
class Step:
    """One node, ready to run.

    Attributes:
        fused: its output may stay uncomputed, for its only consumer to extend.
        final: its output is one of the pipeline's and has no consumer, so it may be made last.
        expired: the values that no later step needs.
    """

    node: Node
    inputs: list[Slot]
    arguments: dict[str, Slot]
    seed: int
    fused: bool
    final: bool
    expired: list[Slot]


class Program:
    """The nodes that ``outputs`` and ``sinks`` depend on, in the order they were defined."""

    def __init__(
        self, outputs: Sequence[DataNode], sinks: Iterable[Node], seed: int, fuse: bool
    ) -> None:
        self.outputs = [slot_of(output) for output in outputs]
        nodes = _reachable([node for node, _ in self.outputs] + list(sinks))
        names = Counter(node.operator.name for node in nodes if node.operator.name)
        for name, count in names.items():
            if count > 1:
                raise ArgumentError(f"{count} operators are named {name!r}; names must be unique")

        consumers: dict[Slot, list[Node]] = {}
        for node in nodes:
            for data in node.dependencies:
                consumers.setdefault(slot_of(data), []).append(node)
        last_use = {
            slot: users[-1] for slot, users in consumers.items() if slot not in self.outputs
        }
        seeds = _seeds(nodes, seed)
        self.steps = [
            Step(
                node,
                [slot_of(data) for data in node.inputs],
                {name: slot_of(data) for name, data in node.arguments.items()},
                seeds.get(node, 0),
                fuse and (node, 0) in last_use and _extends(consumers[node, 0], node),
                (node, 0) not in consumers and self.outputs.count((node, 0)) == 1,
                [
                    slot
                    for slot in dict.fromkeys(map(slot_of, node.dependencies))
                    if last_use.get(slot) is node
                ],
            )
            for node in nodes
        ]
        self.is_samplewise = all(node.operator.is_samplewise(len(node.inputs)) for node in nodes)
        self.uses_gpu = any(
            node.device != "cpu"
            or (isinstance(node.operator, Source) and node.operator.wants_gpu())
            for node in nodes
        )


def _reachable(roots: list[Node]) -> list[Node]:
    found, waiting = set(roots), list(roots)
    while waiting:
        for data in waiting.pop().dependencies:
            if data._source not in found:
                found.add(data._source)
                waiting.append(data._source)
    return sorted(found, key=lambda node: node.serial)


def _seeds(nodes: list[Node], pipeline_seed: int) -> dict[Node, int]:
    """Operators with the same `seed` draw the same numbers; the others all draw their own."""
    random_nodes = [node for node in nodes if node.operator.is_random]
    derived = np.random.SeedSequence(pipeline_seed).generate_state(len(random_nodes), np.uint64)
    return {
        node: fallback
        if node.operator.seed is None or node.operator.seed < 0
        else node.operator.seed
        for node, fallback in zip(random_nodes, derived.tolist(), strict=True)
    }


def _extends(consumers: list[Node], producer: Node) -> bool:
    """Whether one consumer extends the output, and the others only look at its structure."""
    only_first = all(
        node.inputs
        and [data._source for data in node.dependencies].count(producer) == 1
        and node.inputs[0]._source is producer
        for node in consumers
    )
    readers = [node for node in consumers if not node.operator.reads_structure_only]
    return (
        only_first
        and len(readers) <= 1
        and producer.operator.output_count() == 1
        and all(node.operator.extends_deferred for node in readers)
        and all((node.device == "cpu") == (producer.device == "cpu") for node in readers)
    )
