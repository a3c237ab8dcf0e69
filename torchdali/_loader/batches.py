"""What happens to a collated batch: its move to the device, its transform, its memory format."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._transforms import dispatch
from torchdali._transforms.structure import Structure

_RANKS: dict[torch.memory_format | None, int] = {torch.channels_last: 4, torch.channels_last_3d: 5}


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Like torch's ``tree_map``, but for all that ``default_collate`` keeps, and dataclasses."""
    if isinstance(value, torch.Tensor | str | int | float):
        return change(value)
    if isinstance(value, list | tuple) and not hasattr(value, "to"):
        items = [map_leaves(change, item) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        changed = {key: map_leaves(change, item) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return changed if any(changed[key] is not value[key] for key in value) else value
        mapping = copy.copy(value)
        mapping.update(changed)
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, map_leaves(change, getattr(value, field.name)))
        return record
    return change(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []

    def note(leaf: Any) -> Any:
        leaves.append(leaf)
        return leaf

    map_leaves(note, value)
    return leaves


def to_device(batch: Any, device: torch.device) -> Any:
    """Moves tensors, and objects that know how, in the order of the current stream."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(device, non_blocking=device.type == "cuda")
        movable = device.type != "cpu" and callable(getattr(leaf, "to", None))
        return leaf.to(device) if movable else leaf

    return map_leaves(move, batch)


def takes_whole_batch(step: Any) -> bool:
    return isinstance(step, v2.Transform) or dispatch.is_known(step)


def transform_batch(batch: Any, steps: list[Any], decoded: Sequence[torch.Tensor] = ()) -> Any:
    """torchvision's kind of transform gets the whole batch, and any other the images alone.

    Args:
        decoded: tensors of the batch that are known to be images, so that nobody has to guess.
    """
    marked = {id(image) for image in decoded if type(image) is torch.Tensor} if steps else set()
    if marked:
        batch = map_leaves(
            lambda x: x.as_subclass(tv_tensors.Image) if id(x) in marked else x, batch
        )
    for whole, group in itertools.groupby(steps, takes_whole_batch):
        if whole:
            batch = dispatch.call(list(group), batch)
        for step in () if whole else group:
            parts = Structure(batch)
            for at in parts.images:
                result = step(_unmarked(parts.leaves[at]) if marked else parts.leaves[at])
                is_image = marked and isinstance(result, torch.Tensor)
                parts.leaves[at] = result.as_subclass(tv_tensors.Image) if is_image else result
            batch = parts.rebuild() if parts.images else step(batch)
    return map_leaves(_unmarked, batch) if marked else batch


def _unmarked(leaf: Any) -> Any:
    return leaf.as_subclass(torch.Tensor) if isinstance(leaf, tv_tensors.Image) else leaf


def in_memory_format(batch: Any, memory_format: torch.memory_format | None) -> Any:
    """Gives ``memory_format`` to every tensor of a rank that it is defined for."""
    if memory_format in (None, torch.preserve_format):
        return batch

    def lay_out(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
            return leaf
        if _RANKS.get(memory_format, leaf.ndim) != leaf.ndim:
            return leaf
        return (
            leaf.to(memory_format=memory_format) if memory_format in _RANKS else leaf.contiguous()
        )

    return map_leaves(lay_out, batch)
