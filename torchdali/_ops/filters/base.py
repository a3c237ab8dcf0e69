"""Finds the spatial axes of samples, and reads arguments that have a value for each of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from torchdali._graph.arguments import as_tuple
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._kernels.chain import Chain
from torchdali._ops.filters.sliding import Grid
from torchdali._runtime.errors import require

_LAYOUT = re.compile(r"(FC?|CF?|)([^FC]{1,3})C?")


def with_eager_layout(call: Call, images: Chain) -> Chain:
    """Outside a pipeline a 3-D tensor is an image, as it is for the other image operators."""
    if call.is_eager and images.ndim == 3 and not images.layout:
        return images.reshape(images.shapes, "HWC")
    return images


@contextmanager
def grid_of(call: Call, images: Chain) -> Iterator[tuple[Frames, Grid]]:
    """Unfolds leading frames and channels. Without a layout, all axes are spatial."""
    parts = _LAYOUT.fullmatch(images.layout or "*" * images.ndim)
    if parts is None:
        found = f"the layout {images.layout!r}" if images.layout else f"{images.ndim}-D samples"
        raise ValueError(
            f"expected 1 to 3 spatial axes, with F only before and C before or after; got {found}"
        )
    outer = len(parts[1])
    with frames_of(call, images, outer) as frames:
        yield frames, Grid.of(frames.shapes, outer, len(parts[2]))


def per_axis(frames: Frames, name: str, rank: int, dtype: Any = np.int64) -> np.ndarray:
    """A row for each frame, with one column if no frame has a value for each axis."""
    expected = "one value" if rank == 1 else f"1 or {rank} values, one for each spatial axis"
    batch = frames.per_sample(name)
    if batch is None:
        values = as_tuple(getattr(frames.operator, name))
        if len(values) not in (1, rank):
            raise ValueError(f"`{name}` needs {expected}, but has {len(values)}")
        return np.full((frames.batch_size, len(values)), values, dtype)
    sizes, data = batch.sizes, batch.data.numpy()
    if (sizes == 1).all():
        return data.astype(dtype)[:, None]
    require(
        (sizes == 1) | (sizes == rank), lambda i: f"`{name}` needs {expected}, but has {sizes[i]}"
    )
    return data[batch.offsets[:, None] + np.arange(rank) * (sizes > 1)[:, None]].astype(dtype)
