"""What the warps share: filters, output sizes and matrices."""

from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import Floats
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, as_sequences
from torchdali._graph.node import DataNode
from torchdali._kernels import cuda
from torchdali._kernels.chain import Chain
from torchdali._ops.chained import ChainOperator
from torchdali._ops.geometry.matrices import (
    TakesMatrices,
    inverses,
    of_argument,
    on_host,
    require_shape,
)
from torchdali._ops.geometry.warp_kernel import LARGEST_EXTENT
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.errors import require, require_values

_TAPS = {
    DALIInterpType.INTERP_NN: 1,
    DALIInterpType.INTERP_LINEAR: 2,
    DALIInterpType.INTERP_CUBIC: 4,
}


def taps_of(interpolation: DALIInterpType, most: int = 4) -> int:
    """The width of a filter."""
    known = {kind: taps for kind, taps in _TAPS.items() if taps <= most}
    if interpolation not in known:
        names = ", ".join(kind.name for kind in known)
        raise ValueError(f"the interpolation must be one of {names}, but is {interpolation.name}")
    return known[interpolation]


def as_float32(batch: Batch) -> Batch:
    return batch.with_data(batch.data.to(torch.float32))


def is_given(value: object) -> bool:
    """DALI's default for a list is an empty one."""
    return value is not None and not (isinstance(value, tuple) and not value)


class SizedWarp(ChainOperator):
    size: Floats | DataNode | None = None

    # DALI's affine warps round a size of plain numbers, but cut off an array's or a node's.
    truncates_sizes: ClassVar[bool] = True

    def _assign(self, arguments: dict[str, Any]) -> None:
        size = arguments.get("size")
        if self.truncates_sizes and isinstance(size, np.ndarray | torch.Tensor):
            arguments = arguments | {"size": size // 1}
        super()._assign(arguments)

    def extents(self, call: Call, sources: np.ndarray) -> np.ndarray:
        """Of each sample's result: ``size``, or else those of its source."""
        if not is_given(self.size):
            return sources
        sizes = call.vectors("size", sources.shape[1], np.float64)
        truncates = self.truncates_sizes and "size" in call.arguments
        may_be_zero = truncates or not self.truncates_sizes
        fit = (sizes >= 0 if may_be_zero else sizes > 0) & (sizes <= LARGEST_EXTENT)
        require_values(fit, "`size` must be positive and at most 2^23", sizes)
        return (sizes if truncates else np.maximum(sizes + 0.5, 1)).astype(np.int64)


class MatrixWarp(SizedWarp, TakesMatrices):
    matrix: Floats | DataNode | None = None
    inverse_map: bool = True

    optional_inputs = ("matrices",)
    data_inputs = 1

    def frames_to_warp(self, call: Call, images: Batch | Deferred, matrices: Batch | None) -> Chain:
        return Chain.of(as_sequences(self.chain(call, images), matrices), call.workspace)

    def matrices(
        self, frames: Frames, given: Batch | None, shape: tuple[int, int]
    ) -> np.ndarray | Batch:
        """From the target to the source, for each frame. Those on the GPU stay there."""
        if is_given(self.matrix) == (given is not None):
            raise ValueError("give the matrix either as the second input or as `matrix`")
        if given is None:
            matrices = of_argument(frames, "matrix", shape)
        elif given.device == frames.device and cuda.is_available(given.device):
            return self.on_device(frames.spread(given, "matrix"), shape)
        else:
            matrices = on_host(frames.spread(given, "matrix"), shape, "the matrix")
        require(np.isfinite(matrices), lambda i: f"the matrix {matrices[i].tolist()} is not finite")
        if self.inverse_map:
            return matrices
        with np.errstate(all="ignore"):
            inverted = inverses(matrices.astype(np.float64)).astype(np.float32)
        require(np.isfinite(inverted), lambda i: f"the matrix {matrices[i].tolist()} is singular")
        return inverted

    def on_device(self, batch: Batch, shape: tuple[int, int]) -> Batch:
        require_shape(batch, shape, "the matrix")
        batch = as_float32(batch)
        if self.inverse_map or not len(batch):
            return batch
        values, size = batch.data, shape[0] * shape[1]
        if not batch.is_packed:
            starts = Batch.from_numpy(batch.offsets).to(batch.device).data
            values = values.unfold(0, size, 1)[starts]
        return Batch.from_dense(inverses(values.reshape(-1, *shape).double()).float())
