"""Turns the checkpoints of one job into one for a rank of a job with another number of shards.

All ranks take their steps together, so one checkpoint tells how far each has come. It does not
tell their seeds, which a reader with ``random_shuffle`` needs to know which samples that was.
"""

import re
from dataclasses import dataclass, replace

from torchdali._data.reader import Reader
from torchdali._data.sharding import Layout, cut
from torchdali._engine.epochs import LastBatchPolicy, ReaderEpochs, reader_epochs
from torchdali._engine.program import Program, Step
from torchdali._engine.saving import checkpoints
from torchdali._engine.saving.states import State, has_form, rank, ranks
from torchdali._graph.source import NO_HANDOVER, Handover, Progress, Span
from torchdali._ops.sources.external import ExternalSource
from torchdali._runtime.errors import ArgumentError

_NUM_SHARDS = re.compile(r"\bnum_shards=([1-9]\d*), |(?:, )?\bnum_shards=([1-9]\d*)")
_POLICY = re.compile("|".join(policy.name for policy in LastBatchPolicy))
_UNKNOWN_SEED = -1
_MID_EPOCH = "the checkpoint is from the middle of an epoch on another number of ranks, and"
_FINISH = "Finish the epoch with the earlier number of ranks, or resume from the end of an epoch"


class UnknownSeeds(ArgumentError):
    """The order in which some of the earlier ranks have read their shards is not known."""


def without_num_shards(line: str) -> str:
    return _NUM_SHARDS.sub("", line)


def _earlier_num_shards(state: State, program: Program) -> list[int]:
    """For each reader. They stand in the lines of the graph, which has one for most steps."""
    operators = (step.node.operator for step in program.steps)
    listed = [operator for operator in operators if operator.registered_as != "_Transfer"]
    lines = zip(listed, state["graph"], strict=False)
    found = (_NUM_SHARDS.search(line) for operator, line in lines if isinstance(operator, Reader))
    return [int(match[1] or match[2]) if match else 1 for match in found]


def is_needed(state: State, program: Program) -> bool:
    now = [reader.num_shards for _, reader in checkpoints.reader_steps(program)]
    return _earlier_num_shards(state, program) != now


def fitted(states: list[State], program: Program, batch_size: int, is_left: bool = False) -> State:
    """The checkpoint for this rank, from those of one or more ranks.

    Args:
        is_left: the user has left the epoch, and does not want its rest.
    """
    is_between = is_left or checkpoints.is_between_epochs(states[0]["iterator"])
    is_changed = is_needed(states[0], program)
    if not is_between and (is_changed or (states[0]["ranks"] and states[0]["ranks"] != ranks())):
        _require_known_sources(states[0], program)
    if not is_changed:
        return _own(states, program) | {"ranks": None}  # That is settled now.
    for state in states:
        checkpoints.require_graph(state, program, without_num_shards)
    _require_one_step(states)
    return _resharded(states, program, batch_size, is_between, is_left)


def _own(states: list[State], program: Program) -> State:
    shards = checkpoints.shards(program)
    own = [state for state in states if state["shards"] == shards] or states[:1]
    own = [state for state in own if state["rank"] == rank()] or own
    if any(state != own[0] for state in own):
        raise ArgumentError(
            f"{len(own)} of the checkpoints could be this pipeline's; give it only its own"
        )
    return own[0]


def _require_one_step(states: list[State]) -> None:
    first = states[0]
    for state in states:
        if any(state[key] != first[key] for key in ("graph", "batch_size", "handovers")):
            raise ArgumentError("the checkpoints are from different jobs; give those of one job")
        if (one := first["progress"]["samples"]) != (other := state["progress"]["samples"]):
            raise ArgumentError(
                f"the checkpoints are from different steps: shard {first['shards'][0]} had read "
                f"{one} samples, and shard {state['shards'][0]} {other}. Give those of the last "
                "step that all ranks have saved"
            )


@dataclass
class Stop:
    """Where the ranks of a job stood with one reader.

    Attributes:
        samples: how many each rank had read.
        seeds: by shard, as far as they are known.
        epochs: those of the iterator, if this reader sets their length.
    """

    layout: Layout
    samples: int
    seeds: dict[int, int]
    epochs: ReaderEpochs | None

    def handover(self, is_left: bool = False) -> Handover:
        epochs = self.epochs
        if epochs is None:
            return self.restart() if is_left else self._unread_by_readers()
        is_over = is_left or (epochs.has_started and (epochs.is_over or epochs.drops_next))
        if is_left or (is_over and not epochs.carries_over):
            return self.restart()
        if not epochs.carries_over:
            return self._unread_by_user(epochs.unread())
        handover = self._unread_by_readers()
        return handover._replace(rests=[[], *handover.rests]) if is_over else handover

    def restart(self) -> Handover:
        """To go on with a whole epoch. An empty rest stands for one that has only just ended."""
        has_ended = self.epochs is not None and self.epochs.has_started
        return Handover([[]] * has_ended, self._fresh_epoch([0] * self.layout.num_shards))

    def _fresh_epoch(self, more: list[int]) -> int:
        """The first whole epoch that no rank has begun, once each has read that many more."""
        ends = (self.layout.locate(shard, self.samples + n) for shard, n in enumerate(more))
        return max(self.layout.handover.epoch, *(epoch + (place > 0) for epoch, place in ends))

    def _spans(self, shard: int, epoch: int, start: int, stop: int) -> list[Span]:
        spans = self.layout.spans(shard, self.seeds.get(shard, _UNKNOWN_SEED), epoch)
        return cut(spans, start, min(stop, self.layout.count(shard, epoch)))

    def _unread_by_readers(self) -> Handover:
        layout, whole = self.layout, self._fresh_epoch([0] * self.layout.num_shards)
        places = [layout.locate(shard, self.samples) for shard in range(layout.num_shards)]
        rests: dict[int, list[Span]] = {epoch: [] for epoch in range(min(places)[0], whole)}
        for shard, (first, place) in enumerate(places):
            for epoch in range(first, whole):
                rests[epoch] += self._spans(shard, epoch, place * (epoch == first), layout.size)
        return Handover([*filter(None, rests.values())], whole)

    def _unread_by_user(self, counts: list[int]) -> Handover:
        """The iterator's epochs may have drifted away from the reader's, so this counts samples."""
        assert self.epochs is not None
        if sum(counts) == self.layout.size and not self.epochs.has_started:
            return self.restart()
        rest = []
        for shard, count in enumerate(counts):
            epoch, place = self.layout.locate(shard, self.samples)
            if count and self.layout.is_rest(epoch):  # It may have kept its last sample back.
                place = min(place, max(self.layout.count(shard, epoch) - 1, 0))
            while count > 0:
                rest += self._spans(shard, epoch, place, place + count)
                count -= self.layout.length(shard, epoch) - place
                epoch, place = epoch + 1, 0
        return Handover([rest], self._fresh_epoch(counts), pads=True)


def _policy_of(iterator: State) -> LastBatchPolicy:
    if not (found := _POLICY.search(str(iterator.get("kind")))):
        raise ArgumentError("the checkpoint is damaged: its 'iterator' is invalid")
    return LastBatchPolicy[found[0]]


def _epochs_of(layout: Layout, policy: LastBatchPolicy) -> ReaderEpochs:
    handover = None if layout.handover is NO_HANDOVER else layout.handover
    return reader_epochs([layout.meta(0)], layout.batch_size, policy, handover)


def _counted_by(iterator: State | None, layout: Layout) -> ReaderEpochs | None:
    """The iterator's epochs, if they are those of a reader with that layout."""
    if iterator is None or not has_form(iterator.get("due"), [int]):
        return None
    epochs = _epochs_of(layout, _policy_of(iterator))
    if iterator["kind"] != epochs.state()["kind"] or len(iterator["due"]) != layout.num_shards:
        return None
    epochs.restore(iterator)
    return epochs if sum(epochs.due) == layout.total(iterator["turns"]) else None


def _seeds(states: list[State], program: Program, step: Step, number: int) -> dict[int, int]:
    at, seeds = program.random_steps.index(step), dict[int, int]()
    for state in states:
        shard, seed = state["shards"][number], state["seeds"][at]
        if seeds.setdefault(shard, seed) != seed:
            raise ArgumentError(
                f"several checkpoints are of shard {shard}, and have read it in different orders; "
                "give one for each shard"
            )
    return seeds


def _lacks_seeds(handover: Handover) -> bool:
    return any(span.seed == _UNKNOWN_SEED for rest in handover.rests for span in rest)


def _require_known_sources(state: State, program: Program) -> None:
    iterator = state["iterator"]
    operators = (step.node.operator for step in program.steps)
    calls = any(isinstance(op, ExternalSource) and op.source is not None for op in operators)
    is_sized = iterator is not None and "due" not in iterator and iterator.get("size") != -1
    if calls and state["progress"]["iteration"]:
        raise ArgumentError(
            f"{_MID_EPOCH} torchdali cannot deal out the rest of an external source. {_FINISH}"
        )
    if is_sized:
        raise ArgumentError(
            f"{_MID_EPOCH} its iterator had a `size` in place of `reader_name`, which does not "
            f"tell how long the rest is now. {_FINISH}"
        )


def _stop_of(states: list[State], program: Program, number: int) -> Stop | None:
    """For one of the readers, if it has counted its samples."""
    state, (step, reader) = states[0], checkpoints.reader_steps(program)[number]
    size = state["sizes"][number] if state["sizes"] else state["data"][number]["samples"]
    count = _earlier_num_shards(state, program)[number]
    if size is None:
        return None
    if (most := max(count, reader.num_shards)) > size:
        raise ArgumentError(f"{size} samples cannot be split into {most} shards")
    earlier = checkpoints.handovers(state, program).get(step.node, NO_HANDOVER)
    layout = replace(reader.layout_of(size, state["batch_size"], earlier), num_shards=count)
    has_seeds = reader.random_shuffle and (count, reader.num_shards) != (1, 1)
    seeds = _seeds(states, program, step, number) if has_seeds else dict.fromkeys(range(count), 0)
    return Stop(layout, state["progress"]["samples"], seeds, _counted_by(state["iterator"], layout))


def handover_to(reader: Reader, stop: Stop, is_between: bool, is_left: bool = False) -> Handover:
    if stop.layout.num_shards == reader.num_shards == 1:  # Every rank reads all of it.
        return stop.restart()
    handover = stop.handover(is_left)
    if not _lacks_seeds(handover):
        return handover
    if is_between:
        return stop.restart()
    count = stop.layout.num_shards
    missing = [shard for shard in range(count) if shard not in stop.seeds]
    raise UnknownSeeds(
        f"the checkpoint is from the middle of an epoch of {count} shards, and {reader.title()} "
        f"now has {reader.num_shards}. With `random_shuffle`, only a rank's own checkpoint tells "
        f"which samples it has had, and there is none for the shards {missing!s:.80}. Give every "
        f"rank a list with the checkpoints of all {count}, or resume from the end of an epoch"
    )


def _resharded(
    states: list[State], program: Program, batch_size: int, is_between: bool, is_left: bool
) -> State:
    state, readers = states[0], checkpoints.reader_steps(program)
    progress, iterator = Progress(**state["progress"]), state["iterator"]
    handovers, counters = [], None
    for number, (_, reader) in enumerate(readers):
        if (stop := _stop_of(states, program, number)) is not None:
            handover = handover_to(reader, stop, is_between, is_left)
        elif is_between or not progress.samples:
            handover = Handover(epoch=progress.position)  # No epoch so far had such a high number.
        else:
            raise ArgumentError(
                f"{_MID_EPOCH} {reader.title()} has not dealt out its samples one by one, so it "
                f"cannot tell which are left. {_FINISH}"
            )
        handovers.append(checkpoints.plain(handover))
        if stop is not None and stop.epochs is not None and counters is None:
            layout = reader.layout_of(stop.layout.size, batch_size, handover)
            counters = _epochs_of(layout, _policy_of(iterator)).state()
    # The position goes on, so that no rank draws the random numbers that its seed gave before.
    position = -(-max(s["progress"]["position"] for s in states) // batch_size) * batch_size
    dealt, first = max(enumerate(reader for _, reader in readers), key=lambda r: r[1].num_shards)
    own = (s for s in states if s["shards"][dealt] % first.num_shards == first.shard_id)
    return state | {
        "batch_size": batch_size,
        "graph": checkpoints.describe_graph(program),
        "handovers": handovers,
        "shards": checkpoints.shards(program),
        "seeds": [step.seed for step in program.random_steps],
        "progress": progress._replace(position=position, samples=0)._asdict(),
        "skipped": [pair for s in own for pair in s["skipped"]],
        "iterator": counters,
        "rank": rank(),
        "ranks": None,
        "sources": [],
    }
