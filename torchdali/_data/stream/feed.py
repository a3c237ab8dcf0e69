"""Makes batches out of the blocks of a stream."""

import threading
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from torchdali._data.fingerprint import fingerprint, head_of
from torchdali._data.reader import ReaderFeed
from torchdali._data.sharding import ReaderMeta, spare_place
from torchdali._data.stream.blocks import Block, gathered
from torchdali._data.stream.loading import Load
from torchdali._data.stream.rounds import Round, Rounds
from torchdali._graph.call import Call
from torchdali._graph.source import NO_HANDOVER, Chunk, Progress
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.redaction import scrub
from torchdali._runtime.strings import LazyNames, StringTable, redacted
from torchdali._runtime.workspace import Workspace
from torchdali._storage.files import NothingRead
from torchdali._storage.stores.scope import serving

# The first stand-ins for a bad sample are of its own round, which is in memory.
_STAND_INS_IN_ROUND, _STAND_INS = 3, 100


@dataclass(eq=False)
class _Claim:
    """Keeps the rounds of some consecutive samples in memory, for as long as they may be read."""

    first: int
    end: int
    rounds: list[Round] = field(default_factory=list)


class _Share(NamedTuple):
    """The samples of a batch that are of one block: their places in the batch, and their rows."""

    load: Load
    block: tuple[int, int]
    places: np.ndarray
    rows: np.ndarray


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
        return self._chunk(claim, at.samples + np.arange(size), np.zeros(size, np.int64))

    def _chunk(self, claim: _Claim, numbers: np.ndarray, attempts: np.ndarray) -> Chunk:
        def with_stand_ins(failures: Mapping[int, int]) -> Chunk:
            counts = attempts.copy()
            counts[[*failures]] = [*failures.values()]
            return self._chunk(claim, numbers, counts)

        def load(call: Call) -> list[Batch]:
            with python_lock.released(), serving(self._workspace):
                with self._lock:
                    self._settle(claim)
                    shares = self._locate(claim, self._replaced(claim, numbers, attempts))
                blocks = [share.load.result() for share in shares]
            outputs = self._outputs(shares, blocks, call)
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
            self._rounds.read_ahead(rounds[-1].mark, rounds[-1].leg)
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

    def _locate(self, claim: _Claim, numbers: np.ndarray) -> list[_Share]:
        slots, rows = np.empty((2, len(numbers)), np.int64)
        slot_of: dict[tuple[Load, tuple[int, int]], int] = {}
        left = np.arange(len(numbers))
        while len(left):
            own = self._round_with(claim, int(numbers[left].min()))
            is_own = numbers[left] < own.end
            if not own.size:  # It is all padding, which repeats the last sample before it.
                numbers[left[is_own]] = own.mark.first - 1
                continue
            places, left = left[is_own], left[~is_own]
            within = np.minimum(numbers[places] - own.mark.first, own.size - 1)
            pairs = zip(own.loads, own.places, strict=True)
            own_slots = np.array([slot_of.setdefault(pair, len(slot_of)) for pair in pairs])
            slots[places], rows[places] = own_slots[own.samples[0][within]], own.samples[1][within]
        by_slot, pairs_in_order = slots.argsort(kind="stable"), [*slot_of]
        used, firsts = np.unique(slots[by_slot], return_index=True)
        runs = zip(used.tolist(), np.split(by_slot, firsts[1:]), strict=True)
        return [_Share._make((*pairs_in_order[slot], at, rows[at])) for slot, at in runs]

    def _outputs(self, shares: list[_Share], found: list[Block | str], call: Call) -> list[Batch]:
        blocks = [self._sound(block, share) for block, share in zip(found, shares, strict=True)]
        places = np.concatenate([share.places for share in shares]).argsort()
        rows = np.concatenate([share.rows for share in shares])[places]
        owners = np.arange(len(shares)).repeat([len(share.places) for share in shares])[places]
        tables = (block.table[share.rows] for block, share in zip(blocks, shares, strict=True))
        table = np.concatenate([*tables])[places]
        names = [
            _names([block.names[output] for block in blocks], owners, rows)
            for output in range(len(blocks[0].names))
        ]
        call.sources = names[0]
        if table[:, 0].any():
            place = int(table[:, 0].argmax())
            raise NothingRead(
                place, blocks[owners[place]].faults[int(rows[place])], names[0][place]
            )
        outputs = self.order.shards.parse(gathered(table, blocks[0].kinds, self._workspace))
        for output, own in zip(outputs, names[1:] or names * len(outputs), strict=True):
            output.sources = own
        return outputs

    def _sound(self, block: Block | str, share: _Share) -> Block:
        _, (file, number), places, rows = share
        if isinstance(block, str):
            name = f"{self._paths[file]} at row {rows[0]} of block {number}"
            raise NothingRead(int(places[0]), block, name)
        self.order.census.confirm(file, len(block))
        return block


def _names(tables: list[StringTable], owners: np.ndarray, rows: np.ndarray) -> StringTable:
    """They outlive the batch, so they must not hold on to its blocks."""
    return redacted(LazyNames(lambda at: tables[owners[at]][rows[at]], np.arange(len(rows))))
