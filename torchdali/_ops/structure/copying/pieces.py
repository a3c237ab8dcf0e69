"""Copies that put their targets together from several inputs, or from reordered frames."""

from collections.abc import Sequence

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._ops.structure.copying.strided import are_channels, channel_jobs
from torchdali._runtime.batch import Batch, owners_of, starts_of, volumes

_KERNEL = common.of_size(Kernel("copy_pieces.cu", (Entry("copy_pieces", 32768),)), 1)
_PIECE = np.dtype([("address", "i8"), ("start", "i4"), ("length", "i4")])


def join_rows(
    chain: Chain, others: Sequence[Batch], rows: np.ndarray, widths: np.ndarray, shapes: np.ndarray
) -> Chain:
    """Takes samples as matrices and puts them side by side, as new samples without a layout.

    Args:
        rows: of each sample's matrices.
        widths: with a column for each input, of which ``chain`` is the first.
    """
    ends, itemsize = widths.cumsum(axis=1), chain.dtype.itemsize
    starts, total = ends - widths, ends[:, -1]
    sizes = rows * total
    if common.is_on_host(chain) and common.is_uniform(widths) and common.is_uniform(rows):
        return _join_dense(chain, others, int(rows[0]), widths[0].tolist(), shapes)
    if common.is_made_at_once(chain, sizes):
        result, output = common.host_output(chain, shapes, chain.dtype)
        for batch, start, width in zip((chain.compute(), *others), starts.T, widths.T, strict=True):
            owners, (row, column) = common.grid(np.column_stack([rows, width]))
            places = (starts_of(sizes) + start)[owners] + row * total[owners] + column
            output[places.ravel()] = common.bits(batch.packed().data).numpy()
        return result
    offsets = [batch.offsets for batch in others]

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        parts = [sample.reshape(-1)]
        parts += [batch.data[at[index] :] for batch, at in zip(others, offsets, strict=True)]
        height = int(rows[index])
        matrices = [
            common.bits(part[: height * width]).view(height, width)
            for part, width in zip(parts, widths[index].tolist(), strict=True)
        ]
        return torch.cat(matrices, dim=1).view(sample.dtype)

    if not common.fits_kernels(itemsize, sizes):
        return chain.then(None, sizes, reference, shapes=shapes, layout="")
    addresses = np.column_stack([np.full(len(chain), ~0), *(batch.addresses for batch in others)])
    if are_channels(total, rows) and common.is_uniform(widths):
        inputs = np.arange(widths.shape[1]).repeat(widths[0])
        skipped = (np.arange(len(inputs)) - starts[0, inputs]) * itemsize
        addresses = addresses[:, inputs] + np.where(inputs, skipped, -skipped)
        kernel, jobs = channel_jobs(addresses, widths[0, inputs], rows, itemsize, planar=False)
        return chain.then(kernel, jobs, reference, shapes=shapes, layout="", keep=others)
    pieces = np.empty(widths.shape, _PIECE)
    pieces["address"] = addresses
    pieces["start"], pieces["length"] = starts * itemsize, widths * itemsize
    jobs = _jobs(np.full(len(chain), widths.shape[1]), rows, total * itemsize)
    work = sizes * itemsize
    return chain.then(
        _KERNEL, jobs, reference, shapes=shapes, layout="", work=work, table=pieces, keep=others
    )


def take_frames(chain: Chain, counts: np.ndarray, frames: np.ndarray) -> Chain:
    """``frames`` has ``counts`` indices into the first axis for each sample."""
    shapes, itemsize = chain.shapes.copy(), chain.dtype.itemsize
    shapes[:, 0] = counts
    sizes, firsts = volumes(shapes), starts_of(counts)
    owners = owners_of(counts)
    if common.is_made_at_once(chain, sizes):
        taken = chain.compute().frames(1).take(starts_of(chain.shapes[:, 0])[owners] + frames)
        result, output = common.host_output(chain, shapes, chain.dtype)
        output[:] = common.bits(taken.packed().data).numpy()
        return result.reshape(shapes, chain.layout)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        order = torch.tensor(frames[firsts[index] :][: counts[index]], device=sample.device)
        return common.bits(sample).index_select(0, order).view(sample.dtype)

    if not common.fits_kernels(itemsize, sizes):
        return chain.then(None, sizes, reference, shapes=shapes)
    lengths = (volumes(shapes[:, 1:]) * itemsize)[owners]
    pieces = np.empty(len(frames), _PIECE)
    pieces["address"], pieces["length"] = ~(frames * lengths), lengths
    pieces["start"] = (np.arange(len(frames)) - firsts[owners]) * lengths
    jobs = _jobs(counts, 1, sizes * itemsize)
    return chain.then(_KERNEL, jobs, reference, shapes=shapes, work=sizes * itemsize, table=pieces)


def _jobs(counts: np.ndarray, rows: np.ndarray | int, row_bytes: np.ndarray) -> np.ndarray:
    jobs = _KERNEL.jobs(len(counts))
    jobs["table"], jobs["pieces"] = starts_of(counts) * _PIECE.itemsize, counts
    jobs["rows"], jobs["row_bytes"] = rows, row_bytes
    return jobs


def _join_dense(
    chain: Chain, others: Sequence[Batch], rows: int, widths: list[int], shapes: np.ndarray
) -> Chain:
    result, output = common.host_output(chain, shapes, chain.dtype)
    height = len(chain) * rows
    matrices = [
        common.bits(batch.packed().data).numpy().reshape(height, width)
        for batch, width in zip((chain.compute(), *others), widths, strict=True)
    ]
    np.concatenate(matrices, axis=1, out=output.reshape(height, sum(widths)))
    return result
