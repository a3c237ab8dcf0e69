"""The two structural steps that do look at values: converting a slice, and one-hot encoding."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._ops.structure.copying import common
from torchdali._runtime.batch import starts_of, unfold, volumes
from torchdali._runtime.dtypes import convert

_TRUNCATE = Kernel("copy_truncated.cu", (Entry("copy_truncated", 16384),))
_ONE_HOT = Kernel("one_hot.cu", (Entry("one_hot", 8192),))


def truncate_to(chain: Chain, dtype: torch.dtype) -> Chain:
    """Convert, and saturate. On the way to integers, fractions are dropped instead of rounded."""
    if dtype == chain.dtype:
        return chain
    drops_fractions = chain.dtype.is_floating_point and not dtype.is_floating_point

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        return convert(sample.trunc() if drops_fractions else sample, dtype)

    if common.is_on_host(chain):
        batch = chain.compute().packed()
        return Chain.of(batch.with_data(twin(0, batch.data)), chain.workspace)
    jobs = _TRUNCATE.jobs(len(chain))
    jobs["count"] = chain.sizes
    return chain.then(_TRUNCATE, jobs, twin, dtype=dtype)


def one_hot(chain: Chain, classes: int, axis: int, on_off: np.ndarray, dtype: torch.dtype) -> Chain:
    """New samples without a layout, with ``classes`` entries along a new ``axis``.

    Args:
        on_off: the bits of the values for a label's class, and for the others.
    """
    shapes = np.insert(chain.shapes, axis, classes, axis=1)
    sizes, inner = volumes(shapes), volumes(chain.shapes[:, axis:])
    if common.is_on_host(chain):
        labels = chain.compute().elements().astype(np.float64)
        owners, places = unfold(chain.shapes, chain.ndim)
        known = (labels > -1) & (labels < classes)
        owners, labels = owners[known], labels[known].astype(np.int64)
        outer, within = np.divmod(places[known], step := inner[owners])
        result, output = common.host_output(chain, shapes, dtype)
        output[:] = on_off[1]
        output[starts_of(sizes)[owners] + (outer * classes + labels) * step + within] = on_off[0]
        return result

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        labels = sample.double().trunc().reshape(-1, 1, int(inner[index]))
        on, off = torch.tensor(on_off, device=sample.device)
        matches = labels == torch.arange(classes, device=sample.device)[:, None]
        return torch.where(matches, on, off).view(dtype)

    if not common.fits_kernels(1, sizes):
        return chain.then(None, sizes, twin, shapes=shapes, dtype=dtype, layout="")
    jobs = _ONE_HOT.jobs(len(chain))
    jobs["count"], jobs["classes"], jobs["inner"] = sizes, classes, inner
    jobs["on"], jobs["off"] = on_off
    kernel = _ONE_HOT.variant(SOURCE=C_TYPES[chain.dtype], TARGET=common.BITS_TYPES[dtype.itemsize])
    return chain.then(kernel, jobs, twin, shapes=shapes, dtype=dtype, layout="")
