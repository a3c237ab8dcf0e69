"""Copies that change the type of the values, as slices and crops do."""

import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._runtime.dtypes import convert

_TRUNCATE = Kernel("copy_truncated.cu", (Entry("copy_truncated", 16384),))


def truncate_to(chain: Chain, dtype: torch.dtype) -> Chain:
    """Convert, and saturate. On the way to integers, fractions are dropped instead of rounded."""
    if dtype == chain.dtype:
        return chain
    drops_fractions = chain.dtype.is_floating_point and not dtype.is_floating_point

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        return convert(sample.trunc() if drops_fractions else sample, dtype)

    if common.is_on_host(chain):
        batch = chain.compute().packed()
        return Chain.of(batch.with_data(reference(0, batch.data)), chain.workspace)
    jobs = _TRUNCATE.jobs(len(chain))
    jobs["count"] = chain.sizes
    return chain.then(_TRUNCATE, jobs, reference, dtype=dtype)
