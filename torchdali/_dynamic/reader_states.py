"""A reader's state as versioned JSON, and the position that it gives to another reader."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from torchdali._data.fingerprint import difference
from torchdali._data.reader import IndexedFeed, Reader
from torchdali._data.stream.feed import StreamFeed
from torchdali._engine.saving.checkpoints import HANDOVER_FORM, as_handover, plain
from torchdali._engine.saving.resharding import Stop, handover_to
from torchdali._engine.saving.states import State, from_json, is_distributed, opened
from torchdali._graph.source import NO_HANDOVER, Handover
from torchdali._runtime.errors import ArgumentError

Feed = IndexedFeed | StreamFeed
_FORMAT, _VERSION = "torchdali.dynamic.Reader", 1
_FORMS = {
    **dict.fromkeys(["samples", "epochs", "seed", "shard_id"], int),
    **dict.fromkeys(["has_seed", "is_between_epochs"], bool),
    "order": str,
    "data": {"samples": int, "names": int, "labels": int, "contents": [int | None]},
    "size": int | None,
    "handover": HANDOVER_FORM,
}
_SHARDING = re.compile(r"num_shards=([1-9]\d*)(.*), pad=([1-9]\d*|None)")


@dataclass
class Position:
    """Where a reader stands.

    Attributes:
        has_seed: the user chose the seed, so the other ranks may have others.
        samples: how many it has given since the start of ``handover``.
        is_between_epochs: its last batch was the last one of ``next_epoch``.
    """

    seed: int
    has_seed: bool
    samples: int = 0
    epochs: int = 0
    is_between_epochs: bool = False
    handover: Handover = NO_HANDOVER


def _order(name: str, feed: Feed) -> str:
    """All that decides which sample a position stands for, but the seed and the shard."""
    order = feed.order
    padding = order.batch_size if order.pad_last_batch else None
    return (
        f"{name}(num_shards={order.num_shards}, shuffle={order.shuffle}, "
        f"stick_to_shard={order.stick_to_shard}, reshuffle={order.reshard_seed}, pad={padding})"
    ) + (f" with a buffer of {feed.order.buffer}" if isinstance(feed, StreamFeed) else "")


def _split(order: str) -> tuple[int, int, str]:
    """The number of shards, the batch size as far as it counts, and all the rest."""
    if not (found := _SHARDING.search(order)):
        raise ArgumentError("the reader's state is damaged: its 'order' is invalid")
    pads = found[3] != "None"
    return int(found[1]), int(found[3]) if pads else 1, _SHARDING.sub(rf"\2{pads}", order)


def save(position: Position, name: str, feed: Feed) -> State:
    return {
        "format": _FORMAT,
        "version": _VERSION,
        **vars(position),
        "handover": plain(position.handover),
        "shard_id": feed.order.shard_id,
        "order": _order(name, feed),
        "data": feed.fingerprint(),
        "size": feed.dealt_size,
    }


def parse_all(given: Any) -> list[State]:
    """One state, or those of several ranks. These come as a list, or as the JSON of one."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(listed := json.loads(given), list):
            given = [*map(json.dumps, listed)]
    refusal = "this is not the state of a torchdali reader, and DALI's own cannot be read"
    return [
        opened(from_json(text, _FORMAT, refusal), "reader's state", _VERSION, _FORMS, {})
        for text in (given if isinstance(given, list | tuple) and given else [given])
    ]


def fitted(states: list[State], now: Position, name: str, reader: Reader, feed: Feed) -> Position:
    """Where the reader goes on. It takes the seed of its own shard's state, or keeps its seed."""
    order = _order(name, feed)
    for state in states:
        count, _, others = _split(state["order"])
        is_resharded = count != reader.num_shards and others == _split(order)[2]
        if state["order"] != order and not is_resharded:
            raise ArgumentError(f"the state is that of {state['order']}, but this is {order}")
        if reason := difference(state["data"], feed.fingerprint()):
            raise ArgumentError(f"the state is from another data set: the reader {reason}")
        if any(state[key] != states[0][key] for key in ("order", "handover")):
            raise ArgumentError("the states are from different jobs; give those of one job")
    by_shard = {state["shard_id"]: state for state in states}
    if any(state != by_shard[state["shard_id"]] for state in states):
        raise ArgumentError("several states are of the same shard; give one for each shard")
    if states[0]["order"] != order:
        handover = _handover(by_shard, reader)
        return Position(now.seed, now.has_seed, 0, handover.epoch, not handover.rests, handover)
    # All ranks of a job count alike, so they can share the first one's state.
    state = by_shard.get(reader.shard_id, states[0])
    if state["shard_id"] == reader.shard_id:
        now = replace(now, seed=state["seed"], has_seed=state["has_seed"])
    elif not is_distributed():
        raise ArgumentError(
            f"the state is from another shard: `shard_id` was {state['shard_id']}, but is "
            f"{reader.shard_id}"
        )
    counters = {key: state[key] for key in ("samples", "epochs", "is_between_epochs")}
    return replace(now, **counters, handover=as_handover(state["handover"]))


def _handover(by_shard: dict[int, State], reader: Reader) -> Handover:
    """What the ranks of a job with another number of shards have left."""
    state = next(iter(by_shard.values()))
    (count, batch_size, _), earlier = _split(state["order"]), as_handover(state["handover"])
    is_between = all(one["is_between_epochs"] for one in by_shard.values())
    samples = {one["samples"] for one in by_shard.values()}
    size = state["size"] or state["data"]["samples"]
    # Without padding, a rank with a larger shard may take one more step in an epoch.
    if is_between and (not size or len(samples) > 1):
        return Handover(epoch=earlier.epoch + max(samples))  # No epoch had such a high number.
    if not size:
        raise ArgumentError(
            f"the state is from the middle of an epoch of {count} shards, and {reader.title()} has "
            "not dealt out its samples one by one, so it cannot tell which are left. Resume from "
            "the end of an epoch"
        )
    if len(samples) > 1:
        raise ArgumentError(
            f"the states are from different steps: one rank had read {min(samples)} samples, and "
            f"another {max(samples)}. Give those of the last step that all ranks have saved"
        )
    if (most := max(count, reader.num_shards)) > size:
        raise ArgumentError(f"{size} samples cannot be split into {most} shards")
    seeds = {shard: one["seed"] for shard, one in by_shard.items()}
    if not (reader.random_shuffle and any(one["has_seed"] for one in by_shard.values())):
        seeds = dict.fromkeys(range(count), 0)
    layout = replace(reader.layout_of(size, batch_size, earlier), num_shards=count)
    return handover_to(reader, Stop(layout, state["samples"], seeds, None), is_between)
