"""What the kernels of several image operators ask of their input."""

import numpy as np
import torch

from torchdali._runtime.dtypes import to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require


def require_type(dtype: torch.dtype, *allowed: torch.dtype) -> None:
    if dtype not in allowed:
        names = " or ".join(map(type_name, allowed))
        raise TypeError(f"expected {names} images, but got {type_name(dtype)}")


def number_type(
    source: torch.dtype, wanted: DALIDataType | torch.dtype | None = None
) -> torch.dtype:
    """The type of a result of arithmetic; by default the source's."""
    result = source if wanted is None else to_torch_type(wanted)
    if torch.bool in (source, result):
        raise TypeError("the input and the output must be numbers, not bools")
    return result


def require_channels(shapes: np.ndarray, *allowed: int, empty_too: bool = False) -> None:
    """Of channel-last shapes. With ``empty_too``, images without values may have any number."""
    channels, names = shapes[:, -1], " or ".join(map(str, allowed))
    fits = (channels[:, None] == allowed).any(axis=1)
    require(
        fits | ~shapes.all(axis=1) if empty_too else fits,
        lambda i: f"expected {names} channel(s), but the image has {channels[i]}",
    )


def require_int_offsets(shapes: np.ndarray) -> None:
    """Kernels index with ints, and step a little beyond the end before they stop."""
    require(
        np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) < 2**31 - 2**27,
        lambda i: f"the shape {shapes[i].tolist()} has too many elements; the limit is 2e9",
    )
