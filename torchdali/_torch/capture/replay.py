"""Turns lanes into work for the engine: one decode of each source, and one plan for each view."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._engine.program import Program
from torchdali._engine.work import Work
from torchdali._graph import scope
from torchdali._graph.call import Call
from torchdali._graph.source import Chunk, Source
from torchdali._image.view import ImageOperator, ImageView
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.batch import Batch
from torchdali._storage.files import gather
from torchdali._torch.capture.alignment import Alignment
from torchdali._torch.capture.lanes import Lane, Run, StepTable
from torchdali._torch.capture.steps.column import Column
from torchdali._torch.capture.steps.common import BARRIERS
from torchdali._torch.transforms.colour import SpreadFirstChannel
from torchdali._torch.transforms.operator import carry_out
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import Trace

# An alignment is kept for all the signatures so far, unless a program keeps making new ones.
_MOST_SIGNATURES = 512
# A cache's way to files, given what reads some rows of them, and their keys.
Cached = Callable[[Callable[[Any], Batch], np.ndarray], Batch]


class _Steps(Batch):
    """Takes a table from the source to its operator."""

    def __init__(self, table: StepTable) -> None:
        super().__init__(torch.from_numpy(table.kinds), np.zeros((len(table.kinds), 0), np.int64))
        self.table = table


class _Lanes(Source):
    views: int

    samplewise = True

    def title(self) -> str:
        return "gathering"

    def output_count(self) -> int:
        return 1 + self.views


class Replay(ImageOperator):
    """Does each image's recorded steps.

    Args:
        with_kernels: if false, Pillow and torchvision do them, one image at a time.
    """

    output_layout: str
    with_kernels: bool

    inputs: ClassVar[tuple[str, ...]] = ("images", "steps")
    moves_inputs = False

    def title(self) -> str:
        return "the recorded steps"

    def _alignment(self, table: StepTable) -> Alignment:
        kept = vars(self).setdefault("_alignments", {})
        barriers = tuple(step for step in table.signatures[0] if step[0][0] in BARRIERS)
        known = kept[barriers].offsets if barriers in kept else {}
        if all(signature in known for signature in table.signatures):
            return kept[barriers]
        earlier = known if len(known) < _MOST_SIGNATURES else ()
        kept[barriers] = alignment = Alignment([*earlier, *table.signatures])
        return alignment

    def run(self, call: Call, images: Batch | ImageView, steps: _Steps) -> ImageView:
        view = self.view(call, images.to(call.device) if isinstance(images, Batch) else images)
        spec = ImageSpec(torch.Tensor, int(view.channels[0]), torch.uint8)
        trace = Trace(view.size, spec, np.zeros, memo=vars(self).setdefault("_memo", {}))
        if spec.channels == 1:
            trace.add(SpreadFirstChannel(3), spec=spec._replace(channels=3))
        table, alignment = steps.table, self._alignment(steps.table)
        offsets = np.stack([alignment.offsets[each] for each in table.signatures])[table.kinds]
        for ((replay, *arguments), width, has_data), own in zip(
            alignment.columns, offsets.T, strict=True
        ):
            if not (active := own >= 0).any():
                continue
            rows = np.where(active, np.arange(len(own)), active.argmax())
            starts = table.starts[rows]
            numbers = table.numbers[(starts[:, 0] + own[rows])[:, None] + np.arange(width)]
            column = Column(numbers[:, :-2] if has_data else numbers)
            if has_data:
                column.buffer, column.spans = table.data, numbers[:, -2:].astype(np.int64)
                column.spans[:, 0] += starts[:, 1]
            if active.all():
                replay(trace, column, *arguments)
            else:
                with trace.only(active):
                    replay(trace, column, *arguments)
        view = carry_out(trace, view, call.workspace, self.with_kernels)
        view.transpose(self.output_layout)
        return view


def _load(
    parts: Sequence[tuple[Lane, Any]], cached: Cached | None, rows: np.ndarray, call: Call
) -> list[Batch]:
    places = np.concatenate([lane.places for lane, _ in parts])[rows]
    bases = [np.full(len(lane.places), buffer.array.ctypes.data) for lane, buffer in parts]
    addresses = np.concatenate(bases)[rows] + places[:, 0]

    def files(some: Any) -> Batch:
        data, offsets = gather(addresses[some], places[some, 1], call.workspace)
        return Batch(data, places[some, 1:2], "", None, offsets)

    if channels := parts[0][0].sort[0]:
        data, offsets = gather(addresses, places[:, 1], call.workspace)
        sources = Batch(data, np.insert(places[:, 2:4], 2, channels, axis=1), "HWC", None, offsets)
    else:
        sources = cached(files, places[:, 4]) if cached else files(slice(None))
    views = zip(*(lane.views for lane, _ in parts), strict=True)
    return [sources, *(_Steps(StepTable.join(tables).take(rows)) for tables in views)]


def _chunk(parts: Sequence[tuple[Lane, Any]], cached: Cached | None, rows: np.ndarray) -> Chunk:
    load = partial(_load, parts, cached, rows)
    return Chunk(len(rows), load, lambda some: _chunk(parts, cached, rows[some]))


class Replayer:
    """Keeps a program for each shape of lane.

    Args:
        layout: of the results in memory.
    """

    def __init__(
        self, layout: str, with_kernels: bool = True, cached: Cached | None = None
    ) -> None:
        self._layout, self._with_kernels, self._cached = layout, with_kernels, cached
        self._programs: dict[tuple[bool, int], tuple[Program, Any]] = {}

    def _program(self, decodes: bool, views: int) -> tuple[Program, Any]:
        settings = {"output_layout": self._layout, "with_kernels": self._with_kernels}
        with scope.suspended():  # The user may be defining a pipeline.
            sources, *tables = _Lanes(views=views).record()
            pixels = ImageAsPillow.create(device="mixed").record(sources) if decodes else sources
            outputs = [Replay.create(device="gpu", **settings).record(pixels, t) for t in tables]
        program = Program(outputs, (), 0, fuse=True)
        for step in program.steps:
            step.node.origin = None  # No line of the user's has made it.
        return program, sources._source

    def work(self, parts: Sequence[tuple[Lane, Any]]) -> Work:
        """For equal lanes of several batches. Each comes with what holds its buffer's ``array``."""
        lane = parts[0][0]
        if (shape := (not lane.sort[0], len(lane.views))) not in self._programs:
            self._programs[shape] = self._program(*shape)
        (program, source), size = self._programs[shape], len(lane.places)
        chunk = _chunk(parts, self._cached, np.arange(size * len(parts)))
        return Work(program, {source: chunk}, chunk.size, 0, size)

    def stacks(self, results: list[list[Batch]], stacks: list[list[Run]]) -> list[torch.Tensor]:
        """Each stack as NCHW, given the results of each lane's views."""
        places = [[(b.offsets.tolist(), b.shapes.tolist()) for b in views] for views in results]

        def cut(run: Run) -> torch.Tensor:
            data, (offsets, shapes) = results[run.lane][run.view].data, places[run.lane][run.view]
            first, second, third = shapes[run.first]
            strides = first * second * third, second * third, third, 1
            start = data.storage_offset() + offsets[run.first]
            images = data.as_strided((run.length, first, second, third), strides, start)
            return images.permute(0, 3, 1, 2) if self._layout == "HWC" else images

        return [cut(*runs) if len(runs) == 1 else torch.cat([*map(cut, runs)]) for runs in stacks]
