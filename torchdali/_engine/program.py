"""Orders a graph's nodes and decides which of them fuse."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torchdali._data.reader import Reader
from torchdali._graph.node import DataNode, Node
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.errors import ArgumentError

# One output of one node.
Slot = tuple[Node, int]


def slot_of(data: DataNode) -> Slot:
    return data._source, data._index


@dataclass
class Step(Shared):
    """One node, ready to run.

    Attributes:
        fused: its output may stay uncomputed, for its only consumer to extend.
        final: its output is one of the pipeline's and has no consumer, so it may be made last.
        expired: the values that no later step needs.
    """

    node: Node
    seed: int
    fused: bool
    final: bool
    expired: list[Slot]

    @cached_property
    def stage(self) -> str:
        operator = self.node.operator
        return ("reading with " if isinstance(operator, Reader) else "") + operator.title()

    @property
    def defers(self) -> bool:
        return self.fused or self.final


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
        seeds = seeds_of(nodes, seed)
        self.steps = [
            Step(
                node,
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
        self.random_steps = [step for step in self.steps if step.node in seeds]
        self.is_samplewise = all(node.operator.is_samplewise(len(node.inputs)) for node in nodes)
        self.uses_gpu = any(node.uses_gpu for node in nodes)
        self.may_block = any(map(_may_block, nodes))
        self.ordered = [node for node in nodes if node.operator.is_ordered]


def _may_block(node: Node) -> bool:
    """Whether it runs the user's code, decodes, or brings data back from the GPU."""
    fetches = node.device == "cpu" and any(data.device == "gpu" for data in node.inputs)
    operator = node.operator
    return (
        operator.is_ordered
        or node.device == "mixed"
        or (fetches and not operator.reads_structure_only)
    )


def _reachable(roots: list[Node]) -> list[Node]:
    found, waiting = set(roots), list(roots)
    while waiting:
        for data in waiting.pop().dependencies:
            if data._source not in found:
                found.add(data._source)
                waiting.append(data._source)
    return sorted(found, key=lambda node: node.serial)


def seeds_of(nodes: list[Node], pipeline_seed: int) -> dict[Node, int]:
    """Operators with the same `seed` draw the same numbers; the others all draw their own.

    A node's seed does not depend on the nodes after it.
    """
    random_nodes = [node for node in nodes if node.operator.is_random]
    derived = np.random.SeedSequence(pipeline_seed).generate_state(len(random_nodes), np.uint64)
    return {
        node: fallback
        if node.operator.seed is None or node.operator.seed < 0
        else node.operator.seed
        for node, fallback in zip(random_nodes, derived.tolist(), strict=True)
    }


def _extends(consumers: list[Node], producer: Node) -> bool:
    """Whether each sample goes to at most one consumer that needs its values, which extends it."""
    readers: set[object] = set()
    for node in set(consumers):
        operator = node.operator
        for position, data in enumerate(node.dependencies):
            is_input = position < len(node.inputs)
            if data._source is not producer or (
                is_input and not position and operator.reads_structure_only
            ):
                continue
            same_side = (node.device == "cpu") == (producer.device == "cpu")
            if not (is_input and operator.extends(position) and same_side):
                return False
            shared = operator.shares_input and node.branch
            readers.add(shared.rows._source if shared else (node, position))
    return len(readers) <= 1 and producer.operator.output_count() == 1
