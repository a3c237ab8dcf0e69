"""Takes masks, boxes and key points through the edits of their images, in batches if it can."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from torchdali._graph.eager import shared_workspace
from torchdali._image.view import ImageView
from torchdali._kernels import cuda
from torchdali._runtime.batch import Batch
from torchdali._torch.transforms import coordinates
from torchdali._torch.transforms.coordinates import MapKind
from torchdali._torch.transforms.spec import is_annotation, planes_of
from torchdali._torch.transforms.trace import Edit
from torchdali._torch.versions import TORCHVISION

_COORDINATE_TYPES = torch.float32, torch.float64, torch.int32, torch.int64
_BATCHED = "annotation.batched"


def follow(edits: list[Edit], samples: np.ndarray, values: list[Any]) -> list[Any]:
    """Each annotation after the edits of its sample. The results are torchvision's."""
    groups: defaultdict[Any, list[int]] = defaultdict(list)
    for place, value in enumerate(values):
        groups[_kind(value) if len(values) > 1 else None].append(place)
    results: dict[int, Any] = {}
    for kind, places in groups.items():
        group, rows = [values[place] for place in places], samples[places]
        left = [edit for edit in edits if edit.moves_annotations and edit.active[rows].any()]
        if kind is None or len(group) == 1:
            group = _one_by_one(left, rows, group)
        else:
            together = _move_masks if isinstance(group[0], tv_tensors.Mask) else _move_coordinates
            group, done = together([edit.take(rows) for edit in left], group)
            if done < len(left):
                group = follow(left[done + 1 :], rows, _one_by_one([left[done]], rows, group))
        results.update(zip(places, group, strict=True))
    return [results[place] for place in range(len(values))]


def _kind(value: Any) -> Any:
    """What the annotations of a batch have in common, or ``None`` if this one must stay alone."""
    if not is_annotation(value):
        return None
    data, boxes = planes_of(value), _boxes(value)
    if isinstance(value, tv_tensors.Mask):
        # On the CPU, to copy masks into a batch takes longer than torchvision's crops and resizes.
        suits = data.dtype == torch.uint8 and data.ndim > 1 and cuda.is_available(data.device)
    else:  # Rotated boxes have more numbers.
        suits = data.dtype in _COORDINATE_TYPES and data.shape[1:][-1:] == (4 if boxes else 2,)
    if not (suits and data.numel() and (data.is_cpu or data.is_cuda)) or data.requires_grad:
        return None
    return type(value), data.dtype, data.device, boxes


def _boxes(value: Any) -> coordinates.Boxes | None:
    if not isinstance(value, tv_tensors.BoundingBoxes):
        return None
    return coordinates.Boxes(value.format, getattr(value, "clamping_mode", "hard") is not None)


def _one_by_one(edits: list[Edit], samples: np.ndarray, values: list[Any]) -> list[Any]:
    results = []
    for sample, value in zip(samples.tolist(), values, strict=True):
        for edit in edits:
            if edit.active[sample] and is_annotation(value):
                value = edit.on_sample(sample, value)
        results.append(value)
    return results


def _move_coordinates(edits: list[Edit], values: list[Any]) -> tuple[list[Any], int]:
    """Boxes or key points after as many of the edits as work on a table, and that number."""
    tensors = [*map(planes_of, values)]
    shares = [tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors]
    counts, canvas = np.array([*map(len, shares)]), np.array([v.canvas_size for v in values])
    table, done = coordinates.Table(torch.cat(shares), counts, canvas, _boxes(values[0])), 0
    for edit in edits:
        if not edit.ignores(values[0]):
            if not (edit.on_table(table) or _move_table(edit, table)):
                break
            shared_workspace(table.rows.device).paths.add(_BATCHED, int(edit.active.sum()))
        done += 1
    named = {"format": table.boxes.format} if table.boxes else {}
    parts = table.rows.split(table.counts.tolist())
    if not table.boxes:
        parts = tuple(map(torch.Tensor.view_as, parts, tensors))
    return [
        tv_tensors.wrap(part, like=value, canvas_size=tuple(size), **named)
        for part, value, size in zip(parts, values, table.canvas.tolist(), strict=True)
    ], done


def _move_table(edit: Edit, table: coordinates.Table) -> bool:
    """Along the edit's coordinate map, if it has one."""
    active, rows = np.flatnonzero(edit.active), table.rows
    along = edit.take(active).coordinate_map()
    if along is None or (table.canvas != edit.extent).any():
        return False
    # Older versions clamp key points, and cut the integers of warped boxes down sooner.
    is_cut = along.kind in (MapKind.AFFINE, MapKind.PROJECTIVE) and not rows.is_floating_point()
    if (table.boxes is None or is_cut) and TORCHVISION < "0.24":
        return False
    chosen = torch.from_numpy(np.flatnonzero(edit.active.repeat(table.counts))).to(rows.device)
    rows[chosen] = coordinates.moved(rows[chosen], table.counts[active], along, table.boxes)
    table.canvas[active] = along.size
    return True


def _move_masks(edits: list[Edit], values: list[Any]) -> tuple[list[Any], int]:
    """The same for masks, whose planes go through the plans of images as frames."""
    tensors, view, done = [*map(planes_of, values)], None, 0
    workspace = shared_workspace(device := tensors[0].device)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        for edit in edits:
            if not edit.ignores(values[0]):
                if (step := edit.for_masks()) is None:
                    break
                if view is None:
                    planes = [tensor.reshape(-1, *tensor.shape[-2:]) for tensor in tensors]
                    view = ImageView.of(Batch.from_samples(planes, "FHW"), "FHW", workspace)
                fits = step.suits_kernels and (view.size == edit.extent).all()
                if not (fits and step.extend(view)):
                    break
                workspace.paths.add(_BATCHED, int(edit.active.sum()))
            done += 1
        if view is None:
            return values, done
        masks = view.compute().samples()
    return [
        mask.view(*tensor.shape[:-2], *mask.shape[-2:]).as_subclass(tv_tensors.Mask)
        for mask, tensor in zip(masks, tensors, strict=True)
    ], done
