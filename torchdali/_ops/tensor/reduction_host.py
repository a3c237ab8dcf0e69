"""Sums and standardising in the C helper, for the usual types and neighbouring axes."""

import numpy as np
import torch

from torchdali._kernels import host
from torchdali._kernels.chain import Chain
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred

_SUM = host.HostKernel("reduction.c", "sum_columns")
_STANDARDISE = host.HostKernel("reduction.c", "standardise_columns")


def takes(data: Batch | Deferred, axes: tuple[int, ...], *statistics: Batch | None) -> bool:
    return (
        host.suits(data)
        and bool(axes)
        and axes == tuple(range(axes[0], axes[-1] + 1))
        and all(each is None or each.dtype == torch.float32 for each in statistics)
    )


def _jobs(data: Chain, axes: tuple[int, ...], centres: Batch | None) -> np.ndarray:
    jobs = _SUM.jobs(len(data))
    parts = np.split(data.shapes, (axes[0], axes[-1] + 1), axis=1)
    jobs["slabs"], jobs["rows"], jobs["columns"] = map(volumes, parts)
    if centres is not None:
        jobs["centres"], jobs["centre_step"] = centres.addresses, centres.sizes != 1
    return jobs


def sums(
    data: Chain,
    axes: tuple[int, ...],
    centres: Batch | None,
    squares: bool,
    divisors: np.ndarray | None,
    root: bool,
) -> Chain:
    """In float32; see ``Reduction``."""
    jobs, shapes = _jobs(data, axes, centres), data.shapes.copy()
    jobs["squares"], jobs["divisor"], shapes[:, axes] = squares, 1, 1
    if divisors is not None:
        jobs["divisor"], jobs["root"] = divisors, root
    return _SUM.apply(data, jobs, shapes, torch.float32, keep=centres)


def standardised(
    data: Chain,
    axes: tuple[int, ...],
    means: Batch,
    factors: Batch,
    shift: float,
    dtype: torch.dtype,
) -> Chain:
    jobs = _jobs(data, axes, means)
    jobs["factors"], jobs["factor_step"] = factors.addresses, factors.sizes != 1
    jobs["shift"] = shift
    return _STANDARDISE.apply(data, jobs, data.shapes, dtype, keep=(means, factors))
