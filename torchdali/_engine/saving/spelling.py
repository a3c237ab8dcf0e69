"""Writes arguments as text that is the same in every process, for saved states to compare."""

import dataclasses
import zlib
from enum import Enum
from typing import Any

import numpy as np
import torch

from torchdali._graph.constants import ScalarConstant

_LIBRARIES = "torchvision.", "torchdali."


def spelt(value: Any, opens_transforms: bool = False) -> str:
    """The user's code and objects are "...". Long text is replaced by its checksum."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}({spelt(value.tolist())})"
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        text = f"[{', '.join(spelt(item, opens_transforms) for item in items)}]"
        return text if len(text) < 100 else f"#{zlib.crc32(text.encode()):08x}"
    if isinstance(value, ScalarConstant):
        return f"{value.dtype.name}({value.value!r})"
    if isinstance(value, slice):
        return "slice" + spelt([value.start, value.stop, value.step])
    if isinstance(value, int | float | str | torch.dtype | None):
        return ascii(value)
    is_ours = type(value).__module__.startswith(_LIBRARIES)
    if is_ours and dataclasses.is_dataclass(value):
        return spelt([getattr(value, field.name) for field in dataclasses.fields(value)])
    if is_ours and opens_transforms:
        return type(value).__name__ + spelt(settings_of(value), True)
    return "..."


def settings_of(transform: Any) -> dict[str, Any]:
    named = sorted(vars(transform).items())
    return {name: value for name, value in named if name[0] != "_" and name != "training"}
