"""Multiplies along an axis by a matrix, in float32 whatever torch's settings for products are."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._kernels.limits import require_int_offsets
from torchdali._runtime.batch import starts_of, volumes

_KERNEL = Kernel("audio_bands.cu", (Entry("sum_bands", 2048),))


class Bands:
    """A matrix without the zeros at the ends of its rows."""

    def __init__(self, matrix: np.ndarray) -> None:
        is_used = matrix != 0
        has_begun = np.logical_or.accumulate(is_used, axis=1)
        inside = has_begun & np.logical_or.accumulate(is_used[:, ::-1], axis=1)[:, ::-1]
        lengths, weights = inside.sum(axis=1), matrix[inside].astype(np.float32)
        firsts, starts = (~has_begun).sum(axis=1), starts_of(lengths)
        rows = np.stack([firsts, lengths, 3 * len(matrix) + starts], axis=1).astype(np.int32)
        self.outputs = len(matrix)
        self.table = np.append(rows, weights.view(np.int32))
        self._bags = [
            torch.tensor(part, device="cpu") for part in (inside.nonzero()[1], starts, weights)
        ]

    def times(self, columns: torch.Tensor) -> torch.Tensor:
        indices, starts, weights = (part.to(columns.device) for part in self._bags)
        return functional.embedding_bag(
            indices, columns, starts, mode="sum", per_sample_weights=weights
        )


def multiply(data: Chain, axis: int, bands_for: Callable[[int], Bands]) -> Chain:
    """``bands_for`` gives the matrix for an extent of the axis."""
    jobs, inputs = _KERNEL.jobs(len(data)), data.shapes[:, axis]
    extents = sorted(set(inputs.tolist()))
    matrices, kinds = [*map(bands_for, extents)], np.searchsorted(extents, inputs)
    shapes = data.shapes.copy()
    shapes[:, axis] = jobs["outputs"] = np.array([bands.outputs for bands in matrices])[kinds]
    require_int_offsets(np.maximum(shapes, data.shapes))
    jobs["count"], jobs["inputs"] = volumes(shapes), inputs
    jobs["columns"] = volumes(shapes[:, axis + 1 :])
    if len(matrices) > 1:
        jobs["table"] = starts_of(np.array([bands.table.nbytes for bands in matrices]))[kinds]

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        moved = sample.float().movedim(axis, 0)
        result = matrices[kinds[index]].times(moved[..., None].flatten(1).contiguous())
        return result.reshape(-1, *moved.shape[1:]).movedim(0, axis)

    table = np.concatenate([bands.table for bands in matrices])
    return data.then(_KERNEL, jobs, twin, shapes=shapes, dtype=torch.float32, table=table)
