"""Says in words where a graph's steps run, going by what they have done so far."""

import os
from collections import Counter
from typing import Any

import torch

from torchdali._graph.node import Node
from torchdali._graph.source import Source
from torchdali._image.view import ImageView
from torchdali._kernels.chain import Chain
from torchdali._ops.control.functions import UserCode
from torchdali._ops.image.decode import ImageDecoder
from torchdali._ops.sources.external import ExternalSource
from torchdali._runtime.batch import Batch
from torchdali._runtime.workspace import CPU
from torchdali._showing.routes import routes

_PLUMBING = "_Take", "_Merge", "_Route", "_Truth", "_Constant", "_Pick"
# One pass of the sampler, and several.
_PASSES = {
    "cuda": ("one CUDA kernel", "{} CUDA kernels"),
    "native": ("one pass of the C helper", "{} passes of the C helper"),
    "torch": ("torch operations", "torch operations"),
}
_WAYS = {
    "decode.cuda": "decode in the CUDA JPEG decoder",
    "decode.shared": "decoded once for several plans",
    "check.requests": "checks whether a file has changed",
    "wave.in_parts": "computed in parts, to save memory",
    "program.in_parts": "run in parts, to save memory",
    "host": "on the threads",
    "cuda": "in a CUDA kernel",
    "native": "in the C helper",
    "torch": "with torch",
}


def title(node: Node) -> str:
    return node.operator.title().removeprefix("fn.")


def _line(node: Node) -> str:
    return f"{os.path.basename(node.origin[0])}:{node.origin[1]}" if node.origin else ""


def _is_extended(before: Node, node: Node) -> bool:
    """Whether ``node`` added to the uncomputed output of a step that is allowed to fuse."""
    earlier, own = routes.get(before), routes.get(node)
    if earlier is None or own is None:  # They have not run, so go by what they are able to do.
        return isinstance(before.operator, ImageDecoder) or before.operator.extends(0)
    if earlier.result is ImageView:
        return not earlier.passes
    return earlier.result is own.result is Chain


def _path(group: list[Node]) -> str:
    step, route = group[0].operator, routes.get(group[-1])
    if isinstance(step, UserCode):
        return "your Python, one batch at a time"
    if isinstance(step, ExternalSource):
        return "your data" + ", from worker processes" * bool(step.parallel)
    if route is None:
        return "has not run yet"
    if isinstance(step, Source):
        return "read on the threads"
    if step.registered_as == "_Transfer":
        return "a copy, if the device changes"
    if route.result is Chain:
        return "CUDA kernels"
    if route.result is not ImageView:
        return "on its own, " + ("at once" if issubclass(route.result, Batch) else "when it is due")
    if not route.passes:
        return "done as part of the steps that use it"
    ways = (_PASSES[way][count > 1].format(count) for way, count in Counter(route.passes).items())
    return "decoding; then " * isinstance(step, ImageDecoder) + " and ".join(ways)


def describe_steps(fused: dict[Node, bool], gpu: torch.device) -> list[str]:
    groups: dict[Node, list[Node]] = {}
    ends: dict[Node, int] = {}
    for node in fused:
        for branch in _ancestry(node):
            ends[branch.rows._source] = node.serial
        if node.operator.registered_as in _PLUMBING:
            continue
        groups[node], step = [node], node.operator
        before = node.inputs[0]._source if node.inputs and step.extends(0) else None
        may_fuse = before and before in groups and fused[before] and before.branch is node.branch
        if before and may_fuse and _is_extended(before, node):
            groups[node] = [*groups.pop(before), node]

    def place(node: Node) -> list[tuple[int, int]]:
        return [*((ends[b.rows._source], b.rows._index) for b in _ancestry(node)), (node.serial, 0)]

    lines, entered = [], set()
    for last in sorted(groups, key=place):
        indent, group = "  ", groups[last]
        for branch in _ancestry(last):
            route, way = branch.rows._source, branch.rows._index
            if branch not in entered:
                entered.add(branch)
                answer = way if route.operator.ways else ("true", "false")[way]
                lines.append(f"{indent}where {_line(route)} gives {answer}:")
            indent += "  "
        names, where = " + ".join(map(title, group)), CPU if last.device == "cpu" else gpu
        lines.append(f"{indent}{names} [{where}, {_line(group[0])}]: {_path(group)}")
    return lines


def _ancestry(node: Node) -> list[Any]:
    return [*_ancestry(node.branch.rows._source), node.branch] if node.branch else []


def describe_counts(paths: dict[str, int]) -> list[str]:
    lines = []
    for path, count in sorted(paths.items()):
        work, _, way = path.rpartition(".")
        work = "image pass" if work == "sample" else work.replace("_", " ")
        if count and path != "kernel.launches":
            lines.append(f"  {_WAYS.get(path, f'{work} {_WAYS.get(way, way)}')}: {count:,}")
    return ["Samples so far, with those made ahead:", *lines] if lines else []
