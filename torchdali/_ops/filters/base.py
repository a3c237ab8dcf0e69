"""Finds the spatial axes of samples, and reads arguments that have a value for each of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchdali._graph.arguments import as_tuple
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._kernels.chain import Chain
from torchdali._runtime.batch import volumes
from torchdali._runtime.errors import require, require_values

_LAYOUT = re.compile(r"(FC?|CF?|)([^FC]{1,3})C?")


@dataclass(frozen=True)
class Grid:
    """The frames of a batch, each seen as a volume with channels.

    Attributes:
        outer: how many leading axes of a sample number its frames.
        shapes: of each frame.
        extents: the depth, height, width and channels of each frame.
        axes: those of the first three columns of ``extents`` that the samples have.
    """

    outer: int
    shapes: np.ndarray
    extents: np.ndarray
    axes: slice

    @property
    def rank(self) -> int:
        return self.axes.stop - self.axes.start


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
    outer, rank = len(parts[1]), len(parts[2])
    with frames_of(call, images, outer) as frames:
        # The kernels' threads run down the height, so that is where a single axis goes.
        axes = slice(1, 2) if rank == 1 else slice(3 - rank, 3)
        extents = np.ones((len(frames.shapes), 4), np.int64)
        extents[:, axes] = frames.shapes[:, :rank]
        if frames.shapes.shape[1] > rank:
            extents[:, 3] = frames.shapes[:, rank]
        # The kernels count in 32 bits, up to a few times an extent.
        require(
            (extents <= 2**28) & (volumes(extents) < 2**31)[:, None],
            lambda i: f"a frame of the shape {frames.shapes[i].tolist()} is too large to filter",
        )
        yield frames, Grid(outer, frames.shapes, extents, axes)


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


def odd_sizes(frames: Frames, name: str, rank: int, least: int, most: int) -> np.ndarray:
    sizes = per_axis(frames, name, rank)
    fit = (sizes >= least) & (sizes <= most) & (sizes % 2 == 1)
    require_values(fit, f"`{name}` must be odd and from {least} to {most}", sizes)
    return sizes


def anchors_in(frames: Frames, taps: np.ndarray, rank: int, window: str) -> np.ndarray:
    """The argument ``anchor``, in which -1 is the middle. Errors call the taps ``window``."""
    if not frames.operator.has("anchor"):
        return taps >> 1
    anchors = per_axis(frames, "anchor", rank)
    require(
        (anchors >= -1) & (anchors < taps),
        lambda i: f"`anchor` {anchors[i].tolist()} lies outside the {window} {taps[i].tolist()}",
    )
    return np.where(anchors < 0, taps >> 1, anchors)
