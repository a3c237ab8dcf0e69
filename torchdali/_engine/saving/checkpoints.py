"""A pipeline's state as versioned JSON, and the checks that it fits the pipeline that loads it."""

import itertools
import json
import re
from collections.abc import Callable
from typing import Any

from torchdali._data.fingerprint import difference
from torchdali._data.reader import Reader
from torchdali._engine.pipeline_source import PipelineSource
from torchdali._engine.program import Program, Step
from torchdali._engine.saving.spelling import spelt
from torchdali._engine.saving.states import State, has_form, is_distributed, opened, rank, ranks
from torchdali._engine.skipping import without_secrets
from torchdali._graph.arguments import Field, describe
from torchdali._graph.node import DataNode, Node
from torchdali._graph.source import Handover, Progress, Span
from torchdali._ops.sources.external import CalledSource
from torchdali._runtime.errors import ArgumentError

_FORMAT, _VERSION = "torchdali.Pipeline", 1
HANDOVER_FORM = {"rests": [[dict.fromkeys(Span._fields, int)]], "epoch": int, "pads": bool}
_FORMS: dict[str, Any] = {
    "batch_size": int,
    "graph": [str],
    "data": [{"samples": int, "names": int, "labels": int, "contents": [int | None]}],
    "readers": [dict],
    "handovers": [HANDOVER_FORM],
    "sizes": [int | None],
    "shards": [int],
    "seeds": [int],
    "progress": dict.fromkeys(Progress._fields, int),
    "skipped": [[str]],
    "iterator": dict | None,
    "rank": int,
    "ranks": int | None,
    "sources": [[[int]]],
}
_DEFAULTS: State = {
    **dict.fromkeys(("rank", "ranks", "sources", "readers")),
    **{"handovers": [], "sizes": []},
}
DAMAGED = "the checkpoint is damaged: its parts do not fit its graph"
# These may differ in the pipeline that resumes, and so may paths. Seeds and shards are kept apart.
_INCIDENTAL = {
    *("device", "name", "seed", "preserve", "bytes_per_sample_hint", "shard_id", "max_pixels"),
    *("cache", "cache_bytes", "parallel", "prefetch_queue_depth", "no_copy", "blocking"),
    *("cuda_stream", "hw_decoder_load", "nvjpeg_share", "stream", "disk_cache_bytes"),
    # What these do to the samples shows in the data's fingerprint.
    *("file_list_include_end", "missing_component_behavior", "partial_index"),
}
# Release 0.1.0 stored these too.
_NOW_INCIDENTAL = re.compile(r", (hw_decoder_load|missing_component_behavior)=[^,)]*")


def save(source: PipelineSource, iterator: dict[str, Any] | None) -> State:
    program, readers = source.program, source.readers.values()
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "batch_size": source.batch_size,
        "graph": describe_graph(program),
        "data": [reader.fingerprint() for reader in readers],
        "readers": [reader.state(source.delivered.samples) for reader in readers],
        "handovers": [*map(plain, source.handovers.values())],
        "sizes": [reader.dealt_size for reader in readers],
        "shards": shards(program),
        "seeds": [step.seed for step in program.random_steps],
        "progress": source.delivered._asdict(),
        "skipped": [[*pair] for pair in source.policy.skipped.items()],
        "iterator": iterator,
        "rank": rank(),
        # Readers tell how they divide their data, but the user's sources do not.
        "ranks": ranks() if _called_sources(source) else None,
        "sources": [] if is_between_epochs(iterator) else checksums_of_sources(source),
    }


def plain(handover: Handover) -> State:
    rests = [[span._asdict() for span in rest] for rest in handover.rests]
    return handover._asdict() | {"rests": rests}


def as_handover(saved: State) -> Handover:
    rests = [[Span(**span) for span in rest] for rest in saved["rests"]]
    return Handover(rests, saved["epoch"], saved["pads"])


def is_between_epochs(iterator: Any) -> bool:
    """Whether an iterator's part of a state says that no epoch is partly done."""
    if not isinstance(iterator, dict) or not has_form(
        [iterator.get("size"), iterator.get("taken")], [int]
    ):
        return False
    return not iterator.get("has_started") or iterator["taken"] >= iterator["size"]


def checksums_of_sources(source: PipelineSource) -> list[list[list[int]]]:
    return [feed.checksums(source.delivered) for feed in _called_sources(source)]


def _called_sources(source: PipelineSource) -> list[CalledSource]:
    return [feed for feed in source.feeds.values() if isinstance(feed, CalledSource)]


def parse(checkpoint: bytes | str | State) -> State:
    """A copy of the state, once it is known to be whole."""
    try:
        text = checkpoint if isinstance(checkpoint, bytes | str) else json.dumps(checkpoint)
        state = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        state = None
    if not isinstance(state, dict) or state.get("format") != _FORMAT:
        raise ArgumentError(
            "a checkpoint is the whole JSON that a torchdali pipeline's checkpoint() or "
            f"state_dict() gives; DALI's own cannot be read. This one is {checkpoint!r:.80}"
        )
    return opened(state, "checkpoint", _VERSION, _FORMS, _DEFAULTS)


def parse_all(checkpoints: Any) -> list[State]:
    """One checkpoint, or a list with those of several ranks."""
    is_many = isinstance(checkpoints, list | tuple) and checkpoints
    return [*map(parse, checkpoints if is_many else [checkpoints])]


def describe_graph(program: Program) -> list[str]:
    """A line for each step and for the outputs, without what has no bearing on results."""
    lines: list[str] = []
    names: dict[Node, str] = {}

    def name(data: DataNode) -> str:
        return names[data._source] + (f".{data._index}" if data._index else "")

    for step in program.steps:
        node, operator = step.node, step.node.operator
        if operator.registered_as == "_Transfer":
            names[node] = name(node.inputs[0])
            continue
        parts = [*map(name, node.inputs)]
        for key, field in sorted(operator.fields.items()):
            if key in node.arguments:
                parts.append(f"{key}={name(node.arguments[key])}")
            elif operator.has(key) and not _is_incidental(field):
                value, default = spelt(getattr(operator, key), key == "steps"), spelt(field.default)
                parts += [f"{key}={value}"] if value not in (default, "...") else []
        names[node] = f"%{len(lines)}"
        condition = f" if {name(node.branch.rows)}" if node.branch else ""
        kind = operator.registered_as or type(operator).__name__
        lines.append(f"{names[node]} = {kind}({', '.join(parts)}){condition}")
    outputs = (name(DataNode(node, index)) for node, index in program.outputs)
    return [*lines, f"return {', '.join(outputs)}"]


def migrated(line: str) -> str:
    """A stored line of a graph, as it is spelt now."""
    return _NOW_INCIDENTAL.sub("", line)


def _is_incidental(field: Field) -> bool:
    return field.name in _INCIDENTAL or "PathLike" in describe(field.annotation)


def reader_steps(program: Program) -> list[tuple[Step, Reader]]:
    return [(s, s.node.operator) for s in program.steps if isinstance(s.node.operator, Reader)]


def shards(program: Program) -> list[int]:
    return [reader.shard_id for _, reader in reader_steps(program)]


def states_of_readers(state: State, program: Program) -> dict[Node, State]:
    """A checkpoint of release 0.1.0 has none, for its readers needed none."""
    nodes = [step.node for step, _ in reader_steps(program)]
    saved = [{} for _ in nodes] if state["readers"] is None else state["readers"]
    if len(saved) != len(nodes):
        raise ArgumentError(DAMAGED)
    return dict(zip(nodes, saved, strict=True))


def handovers(state: State, program: Program) -> dict[Node, Handover]:
    """For all readers if the run has ever changed its number of shards, and otherwise for none."""
    pairs = zip(reader_steps(program), state["handovers"], strict=False)
    return {step.node: as_handover(saved) for (step, _), saved in pairs}


def require_graph(state: State, program: Program, shown: Callable[[str], str] = str) -> None:
    """Raises unless the state is of that program, as far as ``shown`` keeps each line."""
    for was, now in itertools.zip_longest(map(migrated, state["graph"]), describe_graph(program)):
        if shown(was or "") != shown(now or ""):
            raise ArgumentError(
                f"the checkpoint is from another graph: it had `{was}` where this one has `{now}`"
            )
    readers = len(shards(program))
    counts = [len(state[name]) for name in ("seeds", "data", "shards")]
    optional = {len(state["handovers"]), len(state["sizes"])} - {0, readers}
    fits = counts == [len(program.random_steps), readers, readers] and not optional
    if not fits or {*map(len, state["skipped"])} - {2}:
        raise ArgumentError(DAMAGED)


def restore_seeds(state: State, program: Program, batch_size: int, has_seed: bool) -> None:
    """Raises unless the state is of that program. ``has_seed``: the user has chosen one."""
    if state["batch_size"] != batch_size:
        raise ArgumentError(
            f"the checkpoint is from another pipeline: its batch size was {state['batch_size']}, "
            f"but this one's is {batch_size}"
        )
    require_graph(state, program)
    if state["shards"] == shards(program):
        for step, seed in zip(program.random_steps, state["seeds"], strict=True):
            step.seed = seed
    elif not is_distributed():
        raise ArgumentError(
            f"the checkpoint is from another shard: `shard_id` was {state['shards']}, but is "
            f"{shards(program)}"
        )
    # All ranks of a job count alike, so they can share the first one's checkpoint.
    elif not has_seed and _shuffles_unseeded(program) and _is_in_mid_epoch(state):
        raise ArgumentError(
            "the checkpoint is another rank's, and without a `seed` this rank cannot tell which "
            "samples it has had; let each rank save its own, or give the pipeline a `seed` from "
            "the start"
        )


def _shuffles_unseeded(program: Program) -> bool:
    readers = (reader for _, reader in reader_steps(program))
    return any(r.random_shuffle and (r.seed is None or r.seed < 0) for r in readers)


def _is_in_mid_epoch(state: State) -> bool:
    return state["progress"]["samples"] > 0 and not is_between_epochs(state["iterator"])


def restore_sources(state: State, source: PipelineSource) -> None:
    """Raises unless the state is of the same data."""
    for saved, (node, reader) in zip(state["data"], source.readers.items(), strict=True):
        if reason := difference(saved, reader.fingerprint()):
            raise ArgumentError(
                f"the checkpoint is from another data set: {node.operator.title()} {reason}\n  "
                + node.location()
            )
    if state["shards"] == shards(source.program):
        source.policy.skipped = without_secrets(state["skipped"])
    if state["rank"] == rank() and state["sources"] is not None:
        recorded = iter(state["sources"])
        for feed in _called_sources(source):
            feed.expect(next(recorded, []))
