"""What the copies share: their limits, their element types, and the route for small samples."""

import numpy as np
import torch

from torchdali._kernels.broadcasting import is_small_on_host
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import Batch, unfold, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert
from torchdali._runtime.memory import empty
from torchdali._runtime.workspace import Workspace

MAX_RANK = 6
# The kernels count in 32 bits, and add two such numbers. Larger samples take the torch code.
MAX_BYTES = 1 << 30
BITS_TYPES = {1: "u8", 2: "u16", 4: "u32", 8: "u64"}
# Torch cannot index with all of its types, but it can with one of each size.
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """A view that all of torch's functions support, whatever the type."""
    return tensor.view(INTEGERS[tensor.itemsize])


def of_size(kernel: Kernel, itemsize: int, **defines: str | int) -> Kernel:
    return kernel.variant(SOURCE=BITS_TYPES[itemsize], TARGET=BITS_TYPES[itemsize], **defines)


def fits_kernels(itemsize: int, *sizes: np.ndarray) -> bool:
    return all(int(size.max(initial=0)) * itemsize < MAX_BYTES for size in sizes)


def is_uniform(rows: np.ndarray) -> bool:
    return rows.tobytes() == rows[:1].tobytes() * len(rows)


def is_on_host(chain: Chain) -> bool:
    return chain.device.type == "cpu" and not chain.has_kernels


def is_made_at_once(chain: Chain, sizes: np.ndarray) -> bool:
    """Whether to make samples of these sizes with NumPy, instead of one by one or by a kernel."""
    return not chain.has_kernels and is_small_on_host(chain.device, sizes)


def copied(data: Batch | Deferred, workspace: Workspace) -> Chain:
    """The samples in memory of their own, end to end."""
    chain = Chain.of(data, workspace)
    if not is_made_at_once(chain, chain.sizes):
        return chain.copy()
    batch = chain.compute().packed()
    return Chain.of(batch.with_data(batch.data.clone()), workspace)


def grid(shapes: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sample and the coordinates of every element, in order, as arrays that broadcast."""
    if len(shapes) and is_uniform(shapes):
        owners, *coordinates = np.indices((len(shapes), *shapes[0].tolist()), sparse=True)
        return owners, coordinates
    owners, rest = unfold(shapes, shapes.shape[1])
    coordinates = []
    for extents in shapes.T[:0:-1]:
        rest, coordinate = np.divmod(rest, extents[owners])
        coordinates.append(coordinate)
    return owners, [rest, *coordinates[::-1]]


def host_output(chain: Chain, shapes: np.ndarray, dtype: torch.dtype) -> tuple[Chain, np.ndarray]:
    """New samples for those of ``chain``, and the array to write their bits to."""
    chain.workspace.paths.add("structure.batched", len(chain))
    data = empty(int(volumes(shapes).sum()), dtype, chain.device)
    return Chain.of(Batch(data, shapes, "", chain.sources), chain.workspace), bits(data).numpy()


def whole_groups(is_whole: list[bool]) -> list[range]:
    """Joins each axis that is taken whole to the one before it. The innermost group is first."""
    starts = [axis for axis, whole in enumerate(is_whole) if not axis or not whole]
    return [range(*ends) for ends in zip(starts, [*starts[1:], len(is_whole)], strict=True)][::-1]


_TRUNCATE = Kernel("copy_truncated.cu", (Entry("copy_truncated", 16384),))


def truncate_to(chain: Chain, dtype: torch.dtype) -> Chain:
    """Convert, and saturate. On the way to integers, fractions are dropped instead of rounded."""
    if dtype == chain.dtype:
        return chain
    drops_fractions = chain.dtype.is_floating_point and not dtype.is_floating_point

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        return convert(sample.trunc() if drops_fractions else sample, dtype)

    if is_on_host(chain):
        batch = chain.compute().packed()
        return Chain.of(batch.with_data(reference(0, batch.data)), chain.workspace)
    jobs = _TRUNCATE.jobs(len(chain))
    jobs["count"] = chain.sizes
    return chain.then(_TRUNCATE, jobs, reference, dtype=dtype)
