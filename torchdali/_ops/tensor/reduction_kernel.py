"""Sums, minima and maxima along any axes."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from torchdali._kernels.broadcasting import broadcast_indices, is_small_on_host
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, THREADS, Entry, Kernel
from torchdali._ops.tensor import expression, reduction_host
from torchdali._runtime.batch import Batch, starts_of, volumes
from torchdali._runtime.dtypes import convert, to_numpy_type

_STEPS, _IN_FLIGHT = 128, 16  # As in reduction.cu.
_KERNEL = Kernel(
    "reduction.cu", (Entry("reduce_chunks", THREADS * _STEPS), Entry("combine_chunks", 1 << 19))
)
# These two pass over NaN, as DALI does.
_UFUNCS: dict[str, np.ufunc] = {"SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}


@dataclass(frozen=True)
class Reduction:
    """Combines ``element - centre``, or its square; then divides; then takes the root.

    Attributes:
        centres: on the data's device; for each sample one, or one for each element of its result.
        divisors: one for each sample.
    """

    combine: Literal["SUM", "MIN", "MAX"]
    dtype: torch.dtype
    squares: bool = False
    centres: Batch | None = None
    divisors: np.ndarray | None = None
    root: bool = False

    def accumulators(self, source: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
        """The type for a few elements, and that for all."""
        if self.combine != "SUM":
            dtype = torch.float32 if source == torch.float16 else source
            return dtype, dtype
        if not source.is_floating_point and self.centres is None:
            if source.itemsize <= (1 if self.squares else 2):
                return torch.int32, torch.int64
            if not self.dtype.is_floating_point and self.divisors is None and not self.squares:
                return torch.int64, torch.int64
        needs_double = source.itemsize == 8 or self.dtype.itemsize == 8
        return torch.float64 if needs_double else torch.float32, torch.float64


def reduced_shapes(shapes: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    reduced = shapes.copy()
    reduced[:, axes] = 1
    return reduced


def reduce(data: Chain, axes: tuple[int, ...], reduction: Reduction) -> Chain:
    """The result keeps the ``axes``, which must be in order, with an extent of 1."""
    shapes = reduced_shapes(data.shapes, axes)
    if is_small_on_host(data.device, data.sizes):
        data.workspace.paths.add("reduction.torch", len(data))
        return Chain.of(_reduce_small(data.compute().packed(), shapes, reduction), data.workspace)
    is_float_sum = reduction.combine == "SUM" and reduction.dtype == torch.float32
    if is_float_sum and reduction_host.takes(data, axes, reduction.centres):
        terms = reduction.centres, reduction.squares
        return reduction_host.sums(data, axes, *terms, reduction.divisors, reduction.root)
    # Neighbouring axes are reduced as one.
    groups = itertools.groupby(range(data.ndim), axes.__contains__)
    runs = [tuple(run) for is_reduced, run in groups if is_reduced] or [()]
    if len(runs) == 1 or not data.has_kernels:
        return _one_pass(data, axes, reduction)
    if reduction.centres is not None:
        data = _squared_differences(data, reduction.centres, shapes)
        reduction = replace(reduction, squares=False, centres=None)
    exact = reduction.accumulators(data.dtype)[1]
    if exact == torch.float64 and 8 not in (data.dtype.itemsize, reduction.dtype.itemsize):
        exact = torch.float32
    exact = data.dtype if reduction.combine != "SUM" else exact
    for run in runs[:0:-1]:
        data = _one_pass(data, run, Reduction(reduction.combine, exact, reduction.squares))
        reduction = replace(reduction, squares=False)
    return _one_pass(data, runs[0], reduction)


def _squared_differences(data: Chain, centres: Batch, shapes: np.ndarray) -> Chain:
    dtype = torch.float64 if data.dtype.itemsize == 8 else torch.float32
    function = expression.Function(
        "squared_difference", C_TYPES[dtype], dtype, lambda a, b: (a.to(dtype) - b.to(dtype)) ** 2
    )
    operands = data, centres.reshape(np.where(centres.sizes[:, None] == 1, 1, shapes), "")
    structure = data.shapes, data.layout, data.device, data.workspace
    return Chain.of(expression.apply(function, operands, *structure), data.workspace)


def _one_pass(data: Chain, axes: tuple[int, ...], reduction: Reduction) -> Chain:
    """The kernel needs ``axes`` to be neighbours; the reference does not."""
    first, end = (axes[0], axes[-1] + 1) if axes else (data.ndim, data.ndim)
    jobs, centres = _KERNEL.jobs(len(data)), reduction.centres
    slabs, rows, columns = map(volumes, np.split(data.shapes, (first, end), axis=1))
    lanes = np.maximum(np.minimum(rows // _IN_FLIGHT, THREADS // np.maximum(columns, 1)), 1)
    chunks = np.maximum(-(-rows // (lanes * _STEPS)), 1)
    jobs["slabs"], jobs["rows"], jobs["columns"] = slabs, rows, columns
    jobs["lanes"], jobs["chunks"] = lanes, chunks
    partial, total = reduction.accumulators(data.dtype)
    jobs["scratch"] = (chunks > 1) * chunks * slabs * columns * total.itemsize
    if reduction.divisors is not None:
        jobs["divisor"], jobs["root"] = reduction.divisors, reduction.root
    kernel = _KERNEL.variant(
        COMBINE=reduction.combine,
        SQUARES=int(reduction.squares),
        DIVIDES=int(reduction.divisors is not None),
        PARTIAL=C_TYPES[partial],
        TOTAL=C_TYPES[total],
    )
    if centres is not None:
        jobs["centres"], jobs["centre_step"] = centres.addresses, centres.sizes != 1
        kernel = kernel.variant(CENTRE=C_TYPES[centres.dtype])
    shapes = reduced_shapes(data.shapes, axes)
    own_centres = [] if centres is None or data.has_kernels else centres.samples()

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        # In NumPy, which has reductions for every type.
        centre = None
        if own_centres:
            centre = own_centres[index].cpu().numpy()
            centre = centre.reshape(() if centre.size == 1 else shapes[index])
        values = _terms(sample.cpu().numpy(), centre, reduction, partial)
        options = {"dtype": to_numpy_type(total), "initial": _neutral(reduction, sample.dtype)}
        for axis in axes:  # From the outside in, NumPy's inner loops stay long.
            values = _UFUNCS[reduction.combine].reduce(values, axis, keepdims=True, **options)
        return _finish(values, jobs["divisor"][index], reduction).to(sample.device)

    work = slabs * np.maximum(rows, 1) * columns
    return data.then(
        kernel, jobs, reference, shapes=shapes, dtype=reduction.dtype, work=work, keep=centres
    )


def _reduce_small(data: Batch, shapes: np.ndarray, reduction: Reduction) -> Batch:
    sizes, centres = volumes(shapes), None
    targets = broadcast_indices(shapes, starts_of(sizes), data.shapes)
    if (given := reduction.centres) is not None:
        indices = broadcast_indices(given.sizes[:, None], given.offsets, sizes[:, None])
        centres = given.data.numpy()[indices[targets]]
    partial, total = reduction.accumulators(data.dtype)
    totals = np.full(sizes.sum(), _neutral(reduction, data.dtype), to_numpy_type(total))
    terms = _terms(data.data.numpy(), centres, reduction, partial).astype(totals.dtype, copy=False)
    with np.errstate(all="ignore"):
        _UFUNCS[reduction.combine].at(totals, targets, terms)
    divisors = None if reduction.divisors is None else reduction.divisors.repeat(sizes)
    return Batch(_finish(totals, divisors, reduction), shapes, data.layout, data.sources)


def _neutral(reduction: Reduction, source: torch.dtype) -> Any:
    if reduction.combine == "SUM" or source == torch.bool:
        return reduction.combine == "MIN"
    limits = torch.finfo(source) if source.is_floating_point else torch.iinfo(source)
    return limits.max if reduction.combine == "MIN" else limits.min


def _terms(
    values: np.ndarray, centres: np.ndarray | None, reduction: Reduction, partial: torch.dtype
) -> np.ndarray:
    dtype = to_numpy_type(partial)
    with np.errstate(all="ignore"):
        if centres is not None:
            values = np.subtract(values, centres, dtype=dtype)
        return np.square(values, dtype=dtype) if reduction.squares else values


def _finish(totals: np.ndarray, divisors: Any, reduction: Reduction) -> torch.Tensor:
    if reduction.divisors is not None:
        with np.errstate(all="ignore"):
            totals = np.divide(totals, divisors, dtype=np.float64)
            totals = np.sqrt(totals) if reduction.root else totals
    elif totals.dtype.kind != "f" and not reduction.dtype.is_floating_point:
        totals = totals.astype(to_numpy_type(reduction.dtype))  # Sums of integers wrap.
    return convert(torch.tensor(totals, device="cpu"), reduction.dtype)
