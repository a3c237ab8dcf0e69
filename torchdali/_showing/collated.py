"""Draws a DataLoader's batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from torchdali._showing.grid import Destination, draw
from torchdali._showing.output import Output

_FORMS = {"XYXY": "xyXY", "XYWH": "xyWH", "CXCYWH": "cdWH"}


def _steps(transform: Any) -> list[Any]:
    if type(transform).__name__ == "Compose":
        transform = transform.transforms
    if isinstance(transform, list | tuple | torch.nn.Sequential):
        return [step for member in transform for step in _steps(member)]
    return [transform]


def _are_fields(items: Sequence[Any], size: int | None) -> bool:
    """Whether a list holds the parts of a batch, and not its samples."""
    if size is not None:
        stacks = all(getattr(i, "ndim", 0) > 3 and len(i) == size for i in items)
        return len(items) != size or stacks
    first = items[0]
    if isinstance(first, list | tuple):  # A sample's parts differ in kind.
        return len({(type(part), getattr(part, "ndim", 0)) for part in first}) == 1
    if len({getattr(i, "ndim", None) for i in items}) > 1:
        return True
    rank = getattr(first, "ndim", 0)
    is_stack = rank > 3 or (rank == 3 and min(first.shape) > 4)
    return is_stack and len({*map(len, items)}) == 1


def _gather(value: Any, key: str, found: list[tuple[str, Any]], is_split: bool = False) -> None:
    if isinstance(value, Mapping):
        for name, member in value.items():
            _gather(member, str(name), found)
    elif getattr(value, "ndim", 0):
        found.append((key, value))
    elif isinstance(value, list | tuple) and value:
        if not is_split and _are_fields(value, len(found[0][1]) if found else None):
            for place, member in enumerate(value):
                _gather(member, key or "label" * (place == 1), found)
        elif all(isinstance(item, Mapping) for item in value):
            for name in value[0]:
                _gather([item.get(name, "") for item in value], str(name), found, True)
        elif isinstance(value[0], list | tuple) and not found:
            _gather([*zip(*value, strict=True)], key, found)
        elif not any(isinstance(item, list | tuple | None) for item in value):
            found.append((key, [v if torch.is_tensor(v) else np.asarray(v) for v in value]))


def with_batch_axis(item: Any) -> Any:
    """Without collating, an item is one sample, unless it holds a stack of images."""
    first = next(iter(item.values())) if isinstance(item, Mapping) else item
    first = first[0] if isinstance(first, list | tuple) else first
    shape = getattr(first, "shape", ())
    if not (len(shape) == 2 or (len(shape) == 3 and min(shape) <= 4)):
        return item
    return tuple([part] for part in item) if isinstance(item, list | tuple) else [item]


def descriptions_of(dataset: Any) -> tuple[Any, Sequence[str] | None]:
    """The transform and the class names of a dataset, or of the one that it wraps."""
    for name in ("transform", "transforms"):
        if (transform := getattr(dataset, name, None)) is not None:
            break
    classes = getattr(dataset, "classes", None)
    parts = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    if isinstance(parts, list) and parts[0] is not None:
        inner = [descriptions_of(part) for part in parts]
        transform = [inner[0][0], transform]
        if classes is None and all(names == inner[0][1] for _, names in inner):
            classes = inner[0][1]
    # After a target transform the labels may number something else.
    is_named = isinstance(classes, list | tuple) and not getattr(dataset, "target_transform", None)
    return transform, classes if is_named else None


def preview_collated(
    batch: Any,
    transforms: Any = (),
    classes: Sequence[str] | None = None,
    path: Destination = None,
    samples: int = 16,
) -> Image.Image:
    steps, found, outputs = _steps(transforms)[::-1], list[tuple[str, Any]](), []
    undo = tuple((np.array(s.std), np.array(s.mean)) for s in steps if hasattr(s, "std"))
    _gather(batch, "", found)
    for key, values in found:
        if len(values) != len(found[0][1]) or not len(values):
            continue
        first = values[0]
        output = Output(list(values), is_mask=type(first).__name__ == "Mask")
        if output.is_mask and first.ndim == 3:  # One plane for each object.
            output.samples = [planes.cumsum(0).sum(0) for planes in values]
        if torch.is_tensor(first) and first.is_floating_point():
            output.undo = undo
        if "box" in key or hasattr(first, "canvas_size"):
            forms = (getattr(getattr(x, "format", 0), "name", "") for x in (first, *steps))
            output.boxes = _FORMS.get(next(filter(None, forms), ""), "?")
        elif any(word in key for word in ("label", "target", "class")):
            output.classes = classes
        outputs.append(output)
    return draw(outputs, path, samples)
