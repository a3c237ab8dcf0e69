"""Resamples tensors of any rank one axis at a time, with float32 between the passes."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from torchdali._image.sampler.sampling_plan import Resampling
from torchdali._image.sampler.sampling_reference import filter_taps
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import volumes
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.errors import require

_KERNEL = Kernel("axis_resampling.cu", (Entry("tabulate_taps", 0), Entry("resample_axis", 8192)))
_NEAREST, _GAUSSIAN = DALIInterpType.INTERP_NN.value, DALIInterpType.INTERP_GAUSSIAN.value


def resample_axes(
    data: Chain,
    axes: list[int],
    plan: Resampling,
    size: np.ndarray,
    last_axes: np.ndarray | None = None,
) -> Chain:
    """``plan`` and ``size`` have a column for each of ``axes``.

    Args:
        last_axes: the column of each sample that breaks ties as an image's width does.
    """
    rows, extent = np.arange(len(data)), data.shapes[:, axes]
    anchor = np.broadcast_to(plan.anchor, size.shape)
    last_axes = np.full(len(rows), len(axes) - 1) if last_axes is None else last_axes
    unchanged = (size == extent) & (plan.step == 1) & (plan.origin == -anchor)
    unchanged &= plan.filter != _GAUSSIAN
    plan = replace(plan, filter=np.where(unchanged, _NEAREST, plan.filter), anchor=anchor)
    # What shrinks most goes first, to leave the least for the later passes.
    order = np.where(unchanged, np.inf, size / np.maximum(extent, 1)).argsort(axis=1, kind="stable")
    passes = max(int((~unchanged).sum(axis=1).max()), 1)
    final_type = data.dtype if plan.quantise else torch.float32
    final_shapes = data.shapes.copy()
    final_shapes[:, axes] = size
    # In this order, no pass makes more than the larger of these two.
    require_int_offsets(data.shapes)
    require_int_offsets(final_shapes)
    for index, columns in enumerate(order.T[:passes]):
        dtype = final_type if index == passes - 1 else torch.float32
        where = rows, columns
        data = _pass(
            data, np.take(axes, columns), plan, where, size[where], columns == last_axes, dtype
        )
    return data


def _pass(
    data: Chain,
    axis: np.ndarray,
    plan: Resampling,
    where: tuple[np.ndarray, np.ndarray],
    size: np.ndarray,
    is_last_axis: np.ndarray,
    dtype: torch.dtype,
) -> Chain:
    """Each sample has its own ``axis``, whose entries in ``plan`` are at ``where``."""
    shapes, offsets = data.shapes.copy(), np.arange(data.ndim) - axis[:, None]
    # The other axes settle ties by a running sum, which takes quadratic time in the kernel.
    is_last_axis = is_last_axis | (size > 1 << 15)
    jobs = _KERNEL.jobs(len(data))
    jobs["extent"], jobs["size"], jobs["is_last_axis"] = shapes[where[0], axis], size, is_last_axis
    shapes[where[0], axis] = size
    jobs["outer"] = volumes(np.where(offsets < 0, shapes, 1))
    jobs["inner"] = volumes(np.where(offsets > 0, shapes, 1))
    for name in ("origin", "step", "radius", "filter", "anchor"):
        jobs[name] = getattr(plan, name)[where]
    counts = np.where(jobs["filter"] == _NEAREST, 1, np.ceil(2 * jobs["radius"])).astype(np.int64)
    require(size * (counts + 1) < 2**31, lambda i: f"an extent of {jobs['extent'][i]} is too large")
    jobs["taps"], jobs["scratch"] = counts, 4 * size * (counts + 1)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        outer, extent, inner, anchor = jobs[["outer", "extent", "inner", "anchor"]][index].item()
        entry = index, int(where[1][index])
        taps, weights = filter_taps(plan, entry, np.arange(size[index]), is_last_axis[index])
        taps = (taps + anchor).clip(0, extent - 1)
        lines = sample.reshape(outer, extent, inner).transpose(0, 1).reshape(extent, -1).float()
        # A weighted sum of rows, without a copy of them for each tap.
        sums = functional.embedding_bag(
            torch.from_numpy(taps).to(sample.device),
            lines.contiguous(),
            per_sample_weights=torch.from_numpy(weights).to(sample.device),
            mode="sum",
        )
        sums = sums if dtype.is_floating_point else sums.round_()
        return sums.view(-1, outer, inner).transpose(0, 1)

    return data.then(_KERNEL, jobs, reference, shapes=shapes, dtype=dtype)
