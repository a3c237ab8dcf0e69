"""Runs a program on a few samples at a time, if a step would hold a large batch on the host.

Fused steps do that by themselves (``_runtime/parts.py``). This is for all the others, and for the
files. The steps that can be divided run for each part, and the rest then run on the joined results.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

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


def _rows_of(load: _Load, size: int, rows: slice) -> Chunk:
    """Some of the ``size`` samples of a chunk that is loaded whole."""

    def load_rows(call: Call) -> list[Batch]:
        return [batch.take(rows) for batch in load(call)]

    count = len(range(size)[rows])
    return Chunk(count, load_rows, partial(_rows_of, load_rows, count))


def _chunk_of(work: Work, node: Node, rows: slice) -> Chunk:
    if (given := work.given.get(node)) is not None:  # It is not read again.
        return _rows_of(lambda call: given, work.size, rows)
    if take := work.with_stand_ins(work.chunks[node]).take:
        return take(rows)
    return _rows_of(partial(work.load, node), work.size, rows)


def _part(work: Work, program: Program, rows: slice) -> Work:
    chunks = {node: _chunk_of(work, node, rows) for node in work.chunks}
    size, position = rows.stop - rows.start, work.position + rows.start
    first = work.first + rows.start
    return Work(program, chunks, size, position, first=first, predecessors=work.predecessors)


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
        is_group = 0 < work.batch_length < work.size
        if work.size <= self._workspace.workers.count or work.seeds or is_group:
            return False
        return any(step.divides for step in work.program.steps) and all(
            chunk.size == work.size and (chunk.take or chunk.batches)
            for chunk in work.chunks.values()
        )

    def _run_beginning(self, work: Work, nbytes: int) -> dict[Slot, Batch] | None:
        """The results of the steps that can be divided, or ``None`` if the batch should run whole.

        Args:
            nbytes: what one step would take for the whole batch.
        """
        program, threads = _beginning(work.program), self._workspace.workers.count
        fitting = min(self._part_bytes * work.size // nbytes, work.size // 2)
        size = max(fitting // threads, 1) * threads
        parts = [self.run(_part(work, program, slice(0, threads)))]
        # Joining only pays if the results are the smaller share of memory.
        result_bytes = sum(batch.nbytes for batch in parts[0]) * work.size // threads
        if nbytes <= 3 * result_bytes:
            work.program.whole_bytes = 2 * nbytes
            if not program.ordered:  # The user's function must not get a sample twice.
                return None
        for first in range(threads, work.size, size):
            parts.append(self.run(_part(work, program, slice(first, min(first + size, work.size)))))
            if _kinds(parts[-1]) != _kinds(parts[0]):  # The whole batch shows which sample is odd.
                return None
        self._workspace.paths.add("program.in_parts", work.size)
        joined = [*map(_joined, zip(*parts, strict=True))]
        synchronize(self._workspace.device)  # Another stream may get the parts' memory next.
        return dict(zip(program.outputs, joined, strict=True))
