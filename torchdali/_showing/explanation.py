"""Says in words where a graph's steps run."""

import os
from typing import Any

import torch

from torchdali._graph.node import Node
from torchdali._graph.source import Source
from torchdali._image.view import ImageOperator
from torchdali._kernels import cuda, native
from torchdali._ops.control.functions import UserCode
from torchdali._ops.image.decode import Decoder
from torchdali._runtime.workspace import CPU

_PLUMBING = "_Take", "_Merge", "_Route", "_Truth", "_Constant", "_Pick"
_MAY_JOIN_VIEWS = "Slice", "Transpose", "Cast", "_Subscript"
_TARGETS = "UINT8", "FLOAT16", "FLOAT"
_WAYS = {
    "decode.cuda": "decode in the CUDA JPEG decoder",
    "check.requests": "checks whether a file has changed",
    "wave.in_parts": "computed in parts, to save memory",
    "host": "on the threads",
    "cuda": "in a CUDA kernel",
    "native": "in the C helper",
    "torch": "with torch",
}


def title(node: Node) -> str:
    return node.operator.title().removeprefix("fn.")


def _line(node: Node) -> str:
    return f"{os.path.basename(node.origin[0])}:{node.origin[1]}" if node.origin else ""


def _type(node: Node) -> str:
    return getattr(getattr(node.operator, "dtype", None), "name", "UINT8")


def _gives_bytes(node: Node) -> bool:
    step = node.operator
    if _type(node) != "UINT8" or not node.inputs:
        return False
    passes_on = isinstance(step, ImageOperator) or step.registered_as in ("_Take", "_Transfer")
    return isinstance(step, Decoder) or (passes_on and _gives_bytes(node.inputs[0]._source))


def _kind(node: Node, device: torch.device) -> str:
    """What it leaves uncomputed for the next step."""
    step = node.operator
    if isinstance(step, Decoder):
        return "view" * (_gives_bytes(node) and step.output_type.name != "YCbCr")
    if isinstance(step, ImageOperator):
        return "view" * bool(node.inputs)
    return "chain" * (step.extends(0) and cuda.is_available(device))


def _image_path(group: list[Node], device: torch.device) -> str:
    steps = [node for node in group if isinstance(node.operator, ImageOperator)]
    has_kernels, parts = cuda.is_available(device), []
    if isinstance(group[0].operator, Decoder):
        parts.append("the CUDA JPEG decoder, else " * has_kernels + "Pillow on the threads")
    if steps and not has_kernels and (device != CPU or native.library() is None):
        missing = "the C helper" if device == CPU else "NVRTC"
        parts.append(f"torch operations, as {missing} is missing")
    elif steps:
        many = "CUDA kernels" if has_kernels else "the C helper"
        if not all(_gives_bytes(n.inputs[0]._source) and _type(n) in _TARGETS for n in steps):
            parts.append(f"{many} if the type and shape fit, else torch operations")
        # A second resize, a step after a normalisation, and a border each start a new pass.
        elif (
            sum("Resize" in n.operator.registered_as for n in steps) > 1
            or any("mean" in n.operator.fields for n in steps[:-1])
            or any(n.operator.has("out_of_bounds_policy", "ratio") for n in steps)
        ):
            parts.append(many)
        else:
            parts.append("one CUDA kernel" if has_kernels else f"one pass of {many}")
    joined = [title(node) for node in group if node.operator.registered_as in _MAY_JOIN_VIEWS]
    also = f"; {', '.join(joined)} too where it fits" * bool(joined)
    return "; then ".join(parts) + also


def _path(group: list[Node], device: torch.device) -> str:
    step: Any = group[0].operator
    name = step.registered_as
    if isinstance(step, UserCode):
        return "your Python, one batch at a time"
    if name == "ExternalSource":
        return "your data" + ", from worker processes" * bool(step.parallel)
    if "Video" in name:
        return "NVDEC where it can, else " * (device != CPU) + "FFmpeg on the threads"
    if isinstance(step, Source):
        return "read on the threads"
    if isinstance(step, Decoder | ImageOperator):
        return _image_path(group, device)
    if name == "_Transfer":
        return "a copy, if the device changes"
    if name in ("Reshape", "Squeeze", "ExpandDims") and len(group) == 1:
        return "no copy"
    if _kind(group[0], device):
        return "CUDA kernels"
    return ("CUDA kernels" if cuda.is_available(device) else "NumPy") + " or torch operations"


def describe_steps(fused: dict[Node, bool], gpu: torch.device) -> list[str]:
    devices = {node: CPU if node.device == "cpu" else gpu for node in fused}
    groups: dict[Node, list[Node]] = {}
    ends: dict[Node, int] = {}
    for node in fused:
        for branch in _ancestry(node):
            ends[branch.rows._source] = node.serial
        if node.operator.registered_as in _PLUMBING:
            continue
        groups[node], step = [node], node.operator
        before = node.inputs[0]._source if node.inputs and step.extends(0) else None
        if before in groups and before and fused[before] and before.branch is node.branch:
            kind = _kind(groups[before][0], devices[before])
            joins = kind == "view" and step.registered_as in _MAY_JOIN_VIEWS
            if joins or (kind and kind == _kind(node, devices[node])):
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
        names, where = " + ".join(map(title, group)), devices[last]
        lines.append(f"{indent}{names} [{where}, {_line(group[0])}]: {_path(group, where)}")
    return lines


def _ancestry(node: Node) -> list[Any]:
    return [*_ancestry(node.branch.rows._source), node.branch] if node.branch else []


def describe_counts(paths: dict[str, int]) -> list[str]:
    lines = []
    for path, count in sorted(paths.items()):
        work, _, way = path.rpartition(".")
        work = "image pass" if work == "sample" else work.replace("_", " ")
        if count and path != "chain.launches":
            lines.append(f"  {_WAYS.get(path, f'{work} {_WAYS.get(way, way)}')}: {count:,}")
    return ["Samples so far, with those made ahead:", *lines] if lines else []
