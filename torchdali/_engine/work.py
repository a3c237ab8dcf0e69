"""Samples that are on their way to becoming batches, and what comes of them."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from torchdali._engine.program import Program
from torchdali._engine.skipping import NoStandIn, SkipPolicy, good_rows
from torchdali._graph.call import Call
from torchdali._graph.node import Node
from torchdali._graph.source import Chunk
from torchdali._ops.control import functions
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Waves, computed
from torchdali._runtime.errors import INTERRUPTIONS, BadSample, OperatorError, bad_sample_of
from torchdali._storage.files import NothingRead

_Result = TypeVar("_Result")
# A fault that lies in the pipeline and not in its data must not try a whole data set.
_MOST_STAND_INS = 1000


@dataclass
class Outcome:
    """One batch's outputs, or why there are none, and the samples that were replaced in it."""

    outputs: list[Batch] | Exception
    skips: list[BadSample] = field(default_factory=list)

    def deliver(self, policy: SkipPolicy | None = None) -> list[Batch]:
        try:
            if policy is not None:
                policy.enter(self.skips)
            if isinstance(self.outputs, Exception):
                raise self.outputs
            return self.outputs
        finally:
            del self  # An error's traceback holds this frame, which must not hold the error.


def finished(outcome: Outcome) -> Future[list[Outcome]]:
    future: Future[list[Outcome]] = Future()
    future.set_result([outcome])
    return future


def without_buffers(error: Exception) -> Exception:
    """Drop our tracebacks from an error that a run outlives, for they hold a batch's memory."""
    is_routine = isinstance(error, INTERRUPTIONS)
    link: BaseException | None = error if is_routine or bad_sample_of(error) else None
    while link is not None and not _is_from_users_code(link):
        link.__traceback__ = None
        link = link.__cause__ or link.__context__
    return error


def _outside(lent: list[torch.Tensor], output: Waves, wave: int) -> Batch:
    start = (batch := output(wave)).data.data_ptr()
    is_inside = any(0 <= start - data.data_ptr() < data.nbytes for data in lent)
    return batch.with_data(batch.data.clone()) if is_inside else batch


def _is_from_users_code(error: BaseException) -> bool:
    caught_in = error.__traceback__ and error.__traceback__.tb_frame.f_globals.get("__name__")
    return caught_in == functions.__name__


@dataclass
class Work:
    """Samples that the sources have chosen. Their results depend on nothing else.

    Attributes:
        position: how many samples came before them.
        batch_length: the batch size, if they may be those of several batches.
        policy: set if bad samples are replaced.
        name: for the sample at a position, if it has no file to be named after.
        skips: every failure so far. A place that has failed k times holds its k-th stand-in.
        passed: for each ordered node, whether these samples are through it.
        predecessors: the same for the work before this.
        loaded: while it can be planned again without reading again, what each source has given,
            and how many ``skips`` there were by then.
        unread: the places whose stand-ins came too late to be read. In the plan they hold a
            neighbour, so their waves must run on their own.
        seeds: for a node that draws anew for each batch, whatever its position, the seed of each.
        first: if the samples are a part of a batch, the number of the first in it.
        given: while it may still be divided into parts, what each source has given.
    """

    program: Program
    chunks: dict[Node, Chunk]
    size: int
    position: int
    batch_length: int = 0
    policy: SkipPolicy | None = None
    name: Callable[[int], str] = "sample {}".format
    skips: list[BadSample] = field(default_factory=list)
    passed: dict[Node, threading.Event] = field(default_factory=dict)
    predecessors: dict[Node, threading.Event] = field(default_factory=dict)
    loaded: dict[Node, tuple[list[Batch], int]] | None = None
    replans: int = 0
    unread: frozenset[int] = frozenset()
    seeds: dict[Node, list[int]] = field(default_factory=dict)
    first: int = 0
    given: dict[Node, list[Batch]] = field(default_factory=dict)

    def part(self, index: int, count: int) -> Work:
        size = self.size // count
        run, first = slice(index * size, (index + 1) * size), self.position + index * size
        shares = {node: p.take(run) for node, p in self.chunks.items() if p.take}
        return replace(
            self,
            chunks=shares,
            size=size,
            position=first,
            skips=self._skips_among(first, size),
            passed={},
            predecessors={},
            loaded=None,
            unread=frozenset(),
            seeds={
                node: seeds[index * len(seeds) // count : (index + 1) * len(seeds) // count]
                for node, seeds in self.seeds.items()
            },
        )

    @property
    def has_several_batches(self) -> bool:
        return 0 < self.batch_length < self.size

    def is_planned(self, wave: int, waves: int) -> bool:
        return all(place * waves // self.size != wave for place in self.unread)

    @contextmanager
    def keeping_loads(self) -> Iterator[None]:
        self.loaded = None if self.policy is None else {}
        try:
            yield
        finally:
            self.loaded = None

    def _skips_among(self, first: int, size: int) -> list[BadSample]:
        own = (skip for skip in self.skips if first <= skip.position < first + size)
        return sorted(own, key=lambda skip: skip.position)

    def owning(self, plan: list[Waves]) -> list[Waves]:
        """The same plan, but an output that is still in lent memory is copied."""
        lent = [b.data for p in self.chunks.values() if p.is_lent for b in p.batches or ()]
        return [partial(_outside, lent, output) for output in plan] if lent else plan

    def outcomes(self, outputs: list[Batch], batches: int) -> list[Outcome]:
        size, parts = self.size // batches, (output.split(batches) for output in outputs)
        return [
            Outcome([*part], self._skips_among(self.position + index * size, size))
            for index, part in enumerate(zip(*parts, strict=True))
        ]

    def failure(self, error: Exception) -> Outcome:
        return Outcome(without_buffers(error), self._skips_among(self.position, self.size))

    def load(self, node: Node, call: Call) -> list[Any]:
        """A source's outputs. All sources replace the same places, to keep a sample together."""
        if self.loaded is None:
            return self._read(node, call)
        if node in self.loaded:
            return self._without_bad(*self.loaded[node])
        # Most failures make a second try costly.
        loaded, self.loaded = self.loaded, None
        try:
            outputs = self._read(node, call)
        except NothingRead:
            self.loaded = loaded
            raise
        if all(isinstance(output, Batch) for output in outputs):
            self.loaded = loaded
        # Files in a cache on the GPU are quickly found again, and slow to take rows of.
        if all(type(output) is Batch for output in outputs):
            loaded[node] = [*outputs], len(self.skips)
        return outputs

    def _without_bad(self, outputs: list[Batch], known: int) -> list[Batch]:
        if self._has_spares:
            self.unread |= frozenset(late := self._failed_places[known:])
            rows = good_rows(self.size, self._batch_size, late)
        else:
            rows = self._good_rows()
        return [output.take(rows) for output in outputs]

    def _read(self, node: Node, call: Call) -> list[Any]:
        chunk = self.chunks[node]
        if not self.skips:
            return chunk.load(call)
        if chunk.take or (chunk.with_stand_ins and self._has_spares):
            return self.with_stand_ins(chunk).load(call)
        return [computed(batch).take(self._good_rows()) for batch in chunk.load(call)]

    def with_stand_ins(self, chunk: Chunk) -> Chunk:
        """With a good sample in the place of each bad one, if it can give that by itself."""
        if self.skips and chunk.with_stand_ins and self._has_spares:
            return chunk.with_stand_ins(Counter(self._failed_places))
        return chunk.take(self._good_rows()) if self.skips and chunk.take else chunk

    @property
    def _has_spares(self) -> bool:
        """Whether the sources can give other samples. If not, each batch has to help itself."""
        return all(chunk.with_stand_ins for chunk in self.chunks.values())

    @property
    def _failed_places(self) -> list[int]:
        return [skip.position - self.position for skip in self.skips]

    @property
    def _batch_size(self) -> int:
        return min(self.batch_length or self.size, self.size)

    def _good_rows(self) -> np.ndarray:
        return good_rows(self.size, self._batch_size, self._failed_places)

    def rows(self) -> np.ndarray:
        """Which of its own samples is in each place. A stand-in from elsewhere does not show."""
        return np.arange(self.size) if self._has_spares else self._good_rows()

    @property
    def keys(self) -> np.ndarray | None:
        """Which sample of the data set each one is, if each can run alone."""
        chunks = [*self.chunks.values()]
        can_part = chunks and all(p.take for p in chunks) and self.program.is_samplewise
        return chunks[0].keys if can_part else None

    def suspect_rows(self) -> list[int]:
        """Those whose samples have failed before, if each can run alone."""
        if self.policy is None or not self.policy.suspects or (keys := self.keys) is None:
            return []
        found = self.policy.suspects.intersection(keys.tolist())
        return np.flatnonzero(np.isin(keys, [*found])).tolist() if found else []

    def acquit(self, row: int) -> None:
        assert self.policy is not None and self.keys is not None
        self.policy.suspects.discard(int(self.keys[row]))

    def replace_sample(self, error: Exception) -> bool:
        """Replace the sample that ``error`` is about, if there is one and that is wanted."""
        bad = bad_sample_of(error)
        if self.policy is None or bad is None or not self.chunks:
            return False
        self.skip(bad)
        without_buffers(error)
        return True

    def skip(self, bad: BadSample) -> None:
        assert self.policy is not None
        place, keys = bad.position - self.position, next(iter(self.chunks.values())).keys
        row = place if self._has_spares else int(self._good_rows()[place])
        is_spare = self._has_spares and place in self._failed_places
        key = None if keys is None or is_spare else int(keys[row])
        source = bad.source or self.name(self.position + row)
        self.skips.append(bad._replace(source=source, key=key))
        self.given = {}
        if key is not None and self.keys is not None:
            self.policy.suspects.add(key)

    def run_skipping(self, run: Callable[[Work], _Result]) -> _Result:
        """``run`` one batch again and again, until it has no bad sample."""
        while True:
            try:
                return run(self)
            except OperatorError as error:
                if not self.replace_sample(error):
                    raise
                self._require_stand_in(error)

    def _require_stand_in(self, error: OperatorError) -> None:
        assert self.policy is not None
        self.policy.require_few(len({skip.source for skip in self.skips}), self.skips[-1])
        spares = min(p.spares for p in self.chunks.values()) if self._has_spares else self.size - 1
        attempts = sum(skip.position == self.skips[-1].position for skip in self.skips)
        if attempts > min(spares, _MOST_STAND_INS):
            raise NoStandIn(
                f"no good sample was found to replace a bad one, among {attempts - 1} others: "
                f"{error}"
            ) from error
