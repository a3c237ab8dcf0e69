"""Affine warps of images and volumes. They share one kernel, and so its launches."""

from typing import ClassVar

import numpy as np

from torchdali._graph.arguments import DType, Floats
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._ops.geometry.matrices import affine, rotations
from torchdali._ops.geometry.warp_kernel import warp
from torchdali._ops.geometry.warp_maps import Affine
from torchdali._ops.geometry.warping import MatrixWarp, SizedWarp, is_given, taps_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIInterpType


class _AffineWarp(SizedWarp):
    fill_value: float | None = None
    interp_type: DALIInterpType = DALIInterpType.INTERP_LINEAR
    dtype: DType | None = None

    layouts = ("HWC", "FHWC", "DHWC", "FDHWC")
    former_arguments: ClassVar[dict[str, str | None]] = {"output_dtype": "dtype"}

    def check(self) -> None:
        taps_of(self.interp_type, most=2)

    def warped(
        self, images: Chain, frames: Frames, matrices: np.ndarray | Batch, extents: np.ndarray
    ) -> Chain:
        """``extents`` has a row for each sample."""
        return warp(
            images,
            Affine(matrices),
            frames,
            extents,
            taps=taps_of(self.interp_type),
            border=Border.CLAMP if self.fill_value is None else Border.CONSTANT,
            fill=0.0 if self.fill_value is None else self.fill_value,
            dtype=None if self.dtype is None else to_torch_type(self.dtype),
        )


def _extents(images: Chain) -> np.ndarray:
    return images.shapes[:, int(images.layout.startswith("F")) : -1]


class WarpAffine(_AffineWarp, MatrixWarp, path="WarpAffine"):
    """Warps images by 2x3 matrices, or volumes by 3x4 ones.

    Matrices act on (x, y, z), with the origin at the first pixel's corner. A second input can take
    the place of ``matrix``. If it is on the GPU it stays there, and its values are not checked.
    A still image becomes a sequence if that input has a matrix for each frame.

    Args:
        matrix: takes points of the output to the input, or the other way without ``inverse_map``.
        size: of the output, as ([depth,] height, width); by default the input's.
        fill_value: surrounds the input. Without it the edge pixels are repeated.
        interp_type: nearest or linear.
        dtype: of the output. The values are not rescaled.
    """

    def run(self, call: Call, images: Batch | Deferred, matrices: Batch | None = None) -> Chain:
        chain = self.frames_to_warp(call, images, matrices)
        extents = self.extents(call, _extents(chain))
        axes = extents.shape[1]
        with frames_of(call, chain) as frames:
            mappings = self.matrices(frames, matrices, (axes, axes + 1))
            return self.warped(chain, frames, mappings, extents)


class Rotate(_AffineWarp, path="Rotate"):
    """Turns images anticlockwise by ``angle`` degrees about their centres.

    By default the output is just large enough for all of the input, in all frames of a sequence.

    Args:
        axis: (x, y, z) of any length, about which volumes turn. Images do not use it.
        size: of the output, as ([depth,] height, width).
        keep_size: without ``size``, the output is as large as the input.
        fill_value: surrounds the input. Without it the edge pixels are repeated.
        interp_type: nearest or linear.
        dtype: of the output. The values are not rescaled.
    """

    angle: float | DataNode
    axis: Floats | DataNode | None = None
    keep_size: bool = False

    def transform(self, call: Call, images: Chain) -> Chain:
        sources = _extents(images)
        is_volume = sources.shape[1] == 3
        if is_volume and not self.has("axis"):
            raise ValueError("volumes need an `axis` to turn about")
        extents = self.extents(call, sources)
        with frames_of(call, images) as frames:
            axes = frames.vectors("axis", 3) if is_volume else None
            turns = rotations(frames.scalars("angle"), axes)
            # The y axis points down, so for images this already leads from the output to the input.
            backwards = turns.transpose(0, 2, 1) if is_volume else turns
            if not is_given(self.size):
                extents = sources if self.keep_size else _canvases(backwards, frames, sources)
                if self.fill_value is None:  # An empty image has no edge to fill a canvas with.
                    extents = extents * sources.all(axis=1, keepdims=True)
            halves = extents[frames.owners, ::-1] * 0.5, frames.shapes[:, -2::-1] * 0.5
            return self.warped(images, frames, affine(backwards, *halves), extents)


def _canvases(backwards: np.ndarray, frames: Frames, sources: np.ndarray) -> np.ndarray:
    """For each sample, the extents that hold all of its turned frames.

    Each is odd or even like the input's axis that is most nearly parallel to it, so that a small
    turn does not blur the middle by half a pixel. The frames of a sequence vote on that.
    """
    shares = abs(backwards[:, ::-1, ::-1]).transpose(0, 2, 1)
    sides = frames.shapes[:, :-1]
    spans = sum(shares[:, :, k] * sides[:, k, None] for k in range(sides.shape[1]))
    # A hundredth of a pixel does not count, or the rounding of a right angle would add a row.
    extents = np.ceil(spans - 0.01).astype(np.int64)
    if sides.shape[1] == 3:  # DALI compares these as float32, and a tie goes to the same axis.
        shares = shares.astype(np.float32) + 1e-12 * np.eye(3)
    are_odd = np.take_along_axis(sides, shares.argmax(axis=2), axis=1) & 1
    if frames.outer:
        largest, votes = np.zeros_like(sources), np.zeros_like(sources)
        np.maximum.at(largest, frames.owners, extents)
        np.add.at(votes, frames.owners, 2 * are_odd - 1)
        extents, are_odd = largest, votes > 0
    return extents + ((extents + are_odd) & 1)
