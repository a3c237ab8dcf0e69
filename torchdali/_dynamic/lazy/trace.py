"""Turns the calls behind some values into a program, and into work for the executor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from torchdali._dynamic.lazy.expression import Data, Invocation, Template, Value, given_node
from torchdali._engine.program import Program
from torchdali._engine.work import Work
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Chunk, Feed, Progress
from torchdali._runtime.batch import Batch

Counters = tuple[int, ...]
# The number of an entry, and of one of its outputs.
Reference = tuple[int, int]


class Entry(NamedTuple):
    """A call, or the side of some data."""

    step: Template | str
    operands: tuple[Reference, ...]
    size: int | None


class Signature(NamedTuple):
    """All that two traces need to have in common to run the same program."""

    entries: tuple[Entry, ...]
    outputs: tuple[Reference, ...]


class Trace:
    """The calls that some values depend on, operands first.

    Attributes:
        counters, data: those of the entries that have one, in order.
        waiting: the values on the way that have no data.
    """

    def __init__(self, values: Sequence[Value]) -> None:
        self.invocations: list[Invocation] = []
        self.data: list[Data] = []
        self.waiting: list[tuple[Value, Invocation]] = []
        self._entries: list[Entry] = []
        self._numbers: dict[Data | Invocation, int] = {}
        outputs = tuple(map(self._visit, values))
        self.signature = Signature(tuple(self._entries), outputs)
        self.counters = tuple(i.counter for i in self.invocations if i.counter is not None)

    def _visit(self, value: Value) -> Reference:
        source = value.source  # Another thread may evaluate it at any time.
        if source not in self._numbers:
            if isinstance(source, Data):
                self.data.append(source)
                self._entries.append(Entry(value.device.device_type, (), value.size))
            else:
                operands = tuple(map(self._visit, source.operands))
                self.invocations.append(source)
                self._entries.append(Entry(source.template, operands, source.size))
            self._numbers[source] = len(self._entries) - 1
        if isinstance(source, Data):
            return self._numbers[source], 0
        self.waiting.append((value, source))
        return self._numbers[source], value.index


class Recipe:
    """The program of a signature.

    In a program for batches, the calls on single tensors form a smaller program of their own. Its
    results are the same for all the samples of a batch.
    """

    def __init__(self, signature: Signature) -> None:
        entries = signature.entries
        self._entries, self._size = entries, entries[signature.outputs[0][0]].size
        self.batch_size = self._size or 1
        self._nodes: list[Node] = []
        self._broadcast: dict[Reference, DataNode] = {}
        made: list[list[DataNode]] = []

        def operand(reference: Reference, size: int | None) -> DataNode:
            node = made[reference[0]][reference[1]]
            if entries[reference[0]].size == size:
                return node
            return self._broadcast.setdefault(reference, given_node(node.device))

        for step, operands, size in entries:
            if isinstance(step, str):
                made.append([given_node(step)])
            else:
                made.append(step.record([operand(reference, size) for reference in operands]))
            self._nodes.append(made[-1][0]._source)
        self.program = Program([made[at][index] for at, index in signature.outputs], [], 0, True)
        self._computed = [r for r in self._broadcast if not isinstance(entries[r[0]].step, str)]
        self._singles = Program([made[at][index] for at, index in self._computed], [], 0, True)
        self._given = [at for at, entry in enumerate(entries) if isinstance(entry.step, str)]
        self._counted = [
            at
            for at, entry in enumerate(entries)
            if at not in self._given and self._nodes[at].operator.is_random
        ]

    def work(
        self,
        steps: Sequence[Counters],
        data: Sequence[Data],
        feeds: Sequence[Feed | None],
        run: Callable[[Work], list[Batch]],
    ) -> Work:
        """For one batch at each of ``steps``. A reader's batches must follow each other.

        Args:
            feeds: for each counter, the feed if it is a reader's.
            run: computes the tensors.
        """
        count, size = len(steps), self.batch_size
        work = Work(self.program, {}, count * size, 0, size)
        given = {(at, 0): one.batch for at, one in zip(self._given, data, strict=True)}
        for (at, _), batch in given.items():
            if self._entries[at].size == self._size:
                # Steps that are made ahead share the data, and views are copied on their way out.
                views = batch.take(np.tile(np.arange(size), count)) if any(feeds) else batch
                work.chunks[self._nodes[at]] = Chunk.of(views)
        for at, feed, counters in zip(self._counted, feeds, zip(*steps, strict=True), strict=True):
            if feed is None:
                work.seeds[self._nodes[at]] = [*counters]
            else:
                work.chunks[self._nodes[at]] = feed.next(Progress(samples=counters[0]), work.size)
        if self._computed:
            chunks = {self._nodes[at]: Chunk.of(batch) for (at, _), batch in given.items()}
            each = [
                run(Work(self._singles, chunks, 1, 0, seeds=work.part(step, count).seeds))
                for step in range(count)
            ]
            for reference, batches in zip(self._computed, zip(*each, strict=True), strict=True):
                given[reference] = Batch.concatenate(batches) if count > 1 else batches[0]
        for reference, node in self._broadcast.items():
            batch = given[reference]
            rows = np.arange(len(batch)).repeat(work.size // len(batch))
            work.chunks[node._source] = Chunk.of(batch.take(rows))
        return work
