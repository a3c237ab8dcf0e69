"""Runs a program on a few samples at a time, if a step would hold a large batch on the host.

Fused steps do that by themselves (``_runtime/parts.py``). This is for all the others, and for the
files. The steps that can be divided run for each part, and the rest then run on the joined results.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from torchdali._engine.program import Program, Slot, Step, slot_of
from torchdali._engine.work import Work
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Chunk
from torchdali._runtime import profile
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.memory import budget
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace

_Load = Callable[[Call], list[Batch]]


def _later_steps(program: Program) -> list[Step]:
    """Those that need the whole batch. They share no decode, for their inputs are computed."""
    steps = (step for step in program.schedule if not step.divides)
    return [replace(step, shares=False, waits=False) for step in steps]


def _beginning(program: Program) -> Program:
    """The steps that can be divided. Its outputs are what the others, or the user, need of them."""
    steps = {step.node: step for step in program.steps if step.divides}
    used = [slot_of(data) for step in _later_steps(program) for data in step.node.dependencies]
    slots = dict.fromkeys(slot for slot in (*program.outputs, *used) if slot[0] in steps)
    beginning = Program([DataNode(*slot) for slot in slots], steps, 0, program.fuses)
    for step in beginning.steps:
        step.seed = steps[step.node].seed
    return beginning


def _rows_of(load: _Load, rows: slice) -> Chunk:
    """Some samples of a chunk that is loaded whole."""
    return Chunk(rows.stop - rows.start, lambda call: [batch.take(rows) for batch in load(call)])


def _chunk_of(work: Work, node: Node, rows: slice) -> Chunk:
    if (given := work.given.get(node)) is not None:  # It is not read again.
        return _rows_of(lambda call: given, rows)
    if take := work.with_stand_ins(work.chunks[node]).take:
        return take(rows)
    return _rows_of(partial(work.load, node), rows)


def _part(work: Work, program: Program, rows: slice) -> Work:
    chunks = {node: _chunk_of(work, node, rows) for node in work.chunks}
    size, position = rows.stop - rows.start, work.position + rows.start
    return Work(program, chunks, size, position, first=rows.start, predecessors=work.predecessors)


def _kinds(batches: list[Batch]) -> list[tuple[object, ...]]:
    return [(batch.dtype, batch.ndim, batch.layout) for batch in batches]


def _joined(pieces: tuple[Batch, ...]) -> Batch:
    batch = Batch.concatenate(pieces)
    batch.sources = StringTable.concatenate([(piece.sources, len(piece)) for piece in pieces])
    return batch


class Division:
    """Runs work whole until it exceeds its budget, and then again in parts.

    Args:
        run_whole: runs all the steps of some work.
        run_steps: runs some of them, given the values that they need, and gives the outputs.
    """

    def __init__(
        self,
        run_whole: Callable[[Work], list[Batch]],
        run_steps: Callable[[Work, list[Step], dict[Slot, Batch]], list[Batch]],
        workspace: Workspace,
    ) -> None:
        self._run_whole, self._run_steps, self._workspace = run_whole, run_steps, workspace

    def run(self, work: Work) -> list[Batch]:
        if not self._is_possible(work):
            return self._run_whole(work)
        most_bytes = max(self._part_bytes, work.program.whole_bytes)
        try:
            while True:
                work.given = {}
                try:
                    with budget.limited(most_bytes):
                        return self._run_whole(work)
                except budget.OverBudget as over:
                    nbytes = over.nbytes
                if (values := self._run_beginning(work, nbytes)) is not None:
                    work.given = {}
                    return self._run_steps(work, _later_steps(work.program), values)
                most_bytes = 2 * nbytes
        finally:
            work.given = {}

    @property
    def _part_bytes(self) -> int:
        return profile.of(CPU).undivided_bytes

    def _is_possible(self, work: Work) -> bool:
        """A part has a sample for each thread, or more. Only small samples come in groups."""
        if work.size <= self._workspace.workers.count or work.seeds or work.has_several_batches:
            return False
        return any(step.divides for step in work.program.steps) and all(
            chunk.size == work.size and (chunk.take or chunk.batches)
            for chunk in work.chunks.values()
        )

    def _part_size(self, nbytes: int, samples: int) -> int:
        """For samples of which one step would take that much."""
        fitting, threads = self._part_bytes * samples // nbytes, self._workspace.workers.count
        return max(min(fitting, samples // 2) // threads, 1) * threads

    def _run_part(self, program: Program, rows: slice, work: Work) -> list[Batch]:
        part = _part(work, program, rows)
        can_shrink = part.size > self._workspace.workers.count
        with budget.limited(self._part_bytes if can_shrink else None):
            return self._run_whole(part)

    def _parts(self, work: Work, program: Program, size: int) -> Iterator[tuple[int, list[Batch]]]:
        """The first sample of each part, and its results. A bad sample only repeats its own part.

        The first part is small, because it shows whether the others are worth it.
        """
        first, count = 0, self._workspace.workers.count
        while first < work.size:
            rows, before = slice(first, min(first + count, work.size)), work.rows()[:first]
            try:
                outputs = work.run_skipping(partial(self._run_part, program, rows))
            except budget.OverBudget as over:  # A later step needs more than the first did.
                outputs, size = None, self._part_size(over.nbytes, rows.stop - first)
            if not np.array_equal(work.rows()[:first], before):  # One of those was bad after all.
                first = 0
            elif outputs is not None:
                yield first, outputs
                first = rows.stop
            count = size

    def _run_beginning(self, work: Work, nbytes: int) -> dict[Slot, Batch] | None:
        """The results of the steps that can be divided, or ``None`` if the batch should run whole.

        Args:
            nbytes: what one step would take for the whole batch.
        """
        program = _beginning(work.program)
        parts: list[list[Batch]] = []
        for first, outputs in self._parts(work, program, self._part_size(nbytes, work.size)):
            parts = [*parts, outputs] if first else [outputs]
            if _kinds(outputs) != _kinds(parts[0]):  # The whole batch shows which sample is odd.
                return None
            # Joining only pays if the results are the smaller share of memory.
            result_bytes = sum(batch.nbytes * work.size // len(batch) for batch in outputs)
            if not first and nbytes <= 3 * result_bytes:
                work.program.whole_bytes = 2 * nbytes
                if not program.ordered:  # The user's function must not get a sample twice.
                    return None
        self._workspace.paths.add("program.in_parts", work.size)
        joined = [*map(_joined, zip(*parts, strict=True))]
        synchronize(self._workspace.device)  # Another stream may get the parts' memory next.
        return dict(zip(program.outputs, joined, strict=True))
