"""Makes batches out of the blocks of a stream."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchdali._data.fingerprint import fingerprint, head_of
from torchdali._data.reader import ReaderFeed
from torchdali._data.sharding import ReaderMeta, spare_place
from torchdali._data.stream.blocks import Block
from torchdali._data.stream.legs import START
from torchdali._data.stream.picking import Picked, Run, Window, gathered
from torchdali._data.stream.rounds import Round, Rounds
from torchdali._data.stream.shards import miscounted
from torchdali._graph.call import Call
from torchdali._graph.source import NO_HANDOVER, Chunk, Progress
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.redaction import redact, scrub
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.stores.scope import serving

# The first stand-ins for a bad sample are of its own round, which is in memory.
_STAND_INS_IN_ROUND, _STAND_INS = 3, 100


@dataclass(eq=False)
class _Claim:
    """Keeps the rounds of some consecutive samples in memory, for as long as they may be read."""

    first: int
    end: int
    rounds: list[Round] = field(default_factory=list)


class StreamFeed(ReaderFeed):
    """``identity``: a checksum of the sizes of all blocks, if the order depends on them."""

    def __init__(self, rounds: Rounds, workspace: Workspace, identity: int | None) -> None:
        super().__init__(workspace)
        self._rounds, self._identity = rounds, identity
        self.order, self._paths = rounds.order, rounds.order.shards.paths
        self.size = self.order.census.size
        self._waiting: deque[weakref.ref[_Claim]] = deque()
        self._lock = threading.Lock()

    @property
    def dealt_size(self) -> int | None:
        return None if self.order.by_files else self.order.census.size

    def meta(self) -> ReaderMeta:
        try:
            with serving(self._workspace):
                return self.order.meta()
        except Exception as error:  # Counting reads files, and no operator reports this error.
            scrub(error)
            raise

    @property
    def counts_as_it_goes(self) -> bool:
        order = self.order
        is_alone = order.num_shards == 1 and order.handover == NO_HANDOVER
        return is_alone and order.census.size is None and not order.shards.counts_quickly

    def has_at_least(self, samples: int) -> bool:
        census = self.order.census
        if census.seen < samples:
            try:
                with serving(self._workspace), self._lock:
                    self._rounds.find(samples - 1)
            except (OSError, ValueError):  # The batch of that sample will report it.
                return True
        return census.seen >= samples

    def _take_fingerprint(self) -> dict[str, Any]:
        """Of the files, because the samples may never have been counted."""
        names = StringTable.of(self._paths)
        return fingerprint(names, (), lambda file: head_of(self._paths[file])) | {"samples": 0}

    def state(self, samples: int) -> dict[str, Any]:
        order, mark = self.order, self._rounds.mark_before(max(samples - 1, 0))
        place = {"shard_id": order.shard_id, "mark": [*mark], "counts": order.census.to_keep()}
        return {"stream": {"buffer": order.buffer, "blocks": self._identity, **place}}

    def next(self, at: Progress, size: int) -> Chunk:
        self._waiting.append(weakref.ref(claim := _Claim(at.samples, at.samples + size)))
        return self._chunk(claim, np.arange(claim.first, claim.end), np.zeros(size, np.int64), True)

    def _chunk(
        self, claim: _Claim, numbers: np.ndarray, attempts: np.ndarray, is_plain: bool = False
    ) -> Chunk:
        """``is_plain``: it has all of the claim, and no stand-ins."""

        def with_stand_ins(failures: Mapping[int, int]) -> Chunk:
            counts = attempts.copy()
            counts[[*failures]] = [*failures.values()]
            return self._chunk(claim, numbers, counts)

        def load(call: Call) -> list[Batch]:
            with python_lock.released(), serving(self._workspace):
                with self._lock:
                    self._settle(claim)
                    spans = [(claim.first, claim.end)]
                    if not is_plain:
                        spans = _spans(self._replaced(claim, numbers, attempts))
                    parts = [part for span in spans for part in self._parts(claim, *span)]
                windows = [self._window(found) for found, _ in parts]
            pairs = zip(windows, parts, strict=True)
            outputs = self._outputs([Run(w, found.samples[at]) for w, (found, at) in pairs], call)
            return outputs if call.device.type == "cpu" else [b.to(call.device) for b in outputs]

        return Chunk(
            len(numbers),
            load,
            take=lambda rows: self._chunk(claim, numbers[rows], attempts[rows]),
            with_stand_ins=with_stand_ins,
            spares=_STAND_INS,
        )

    def _settle(self, claim: _Claim) -> None:
        """Threads may come in any order, but blocks are only read once if claims go in theirs."""
        while not claim.rounds and self._waiting:
            if (earlier := self._waiting.popleft()()) is not None and earlier is not claim:
                with suppress(OSError, ValueError):  # Its own batch will report that.
                    self._find_rounds(earlier)
            elif earlier is claim:
                break
        self._find_rounds(claim)

    def _find_rounds(self, claim: _Claim) -> None:
        if not claim.rounds:
            rounds = [self._rounds.find(claim.first)]
            while rounds[-1].end < claim.end:
                rounds.append(self._rounds.find(rounds[-1].end))
            # A large group of batches may pass several rounds, and so will the next one.
            ahead = len(rounds) if len(rounds) > 2 else 1
            self._rounds.read_ahead(rounds[-1].mark, rounds[-1].leg, ahead)
            claim.rounds = rounds

    def _round_with(self, claim: _Claim, number: int) -> Round:
        if (found := self._rounds.find(number)) not in claim.rounds:
            claim.rounds.append(found)
        return found

    def _replaced(self, claim: _Claim, numbers: np.ndarray, attempts: np.ndarray) -> np.ndarray:
        """Later stand-ins lie further and further on, to get out of a damaged block."""
        numbers = numbers.copy()
        for row in np.flatnonzero(attempts).tolist():
            own, attempt = self._round_with(claim, int(numbers[row])), int(attempts[row])
            place = min(numbers[row] - own.mark.first, own.size - 1)
            if attempt <= _STAND_INS_IN_ROUND < own.size:
                numbers[row] = own.mark.first + spare_place(place, attempt, own.size)
            else:
                numbers[row] = own.end + place + attempt**2
        return numbers

    def _parts(self, claim: _Claim, start: int, end: int) -> Iterator[tuple[Round, slice]]:
        """Where in their rounds the samples with those numbers are."""
        while start < end:
            own = self._round_with(claim, start)
            first, stop = own.mark.first, min(end, own.end)
            if start < (real := min(stop, first + own.size)):
                yield own, slice(start - first, real - first)
            if (padding := stop - max(start, real)) > 0:  # It repeats the last sample before it.
                last = first + own.size - 1
                yield from [*self._parts(claim, last, last + 1)] * padding
            start = stop

    def _window(self, own: Round) -> Window:
        if own.window is None:
            blocks, places, paths = [load.result() for load in own.loads], own.places, self._paths
            ends = (own.leg.pieces[own.leg.window(own.mark.round), START] + own.counts).tolist()
            for block, (file, _), end in zip(blocks, places, ends, strict=True):
                if isinstance(block, Block):
                    self.order.census.confirm(file, len(block))
                    if len(block) < end:  # The helper would read beyond it.
                        raise miscounted(paths[file], len(block), end)

            def name_of(piece: int, row: int) -> str:
                return redact(f"{paths[places[piece][0]]} at row {row} of block {places[piece][1]}")

            own.window = Window(blocks, name_of)
        return own.window

    def _outputs(self, runs: list[Run], call: Call) -> list[Batch]:
        names = (picked := Picked(runs)).names
        call.sources = names[0]
        picked.require_good()
        shards = self.order.shards
        outputs = shards.parse(
            gathered(picked.table, picked.kinds, self._workspace, shards.in_files)
        )
        for output, own in zip(outputs, names[1:] or names * len(outputs), strict=True):
            output.sources = own
        return outputs


def _spans(numbers: np.ndarray) -> list[tuple[int, int]]:
    """The start and the end of each run of consecutive numbers."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]
