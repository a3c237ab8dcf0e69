"""Copies with fill values in some boxes."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._ops.structure.copying.fills import Fill
from torchdali._runtime.batch import owners_of, starts_of, volumes

_KERNEL = Kernel("copy_erased.cu", (Entry("copy_erased", 32768),))


def copy_erased(
    chain: Chain, counts: np.ndarray, start: np.ndarray, size: np.ndarray, fill: Fill
) -> Chain:
    """``start`` and ``size`` have ``counts`` rows for each sample, of boxes that lie within it."""
    shapes, sizes, itemsize = chain.shapes, chain.sizes, chain.dtype.itemsize
    owners, firsts = owners_of(counts), starts_of(counts)
    if common.is_made_at_once(chain, sizes):
        return _scatter(chain, owners, start, size, fill)

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        result = common.bits(sample).clone()
        values = fill.tensor(index, list(sample.shape), sample.device)
        for box in range(firsts[index], firsts[index] + counts[index]):
            region = tuple(map(slice, start[box], start[box] + size[box]))
            result[region] = values[region]
        return result.view(sample.dtype)

    extents = shapes[owners]
    is_whole = [bool(column.all()) for column in (size == extents).T]
    fill.keep_apart(is_whole)
    groups = common.whole_groups(is_whole)
    if len(groups) > common.MAX_RANK or not common.fits_kernels(itemsize, sizes):
        return chain.then(None, sizes, twin)
    rank = max(len(groups), 2)
    jobs, spans = _KERNEL.jobs(len(chain)), np.empty((len(owners), rank, 2), np.int32)
    spans[:, -1] = 0, 1
    for place, axes in enumerate(groups):
        unit = volumes(shapes[:, axes.start + 1 : axes.stop]) * (1 if place else itemsize)
        jobs["size"][:, place] = shapes[:, axes.start] * unit
        unit = unit[owners]
        spans[:, place, 0] = start[:, axes.start] * unit
        spans[:, place, 1] = size[:, axes.start] * unit
    patterns = fill.describe(jobs, groups)
    jobs["bytes"], jobs["boxes"] = sizes * itemsize, counts
    jobs["boxes_at"] = patterns.nbytes + firsts * (rank * 2 * spans.itemsize) - jobs["table"]
    table = np.concatenate([patterns, spans.ravel().view(np.uint8)])
    kernel = common.of_size(_KERNEL, 1, RANK=rank)
    return chain.then(kernel, jobs, twin, work=jobs["bytes"], table=table)


def _scatter(
    chain: Chain, owners: np.ndarray, start: np.ndarray, size: np.ndarray, fill: Fill
) -> Chain:
    batch = chain.compute().packed()
    result, output = common.host_output(chain, batch.shapes, batch.dtype)
    output[:] = common.bits(batch.data).numpy()
    boxes, within = common.grid(size)
    samples, places = owners[boxes], np.zeros((), np.int64)
    coordinates = [at + first[boxes] for at, first in zip(within, start.T, strict=True)]
    for coordinate, extent in zip(coordinates, batch.shapes.T, strict=True):
        places = places * extent[samples] + coordinate
    output[places + batch.offsets[samples]] = fill.at(samples, coordinates)
    return result.reshape(batch.shapes, batch.layout)
