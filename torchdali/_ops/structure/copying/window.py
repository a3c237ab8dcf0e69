"""Copies of windows that may reach outside their samples."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._ops.structure.copying import common
from torchdali._ops.structure.copying.fills import Fill
from torchdali._ops.structure.copying.stored import still_stored
from torchdali._ops.structure.copying.strided import (
    WINDOW,
    Launchable,
    are_channels,
    channel_jobs,
    copy_strided,
)
from torchdali._runtime.batch import dense_strides, volumes
from torchdali._runtime.errors import require

# Fill values, or "clamp", "reflect_1001", "reflect_101" or "wrap".
Border = Fill | str


def copy_inside(chain: Chain, start: np.ndarray, shapes: np.ndarray) -> Chain:
    """New samples without a layout, from windows that lie within the old ones."""
    if (stored := still_stored(chain)) is not None:
        return Chain.of(stored.window(start, shapes), chain.workspace)
    strides = dense_strides(chain.shapes)
    return copy_strided(chain, shapes, strides, np.einsum("na,na->n", start, strides))


def copy_window(chain: Chain, start: np.ndarray, shapes: np.ndarray, border: Border) -> Chain:
    """New samples without a layout."""
    extents, itemsize = chain.shapes, chain.dtype.itemsize
    require(
        shapes.astype(np.float64).prod(axis=1) < 2.0**48,
        lambda i: f"an output of shape {shapes[i].tolist()} is too large",
    )
    if isinstance(border, Fill) and (stored := still_stored(chain)) is not None:
        first = start.clip(0, extents)
        start, extents = start - first, (start + shapes).clip(0, extents) - first
        chain = Chain.of(stored.window(first, extents), chain.workspace)
    sizes, source_sizes = volumes(shapes), chain.sizes
    if not isinstance(border, Fill):
        require(
            (source_sizes > 0) | (sizes == 0),
            lambda i: "the sample is empty, so it has no values to repeat in the border",
        )
    if common.is_made_at_once(chain, sizes):
        return _gather(chain, start, shapes, border)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        window = _window_of(common.bits(sample), start[index], shapes[index], border, index)
        return window.view(sample.dtype)

    groups = _groups(start, shapes, extents, border)
    strides = dense_strides(extents)
    reach = abs(start).astype(np.float64) * np.maximum(strides, dense_strides(shapes))
    if len(groups) > common.MAX_RANK or not common.fits_kernels(
        itemsize, sizes, source_sizes, reach
    ):
        return chain.then(None, sizes, reference, shapes=shapes, layout="")
    if isinstance(border, Fill) and (found := _channel_jobs(chain, start, shapes, border, groups)):
        return chain.then(*found, reference, shapes=shapes, layout="")
    jobs = WINDOW.jobs(len(chain))
    jobs["bytes"], jobs["source_bytes"] = sizes * itemsize, source_sizes * itemsize
    jobs["extent"][:, 1] = 1
    for place, axes in enumerate(groups):
        unit = volumes(extents[:, axes.start + 1 : axes.stop])
        if place:
            jobs["stride"][:, place] = strides[:, axes[-1]] * itemsize
        else:
            jobs["unit"] = unit = unit * itemsize
        for name, values in (("first", start), ("size", shapes), ("extent", extents)):
            jobs[name][:, place] = values[:, axes.start] * unit
    table = border.describe(jobs, groups) if isinstance(border, Fill) else None
    name = "CONSTANT" if isinstance(border, Fill) else border.upper()
    kernel = common.of_size(WINDOW, 1, RANK=max(len(groups), 2), BORDER=name)
    return chain.then(
        kernel, jobs, reference, shapes=shapes, layout="", work=jobs["bytes"], table=table
    )


def _groups(
    start: np.ndarray, shapes: np.ndarray, extents: np.ndarray, border: Border
) -> list[range]:
    is_whole = [bool(column.all()) for column in ((start == 0) & (shapes == extents)).T]
    if isinstance(border, Fill):
        border.keep_apart(is_whole)
    else:  # Mirroring a joined axis would mirror its inner part too, which only rows can avoid.
        is_whole = [all(is_whole[axis:]) for axis in range(len(is_whole))]
    return common.whole_groups(is_whole)


def _channel_jobs(
    chain: Chain, start: np.ndarray, shapes: np.ndarray, fill: Fill, groups: list[range]
) -> Launchable | None:
    """If the pixels stay as they are, and only get more channels."""
    extents, itemsize = chain.shapes, chain.dtype.itemsize
    if len(groups) != 2 or len(groups[0]) > 1 or fill.axis not in (None, chain.ndim - 1):
        return None
    pixels = volumes(shapes[:, :-1])
    if not are_channels(shapes[:, -1], pixels):
        return None
    if start[:, 0].any() or (shapes[:, 0] != extents[:, 0]).any():
        return None
    channels = start[:, -1:] + np.arange(shapes[0, -1])
    exists = (channels >= 0) & (channels < extents[:, -1:])
    addresses, steps = ~(channels * itemsize) * exists, extents[:, -1:] * exists
    kernel, jobs = channel_jobs(addresses, steps, pixels, itemsize, planar=False)
    jobs["fill"][:, : channels.shape[1]] = fill.values
    return kernel, jobs


def fold(at: np.ndarray, extent: np.ndarray | int, border: str) -> np.ndarray:
    """The coordinates within the sample that the border repeats at ``at``."""
    if border == "clamp":
        return np.clip(at, 0, extent - 1)
    if border == "wrap":
        return at % extent
    repeats_edge = int(border == "reflect_1001")
    period = np.maximum(2 * (extent - 1 + repeats_edge), 1)
    at = at % period
    return np.where(at < extent, at, period - at - repeats_edge)


def _window_of(
    sample: torch.Tensor, start: np.ndarray, shape: np.ndarray, border: Border, index: int
) -> torch.Tensor:
    if isinstance(border, Fill):
        window = border.tensor(index, shape.tolist(), sample.device).contiguous()
        low, high = np.maximum(start, 0), np.minimum(start + shape, sample.shape)
        if (low < high).all():
            inside = sample[tuple(map(slice, low, high))]
            window[tuple(map(slice, low - start, high - start))] = inside
        return window
    for axis, (first, size) in enumerate(zip(start.tolist(), shape.tolist(), strict=True)):
        if 0 <= first <= sample.shape[axis] - size:
            sample = sample.narrow(axis, first, size)
        else:
            places = fold(np.arange(first, first + size), sample.shape[axis], border)
            sample = sample.index_select(axis, torch.tensor(places, device=sample.device))
    return sample


def _gather(chain: Chain, start: np.ndarray, shapes: np.ndarray, border: Border) -> Chain:
    batch = chain.compute()
    result, output = common.host_output(chain, shapes, chain.dtype)
    if not len(output):
        return result
    owners, coordinates = common.grid(shapes)
    places, inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, coordinate in enumerate(coordinates):
        at, extent = coordinate + start[:, axis][owners], batch.shapes[:, axis][owners]
        if isinstance(border, Fill):
            inside = inside & (at >= 0) & (at < extent)
        else:
            at = fold(at, extent, border)
        places = places * extent + at
    places, source = places + batch.offsets[owners], common.bits(batch.data).numpy()
    output = output.reshape(places.shape)
    if isinstance(border, Fill):
        output[...] = border.at(owners, coordinates)
        output[inside] = source[places[inside]]
    else:
        output[...] = source[places]
    return result
