"""What a graph tells about its outputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from torchdali._graph.node import Node
from torchdali._graph.source import Source
from torchdali._ops.control.functions import UserCode
from torchdali._showing.output import Output

_MOVE_BOXES = {"RandomBBoxCrop": 2, "BbFlip": 0, "BBoxPaste": 0, "BBoxRotate": 0}
_KEEP_LABELS = "_Transfer _Take Cast Copy Reshape Squeeze ExpandDims OneHot PermuteBatch"


def _constant(node: Node, name: str) -> Any:
    if name not in node.arguments:
        return getattr(node.operator, name)
    source = node.arguments[name]._source
    while source.operator.registered_as in ("_Take", "_Transfer"):
        source = source.inputs[0]._source
    return getattr(source.operator, "value", None)


def _normalised(node: Node, before: Output) -> Output:
    step: Any = node.operator
    mean, std = (_constant(node, n) for n in ("mean", "std", "stddev") if n in step.fields)
    if mean is None or std is None or not step.scale:
        return replace(before, undo=())
    mean, std = np.asarray(mean), np.asarray(std)
    gain = (np.sqrt(std**2 + step.epsilon) if step.has("epsilon") else std) / step.scale
    offset = mean - step.shift * gain
    changes = (gain != 1).any() or offset.any()
    return replace(before, undo=((gain, offset), *before.undo)) if changes else before


def meanings(classes: Callable[[Node], Sequence[str] | None]) -> Callable[[Node, int], Output]:
    @cache
    def meaning(node: Node, index: int) -> Output:
        step: Any = node.operator
        name = step.registered_as
        if name == "readers.COCO":
            form = "?" if step.preprocessed_annotations else "xyXY" if step.ltrb else "xyWH"
            return Output(boxes=form * (index == 1), is_mask=step.pixelwise_masks and index == 3)
        if _MOVE_BOXES.get(name) == index:
            form = getattr(step, "bbox_layout", "")
            return Output(boxes=form or ("xyXY" if step.ltrb else "xyWH"))
        if (name, index) == ("BoxEncoder", 0):
            return Output(boxes="-" if step.offset else "cdWH", anchors=step.anchors)
        if isinstance(step, Source) and index == 1:
            return Output(classes=classes(node))
        if (space := "output_type" if node.inputs else "image_type") in step.fields:
            is_mask = getattr(step, "palette_indices", False)
            return Output(colours=getattr(step, space).name, is_mask=is_mask)
        if index or not node.inputs or isinstance(step, UserCode):
            return Output()
        inputs = [meaning(data._source, data._index) for data in node.inputs]
        if name == "_Merge":
            ways = [vars(way) for way in inputs[: len(inputs) // 2]]
            shared = [k for k in ways[0] if len({repr(way[k]) for way in ways}) == 1]
            return Output(**{k: ways[0][k] for k in shared})
        if {"mean", "shift"} <= step.fields.keys():
            return _normalised(node, inputs[0])
        if name == "_Arithmetic":
            return replace(inputs[0], undo=(), classes=None)
        return inputs[0] if name in _KEEP_LABELS.split() else replace(inputs[0], classes=None)

    return meaning
