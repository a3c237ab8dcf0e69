"""The values that padding and erasing write, and copies that have them in some boxes."""

from dataclasses import dataclass

import numpy as np
import torch

from torchdali._kernels import host
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._runtime.batch import owners_of, starts_of, volumes
from torchdali._runtime.dtypes import to_numpy_type

_ERASE = Kernel("copy_erased.cu", (Entry("copy_erased", 32768),))
_ON_HOST = host.HostKernel("erase.c", "erase_boxes")
_MARGIN = 32  # As in runs.cuh.


def bits_of(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Numbers as elements of a type. As in C, integers lose their fractions and wrap round."""
    with np.errstate(invalid="ignore", over="ignore"):
        if not dtype.is_floating_point and dtype != torch.bool:
            values = values.astype(np.int64)
        return common.bits(torch.from_numpy(values.astype(to_numpy_type(dtype)))).numpy()


@dataclass
class Fill:
    """
    Attributes:
        values: the bits of the values, in one row for all samples or in a row for each.
        axis: the axis that a row runs along, unless it has a single value.
    """

    values: np.ndarray
    axis: int | None = None

    def at(self, owners: np.ndarray, coordinates: list[np.ndarray]) -> np.ndarray:
        rows = owners if len(self.values) > 1 else 0
        return self.values[rows, 0 if self.axis is None else coordinates[self.axis]]

    def tensor(self, index: int, shape: list[int], device: torch.device) -> torch.Tensor:
        """One sample that has nothing but fill values, as a view."""
        row = torch.tensor(self.values[index % len(self.values)], device=device)
        after = 0 if self.axis is None else len(shape) - 1 - self.axis
        return row.reshape(-1, *[1] * after).expand(shape)

    def keep_apart(self, is_whole: list[bool]) -> None:
        """The kernels need the coordinate along ``axis``, unless it is the innermost."""
        if self.axis is not None and self.axis < len(is_whole) - 1:
            is_whole[self.axis] = is_whole[self.axis + 1] = False

    def describe(self, jobs: np.ndarray, groups: list[range]) -> np.ndarray:
        """Set the jobs' fields for ``struct Fill``, and return its table."""
        group = next((i for i, axes in enumerate(groups) if self.axis in axes), 0)
        values = self.values[:, :, None] if group else self.values[:, None]
        periods = np.ascontiguousarray(values).view(np.uint8)
        period = periods.shape[2]
        table = periods.take(np.arange((period + 2 * _MARGIN + 15) & -16) - _MARGIN, 2, mode="wrap")
        jobs["fill_axis"], jobs["fill_period"] = group or -1, period
        if len(table) > 1:
            jobs["table"] = np.arange(len(table)) * table[0].nbytes
        return table.ravel()


def copy_erased(
    chain: Chain, counts: np.ndarray, start: np.ndarray, size: np.ndarray, fill: Fill
) -> Chain:
    """``start`` and ``size`` have ``counts`` rows for each sample, of boxes that lie within it."""
    shapes, sizes, itemsize = chain.shapes, chain.sizes, chain.dtype.itemsize
    owners, firsts = owners_of(counts), starts_of(counts)
    if common.is_made_at_once(chain, sizes):
        return _scatter(chain, owners, start, size, fill)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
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
        return chain.then(None, sizes, reference)
    rank = max(len(groups), 2)
    is_on_host = host.suits(chain)
    jobs = (_ON_HOST if is_on_host else _ERASE).jobs(len(chain))
    spans = np.empty((len(owners), rank, 2), np.int32)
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
    if is_on_host:
        jobs["rank"] = rank
        return _ON_HOST.apply(chain, jobs, shapes, chain.dtype, table=table)
    kernel = common.of_size(_ERASE, 1, RANK=rank)
    return chain.then(kernel, jobs, reference, work=jobs["bytes"], table=table)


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
