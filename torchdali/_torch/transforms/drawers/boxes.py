"""Transforms that change or drop annotations, and leave images alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from torchdali._image.view import ImageView
from torchdali._torch.transforms import annotations
from torchdali._torch.transforms.catalogue import draws, name_of, with_torchvision
from torchdali._torch.transforms.coordinates import CoordinateMap, MapKind, Table
from torchdali._torch.transforms.spec import planes_of
from torchdali._torch.transforms.trace import Edit, NotBatchable, Trace


def current_boxes(transform: Any, trace: Trace) -> list[Any]:
    """The first ``BoundingBoxes`` of each sample, after the edits so far."""
    edits, trace.followed = trace.edits[trace.followed :], len(trace.edits)
    trace.boxes = annotations.follow(edits, np.arange(len(trace.boxes)), trace.boxes)
    if {isinstance(boxes, tv_tensors.BoundingBoxes) for boxes in trace.boxes} != {True}:
        raise NotBatchable(f"{name_of(transform)} needs BoundingBoxes with each image")
    return trace.boxes


def joined(boxes: list[Any]) -> Iterator[tuple[list[int], torch.Tensor, np.ndarray]]:
    """For each kind of boxes: their places, their rows on the host, and how many each has."""
    kinds: defaultdict[Any, list[int]] = defaultdict(list)
    tensors = [*map(planes_of, boxes)]
    for place, tensor in enumerate(tensors):
        kinds[boxes[place].format, tensor.dtype, tensor.device].append(place)
    for places in kinds.values():
        own = [tensors[place] for place in places]
        yield places, torch.cat(own).detach().cpu(), np.array([*map(len, own)])


class AnnotationEdit(Edit):
    moves_annotations: ClassVar[bool] = True

    @property
    def suits_kernels(self) -> bool:
        return True

    def extend(self, view: ImageView) -> bool:
        return True


@dataclass
class Restate(AnnotationEdit):
    """A transform without random parameters, for one class of annotations."""

    transform: Any

    def ignores(self, annotation: Any) -> bool:
        return not isinstance(annotation, self.transform._transformed_types)

    def on_sample(self, index: int, value: Any) -> Any:
        return value if self.ignores(value) else with_torchvision(self.transform, value)

    def coordinate_map(self) -> CoordinateMap | None:
        """Boxes that are shifted by nothing get clamped in their own mode."""
        clamps = isinstance(self.transform, v2.ClampBoundingBoxes)
        if not (clamps and getattr(self.transform, "clamping_mode", "auto") == "auto"):
            return None
        return CoordinateMap.along_axes(MapKind.SHIFT, 1, 0, self.extent)

    def on_table(self, table: Table) -> bool:
        converts = isinstance(self.transform, v2.ConvertBoundingBoxFormat)
        if not (converts and table.boxes and self.active.all()):
            return False
        new = self.transform.format
        new = tv_tensors.BoundingBoxFormat[new.upper()] if isinstance(new, str) else new
        table.rows = functional.convert_bounding_box_format(table.rows, table.boxes.format, new)
        table.boxes = table.boxes._replace(format=new)
        return True


@dataclass
class BoxSelection(AnnotationEdit):
    """``kept`` holds an array for each sample, with a flag for each of its boxes."""

    kept: np.ndarray

    def flags(self, table: Table) -> np.ndarray | None:
        """One for each row, unless they are other boxes than those that it was drawn for."""
        if [*map(len, self.kept)] != table.counts.tolist():
            return None
        return np.concatenate([*self.kept]) | ~self.active.repeat(table.counts)


@dataclass
class DropBoxes(BoxSelection):
    """The masks and labels of the boxes go with them."""

    labels_getter: Any

    def labels_in(self, sample: Any) -> list[torch.Tensor]:
        found = self.labels_getter(sample)
        labels = [*found] if isinstance(found, list | tuple) else [found] * (found is not None)
        for label in labels:
            if not isinstance(label, torch.Tensor):
                raise ValueError(f"labels must be tensors, but one is {type(label).__name__}")
        return labels

    def on_label(self, index: int, label: torch.Tensor) -> torch.Tensor:
        kept, values = self.kept[index], planes_of(label)
        if values.shape[:1] != kept.shape:
            raise ValueError(f"there are {len(kept)} boxes, but labels of shape {[*values.shape]}")
        return values.clone() if kept.all() else values[torch.from_numpy(kept)]

    def ignores(self, annotation: Any) -> bool:
        return not isinstance(annotation, tv_tensors.BoundingBoxes | tv_tensors.Mask)

    def on_sample(self, index: int, value: Any) -> Any:
        if self.ignores(value):
            return value
        shape = planes_of(value).shape
        is_one_plane = isinstance(value, tv_tensors.Mask) and len(shape) < 3
        if is_one_plane or shape[0] != len(self.kept[index]):
            return value
        return tv_tensors.wrap(self.on_label(index, value), like=value)

    def on_table(self, table: Table) -> bool:
        if (flags := self.flags(table)) is None:
            return False
        table.rows = table.rows[torch.from_numpy(flags)]
        table.counts = np.where(self.active, [kept.sum() for kept in self.kept], table.counts)
        return True


@draws("ConvertBoundingBoxFormat", "ClampBoundingBoxes", "ClampKeyPoints", "SetClampingMode")
def _restate(transform: Any, trace: Trace) -> None:
    trace.add(Restate(transform))


@draws("SanitizeBoundingBoxes")
def _sanitize(transform: Any, trace: Trace) -> None:
    boxes, kept = current_boxes(transform, trace), np.empty(len(trace), object)
    for places, rows, counts in joined(boxes):
        canvas = np.repeat([boxes[place].canvas_size for place in places], counts, axis=0)
        sides = torch.from_numpy(canvas).unbind(1)  # It only compares with them, row by row.
        _, valid = functional.sanitize_bounding_boxes(
            rows, boxes[places[0]].format, sides, transform.min_size, transform.min_area
        )
        for place, flags in zip(places, np.split(valid.numpy(), counts.cumsum()), strict=False):
            kept[place] = flags
    trace.add(DropBoxes(kept, transform._labels_getter))
