"""One-hot encoding."""

import numpy as np
import torch

from torchdali._graph.arguments import Amount, DType, Letter
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._ops.structure.axes import axis_index
from torchdali._ops.structure.base import Structural, with_new_axes
from torchdali._ops.structure.copying import common
from torchdali._ops.structure.copying.fills import bits_of
from torchdali._runtime.batch import Batch, starts_of, unfold, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType

_KERNEL = Kernel("one_hot.cu", (Entry("one_hot", 8192),))


class OneHot(Structural, path="OneHot"):
    """Turns each label into ``num_classes`` values: ``on_value`` at its index, else ``off_value``.

    A label that is no class gives ``off_value`` throughout.

    Args:
        axis: where the new axis goes. By default it is the last, or the only one if every sample
            of the batch has a single label.
        axis_name: its letter. Without one the output has no layout.
    """

    num_classes: Amount = 0
    axis: int = -1
    axis_name: Letter | None = None
    dtype: DType = DALIDataType.FLOAT
    on_value: float = 1.0
    off_value: float = 0.0

    uses_batch_maxima = True

    def run(self, call: Call, labels: Batch | Deferred) -> Chain:
        chain = Chain.of(labels, call.workspace)
        several = call.batch_maxima(chain.sizes != 1) | self.has("axis")
        if several.any() and not several.all():
            raise ValueError("the batches get different ranks, so each must run alone")
        if not several.any():
            chain = chain.reshape(chain.shapes[:, :0], "")
        axis = axis_index(self.axis, chain.ndim + 1)
        layout = with_new_axes(chain.layout, chain.ndim, [axis], self.axis_name or "")
        return self._encode(chain, axis, layout)

    def _encode(self, chain: Chain, axis: int, layout: str) -> Chain:
        classes, dtype = self.num_classes, to_torch_type(self.dtype)
        on_off = bits_of(np.array([self.on_value, self.off_value], np.float32), dtype)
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
            places = (outer * classes + labels) * step + within
            output[starts_of(sizes)[owners] + places] = on_off[0]
            return result.reshape(shapes, layout)

        def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
            labels = sample.double().trunc().reshape(-1, 1, int(inner[index]))
            on, off = torch.tensor(on_off, device=sample.device)
            matches = labels == torch.arange(classes, device=sample.device)[:, None]
            return torch.where(matches, on, off).view(dtype)

        if not common.fits_kernels(1, sizes):
            return chain.then(None, sizes, reference, shapes=shapes, dtype=dtype, layout=layout)
        jobs = _KERNEL.jobs(len(chain))
        jobs["count"], jobs["classes"], jobs["inner"] = sizes, classes, inner
        jobs["on"], jobs["off"] = on_off
        target = common.BITS_TYPES[dtype.itemsize]
        kernel = _KERNEL.variant(SOURCE=C_TYPES[chain.dtype], TARGET=target)
        return chain.then(kernel, jobs, reference, shapes=shapes, dtype=dtype, layout=layout)
