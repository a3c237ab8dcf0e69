"""Affine maps of points."""

from typing import Any

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying.common import is_on_host
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.dtypes import convert

_KERNEL = Kernel("points.cu", (Entry("transform_points", 24576),))
MOST_COORDINATES = 6
# Up to this many points in a frame, a matrix for each point costs less than a call for each frame.
_FEW_POINTS = 1024


def transform_points(
    points: Chain,
    frame_shapes: np.ndarray,
    matrices: np.ndarray,
    dtype: torch.dtype,
    is_diagonal: bool = False,
) -> Chain:
    """Apply one float32 matrix to each frame. Its last column is the offset."""
    outputs, inputs = matrices.shape[1], matrices.shape[2] - 1
    counts = volumes(frame_shapes) // max(inputs, 1)
    shapes = points.shapes.copy()
    # A sample whose points have no coordinates stays empty.
    shapes[:, -1] = outputs * (shapes[:, -1] > 0)

    def coordinates(values: Any, matrix: Any) -> list[Any]:
        """For arrays and tensors alike, with the kernel's order of sums."""
        return [
            sum(matrix[row, k] * values[:, k] for k in ([row] if is_diagonal else range(inputs)))
            + matrix[row, -1]
            for row in range(outputs)
        ]

    if is_on_host(points) and counts.sum() <= _FEW_POINTS * len(counts):
        values = points.compute().elements().astype(np.float32, copy=False)
        each = matrices.transpose(1, 2, 0).repeat(counts, axis=2)
        result = np.empty((each.shape[2], outputs), np.float32)
        with np.errstate(all="ignore"):
            for row, column in enumerate(coordinates(values.reshape(len(result), inputs), each)):
                result[:, row] = column
        points.workspace.paths.add("points.numpy", len(points))
        data = convert(torch.from_numpy(result.ravel()), dtype)
        return Chain.of(Batch(data, shapes, points.layout, points.sources), points.workspace)

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        matrix = torch.tensor(matrices[index], device=frame.device)
        return torch.stack(coordinates(frame.reshape(-1, inputs).float(), matrix), dim=1)

    jobs = _KERNEL.jobs(len(matrices))
    jobs["points"], jobs["offset"][:, :outputs] = counts, matrices[:, :, -1]
    jobs["matrix"][:, :outputs, :inputs] = matrices[:, :, :-1]
    kernel = _KERNEL.variant(INPUTS=inputs, OUTPUTS=outputs, IS_DIAGONAL=int(is_diagonal))
    outer = points.ndim - frame_shapes.shape[1]
    return points.then(
        kernel if inputs else None, jobs, reference, shapes=shapes, dtype=dtype, outer=outer
    )
