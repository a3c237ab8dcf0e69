"""Sorts a batch's records into lanes: arrays that the engine can replay for many images at once."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torchdali._torch.capture.buffers import Arena, address_of, padded
from torchdali._torch.capture.record import Record, Source, Step
from torchdali._torch.capture.steps.common import BARRIERS, keep_one_channel

# For each step of an image: its key, how many numbers it has, and whether it has data.
Signature = tuple[tuple[Any, int, bool], ...]
# Each view costs a plan. Further views of the same image decode it again.
_MOST_VIEWS = 12
_KEY = operator.itemgetter(0)


class Run(NamedTuple):
    """Neighbouring images of one view of one lane."""

    lane: int
    view: int
    first: int
    length: int


@dataclass
class StepTable:
    """The steps of some images. Their barriers are the same, and their other steps may differ.

    Attributes:
        kinds: for each image, which of the ``signatures`` it has.
        starts: for each image, where its numbers start, and where its data does.
        numbers: those of a step with data end in its offset in the image's data, and its length.
    """

    signatures: list[Signature]
    kinds: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    data: Any

    @classmethod
    def join(cls, tables: Sequence[StepTable]) -> StepTable:
        if len(tables) == 1:
            return tables[0]
        known: dict[Signature, int] = {}
        kinds = [
            np.array([known.setdefault(each, len(known)) for each in table.signatures])[table.kinds]
            for table in tables
        ]
        lengths = np.array([(len(table.numbers), len(table.data)) for table in tables])
        shifts = lengths.cumsum(axis=0) - lengths
        return cls(
            [*known],
            np.concatenate(kinds),
            np.concatenate([each.starts + at for each, at in zip(tables, shifts, strict=True)]),
            np.concatenate([table.numbers for table in tables]),
            np.concatenate([table.data for table in tables]),
        )

    def take(self, rows: np.ndarray) -> StepTable:
        return StepTable(
            self.signatures, self.kinds[rows], self.starts[rows], self.numbers, self.data
        )


@dataclass
class Lane:
    """Sources of one sort, each with one image in every view.

    Attributes:
        sort: the channels of the sources' pixels, or 0 for files; and each view's barriers.
        places: for each source, its offset and length in the batch's buffer, its height and width,
            and its key.
        views: until the lane has arrived, their ``data`` is a slice of the buffer.
    """

    sort: tuple[int, tuple[Any, ...]]
    places: np.ndarray
    views: list[StepTable]

    def arrive(self, buffer: np.ndarray) -> None:
        for table in self.views:
            table.data = buffer[table.data]


class Contents:
    """The pieces of a batch's buffer. Those in the arena come first, and are already there."""

    def __init__(self, arena: Arena | None = None) -> None:
        self._arena, self.size = arena, arena.size if arena else 0
        self._pieces: list[tuple[int, Any]] = []

    def add(self, piece: Any) -> int:
        if self._arena is None or (at := self._arena.offset_of(piece)) is None:
            self._pieces.append((at := self.size, piece))
            self.size += padded(len(piece))
        return at

    def write(self, buffer: np.ndarray) -> None:
        memory, arena = buffer.data, self._arena
        if arena and arena.size and address_of(arena.memory) != address_of(memory):
            memory[: arena.size] = arena.memory[: arena.size]  # The batch has outgrown its slot.
        for at, piece in self._pieces:
            memory[at : at + len(piece)] = piece


def _bytes_of(data: Any) -> Any:
    if type(data) is bytes or type(data) is memoryview:
        return data
    return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data


@dataclass(eq=False)
class _Shape:
    """What images with the same kinds of steps share. It is quick to compare and to pickle."""

    signature: Signature
    barriers: int


class _Shapes:
    def __init__(self) -> None:
        self.barriers: dict[tuple[Any, ...], int] = {}
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._kinds: dict[Any, tuple[Any, int, bool]] = {}

    def of(self, steps: tuple[Step, ...]) -> _Shape:
        if (shape := self._shapes.get(keys := tuple(map(_KEY, steps)))) is None:
            kinds = ((s[0], len(s[1]) + 2 * len(s[2:]), len(s) > 2) for s in steps)
            signature = tuple(self._kinds.setdefault(kind[0], kind) for kind in kinds)
            own = tuple(key for key in keys if key[0] in BARRIERS)
            number = self.barriers.setdefault(own, len(self.barriers))
            self._shapes[keys] = shape = _Shape(signature, number)
        return shape


def _table(images: Sequence[Any], contents: Contents) -> StepTable:
    known: dict[_Shape, int] = {}
    starts: list[int] = []
    numbers: list[float] = []
    kinds, first = [], contents.size
    for steps, shape, _ in images:
        kinds.append(known.setdefault(shape, len(known)))
        starts += len(numbers), (own := contents.size) - first
        for step in steps:
            numbers += step[1]
            if len(step) > 2:
                piece = _bytes_of(step[2])
                numbers += contents.add(piece) - own, len(piece)
    arrays = np.array(kinds), np.array(starts).reshape(-1, 2), np.array(numbers, np.float64)
    return StepTable([shape.signature for shape in known], *arrays, slice(first, contents.size))


def _runs(places: list[list[int]]) -> list[Run]:
    runs: list[list[int]] = []
    for lane, view, row in places:
        if runs and (last := runs[-1])[:2] == [lane, view] and last[2] + last[3] == row:
            last[3] += 1
        else:
            runs.append([lane, view, row, 1])
    return [Run(*run) for run in runs]


def sort_into_lanes(
    stacks: Sequence[tuple[Sequence[Record], int]], contents: Contents
) -> tuple[list[Lane], list[list[Run]]]:
    """The lanes, and where to find each stack's images in their results.

    Args:
        stacks: some records, and how many channels their images have.
        contents: gets the sources and the steps' data.
    """
    rows: list[tuple[Source, list[Any]]] = []
    newest: dict[Source, list[Any]] = {}
    shapes = _Shapes()
    found: list[list[list[int]]] = []
    for records, channels in stacks:
        found.append(places := [])
        ending = (keep_one_channel(),) * (channels == 1)
        for record in records:
            assert record.steps is not None
            views, steps = newest.get(record.source), record.steps + ending
            if views is None or len(views) == _MOST_VIEWS:
                views = newest[record.source] = []
                rows.append((record.source, views))
            places.append(place := [0, len(views), 0])
            views.append((steps, shapes.of(steps), place))

    sorts: dict[Any, tuple[int, list[Any], list[Any]]] = {}
    stored: dict[Source, tuple[int, int]] = {}
    for source, views in rows:
        is_file = not callable(source.data)
        if (span := stored.get(source)) is None:
            data = source.data
            piece = _bytes_of(data() if callable(data) else data)
            span = stored[source] = contents.add(piece), len(piece)
        channels = 0 if is_file else span[1] // (source.size[0] * source.size[1])
        sort = channels, tuple([view[1].barriers for view in views])
        number, spans, members = sorts.setdefault(sort, (len(sorts), [], []))
        for view in views:
            view[2][::2] = number, len(members)
        spans += *span, *source.size, source.key
        members.append(views)

    lanes, barriers = [], [*shapes.barriers]
    for (channels, numbers), (_, spans, members) in sorts.items():
        tables = [_table(view, contents) for view in zip(*members, strict=True)]
        sort = channels, tuple(barriers[number] for number in numbers)
        lanes.append(Lane(sort, np.array(spans).reshape(-1, 5), tables))
    return lanes, [*map(_runs, found)]
