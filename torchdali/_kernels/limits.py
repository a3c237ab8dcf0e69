"""What the kernels of several image operators ask of their input."""

import numpy as np
import torch

from torchdali._core.dtypes import type_name
from torchdali._core.errors import require


def require_type(dtype: torch.dtype, *allowed: torch.dtype) -> None:
    if dtype not in allowed:
        names = " or ".join(map(type_name, allowed))
        raise TypeError(f"expected {names} images, but got {type_name(dtype)}")


def require_int_offsets(shapes: np.ndarray) -> None:
    """Kernels index with ints, and step a little beyond the end before they stop."""
    require(
        np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) < 2**31 - 2**27,
        lambda i: f"the shape {shapes[i].tolist()} has too many elements; the limit is 2e9",
    )
