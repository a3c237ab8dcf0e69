"""What happens to a collated batch: its move to the device, its transform, its memory format."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch.utils.data import default_collate
from torchvision import tv_tensors

from torchdali._runtime import profile
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.own.calls import Batchwise
from torchdali._torch.transforms.structure import Column, map_columns

_RANKS: dict[torch.memory_format | None, int] = {torch.channels_last: 4, torch.channels_last_3d: 5}
# As a loader's device, this very object leaves each tensor where the dataset has put it.
UNMOVED = torch.device("cpu")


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


def is_dense_on_host(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.layout == torch.strided


def to_device(batch: Any, device: torch.device) -> Any:
    """Moves tensors, and objects that know how, in the order of the current stream."""
    lacking, is_cuda = profile.of(device).lacking_types, device.type == "cuda"

    def move(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf if leaf.dtype in lacking else leaf.to(device, non_blocking=is_cuda)
        movable = device.type != "cpu" and callable(getattr(leaf, "to", None))
        return leaf.to(device) if movable else leaf

    return batch if device is UNMOVED else map_leaves(move, batch)


def steps_of(transform: Any) -> list[Any]:
    """The steps of a loader's ``transform``. A function or a network by itself takes a batch."""
    steps = catalogue.flatten(transform)
    if transform is None or any(map(catalogue.derives_from_torchvision, [transform, *steps])):
        return steps
    is_plain = isinstance(transform, Batchwise) or catalogue.first_unknown(transform) is None
    return steps if is_plain else [Batchwise(transform)]


def as_images(images: Any) -> Any:
    """A stack or a list, marked so that no transform has to guess which tensors are images."""
    if isinstance(images, torch.Tensor):
        return images.as_subclass(tv_tensors.Image)
    return Column(as_images(x) if isinstance(x, torch.Tensor) else x for x in images)


def collate_column(column: Column) -> Any:
    """As torch would. Samples of different sizes stay a list."""
    shapes = {() if type(x) in (int, float) else getattr(x, "shape", None) for x in column}
    return list(column) if len(shapes) > 1 or None in shapes else default_collate(column)


def as_collated(batch: Any) -> Any:
    """Plain tensors, as torch's collating gives."""

    def plain(leaf: Any) -> Any:
        is_stack = isinstance(leaf, tv_tensors.Image | tv_tensors.Video | tv_tensors.Mask)
        return leaf.as_subclass(torch.Tensor) if is_stack else leaf

    return map_leaves(plain, map_columns(collate_column, batch))


def in_memory_format(batch: Any, memory_format: torch.memory_format | None) -> Any:
    """Gives ``memory_format`` to every tensor of a rank that it is defined for."""
    if memory_format in (None, torch.preserve_format):
        return batch

    def lay_out(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
            return leaf
        if memory_format not in _RANKS:
            return leaf.contiguous()
        return leaf.to(memory_format=memory_format) if leaf.ndim == _RANKS[memory_format] else leaf

    return map_leaves(lay_out, batch)
