"""Orders a graph's nodes and decides which of them fuse."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from torchdali._data.reader import Reader
from torchdali._graph.node import DataNode, Node
from torchdali._ops.image.decode import ImageDecoder
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.errors import ArgumentError

# One output of one node.
Slot = tuple[Node, int]


def slot_of(data: DataNode) -> Slot:
    return data._source, data._index


@dataclass(eq=False)
class Step(Shared):
    """One node, ready to run.

    Attributes:
        fused: its output may stay uncomputed, for its only consumer to extend.
        final: its output is one of the pipeline's and has no consumer, so it may be made last.
        shares: it decodes images for several consumers, which all extend them.
        waits: its output may depend on such images, so it stays uncomputed until the plans of all
            their consumers are known.
        divides: it, and all that it depends on, can run on a few samples at a time.
        expired: the values that no later step needs.
    """

    node: Node
    seed: int
    fused: bool
    final: bool
    shares: bool
    waits: bool = False
    divides: bool = False
    expired: list[Slot] = field(default_factory=list)

    @cached_property
    def stage(self) -> str:
        operator = self.node.operator
        return ("reading with " if isinstance(operator, Reader) else "") + operator.title()

    @property
    def defers(self) -> bool:
        return self.fused or self.final or self.waits


class Program:
    """The nodes that ``outputs`` and ``sinks`` depend on.

    Attributes:
        steps: in the order they were defined.
        schedule: the same steps, in the order they run.
        ends_waiting: after this step, the outputs of those that wait are computed together.
        whole_bytes: up to this size of a step, running it in parts was found to save nothing.
    """

    whole_bytes = 0

    def __init__(
        self, outputs: Sequence[DataNode], sinks: Iterable[Node], seed: int, fuse: bool
    ) -> None:
        self.outputs, self.fuses = [slot_of(output) for output in outputs], fuse
        nodes = reachable([node for node, _ in self.outputs] + list(sinks))
        names = Counter(node.operator.name for node in nodes if node.operator.name)
        for name, count in names.items():
            if count > 1:
                raise ArgumentError(f"{count} operators are named {name!r}; names must be unique")

        consumers: dict[Slot, list[Node]] = {}
        for node in nodes:
            for data in node.dependencies:
                consumers.setdefault(slot_of(data), []).append(node)
        seeds = seeds_of(nodes, seed)
        self.steps = []
        for node in nodes:
            users, uses = consumers.get((node, 0), []), self.outputs.count((node, 0))
            plans = _count_plans(users, node) if fuse and users and not uses else None
            fused, final = plans in (0, 1), not users and uses == 1
            may_share = isinstance(node.operator, ImageDecoder) and node.branch is None
            shares = may_share and plans is not None and not fused
            self.steps.append(Step(node, seeds.get(node, 0), fused, final, shares))
        first, later = _in_two_runs(_users_code_last(self.steps))
        self.schedule = first + later
        _mark_divisible(self.schedule)
        self.ends_waiting = first[-1] if any(step.waits for step in first) else None
        last_use = {slot_of(d): step for step in self.schedule for d in step.node.dependencies}
        for slot, step in last_use.items():
            if slot not in self.outputs:
                step.expired.append(slot)
        self.random_steps = [step for step in self.steps if step.node in seeds]
        self.is_samplewise = all(node.operator.is_samplewise(len(node.inputs)) for node in nodes)
        self.can_combine = all(node.operator.can_combine(len(node.inputs)) for node in nodes)
        self.uses_gpu = any(node.uses_gpu for node in nodes)
        self.may_block = any(map(_may_block, nodes))
        self.ordered = [node for node in nodes if node.operator.is_ordered]


def _with_dependants(roots: Iterable[Node], steps: list[Step]) -> set[Node]:
    """Those nodes, and all that depend on one of them."""
    found = set(roots)
    for step in steps:
        if any(data._source in found for data in step.node.dependencies):
            found.add(step.node)
    return found


def _users_code_last(steps: list[Step]) -> list[Step]:
    """Until that code has run, a batch can start again without the user noticing."""
    late = _with_dependants((step.node for step in steps if step.node.operator.is_ordered), steps)
    return sorted(steps, key=lambda step: step.node in late)


def _in_two_runs(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Put off what needs the pixels of shared images until all else has run, and mark what waits.

    Nothing but the order of the user's own code can show, and that is kept.
    """
    waiting: dict[Node, Step] = {}
    later: dict[Node, Step] = {}
    for step in steps:
        node = step.node
        earlier = [waiting[data._source] for _, data in _read(node) if data._source in waiting]
        if (
            any(not (source.fused or source.shares) for source in earlier)
            or any(data._source in later for data in node.dependencies)
            or (node.operator.is_ordered and any(other.operator.is_ordered for other in later))
        ):
            later[node], step.shares = step, False
        elif earlier or step.shares:
            waiting[node], step.waits = step, True
    return [step for step in steps if step.node not in later], [*later.values()]


def _mark_divisible(schedule: list[Step]) -> None:
    nodes, whole = [step.node for step in schedule], set[Node]()
    roots = {node for node in nodes if not node.operator.can_divide(len(node.inputs))}
    # A second function of the user's would come to run before the first has had every sample.
    roots.update([node for node in nodes if node.operator.is_ordered][1:])
    while roots:
        whole |= _with_dependants(roots, schedule)
        # The samples of a branch are numbered within their part, so a conditional stays in one.
        roots = {node.branch.rows._source for node in whole if node.branch is not None} - whole
    for step in schedule:
        step.divides = step.node not in whole


def _read(node: Node) -> list[tuple[int, DataNode]]:
    """The dependencies whose values it needs, each with its position."""
    unread = bool(node.inputs) and node.operator.reads_structure_only
    return [*enumerate(node.dependencies)][unread:]


def _may_block(node: Node) -> bool:
    """Whether it runs the user's code, decodes, or brings data back from the GPU."""
    fetches = node.device == "cpu" and any(data.device == "gpu" for data in node.inputs)
    operator = node.operator
    return (
        operator.is_ordered
        or node.device == "mixed"
        or (fetches and not operator.reads_structure_only)
    )


def reachable(roots: list[Node]) -> list[Node]:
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
    seeds = dict(zip(random_nodes, derived.tolist(), strict=True))
    for node in random_nodes:
        if node.operator.seed is not None and node.operator.seed >= 0:
            seeds[node] = node.operator.seed
    return seeds


def _count_plans(consumers: list[Node], producer: Node) -> int | None:
    """How many consumers extend each sample, or ``None`` if one needs it computed."""
    plans: set[object] = set()
    for node in set(consumers):
        operator = node.operator
        for position, data in _read(node):
            if data._source is not producer:
                continue
            same_side = (node.device == "cpu") == (producer.device == "cpu")
            if not (position < len(node.inputs) and operator.extends(position) and same_side):
                return None
            branch = operator.shares_input and node.branch
            plans.add(branch.rows._source if branch else (node, position))
    return len(plans) if producer.operator.output_count() == 1 else None
