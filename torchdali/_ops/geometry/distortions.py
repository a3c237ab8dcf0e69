"""Warps with a fixed formula, which a mask applies to some of the samples."""

from typing import Annotated

import numpy as np

from torchdali._graph.arguments import between
from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.random import keys_of
from torchdali._ops.chained import ChainOperator
from torchdali._ops.geometry import warp_maps
from torchdali._ops.geometry.warp_kernel import warp
from torchdali._ops.geometry.warping import taps_of
from torchdali._runtime.enums import DALIInterpType


class _Distortion(ChainOperator):
    fill_value: float = 0.0
    interp_type: DALIInterpType = DALIInterpType.INTERP_NN
    mask: int | DataNode = 1

    layouts = ("HWC",)

    def check(self) -> None:
        taps_of(self.interp_type, most=2)

    def mapping(self, call: Call, extents: np.ndarray) -> warp_maps.Mapping:
        raise NotImplementedError

    def transform(self, call: Call, images: Chain) -> Chain:
        extents, taps = images.shapes[:, :2], taps_of(self.interp_type)
        mapping, copied = self.mapping(call, extents), call.scalars("mask") == 0
        # Unlike the other warps, DALI's distortions do not round the fill.
        fill = self.fill_value if images.dtype.is_floating_point else np.trunc(self.fill_value)
        with frames_of(call, images) as frames:
            return warp(images, mapping, frames, extents, taps=taps, fill=fill, copied=copied)


class Water(_Distortion, path="Water"):
    """Ripples images: x moves by a sine of y, and y by a cosine of x.

    Args:
        ampl_x, freq_x, phase_x: the shift in x is ``ampl_x * sin(freq_x * y + phase_x)`` pixels.
        ampl_y, freq_y, phase_y: the shift in y is ``ampl_y * cos(freq_y * x + phase_y)`` pixels.
        fill_value: surrounds the input.
        interp_type: nearest or linear. As in DALI, linear also shifts by half a pixel.
        mask: samples for which it is 0 stay as they are.
    """

    ampl_x: float = 10.0
    ampl_y: float = 10.0
    freq_x: float = np.pi / 64
    freq_y: float = np.pi / 64
    phase_x: float = 0.0
    phase_y: float = 0.0

    def mapping(self, call: Call, extents: np.ndarray) -> warp_maps.Mapping:
        numbers = np.arange(max(extents.max(), 1), dtype=np.float32)
        shifts = np.empty((len(numbers), 2), np.float32)
        shifts[:, 0] = np.sin(self.freq_x * numbers + self.phase_x, dtype=np.float64)
        shifts[:, 1] = np.cos(self.freq_y * numbers + self.phase_y, dtype=np.float64)
        return warp_maps.Waves(shifts * np.array([self.ampl_x, self.ampl_y], np.float32))


class Sphere(_Distortion, path="Sphere"):
    """Magnifies the middle of images, as if they lay on a ball.

    Args:
        fill_value: surrounds the input.
        interp_type: nearest or linear.
        mask: samples for which it is 0 stay as they are.
    """

    def mapping(self, call: Call, extents: np.ndarray) -> warp_maps.Mapping:
        radii = np.maximum(extents.max(axis=1) // 2, 1)
        return warp_maps.Sphere(np.column_stack([extents[:, ::-1] * 0.5, radii]))


class Jitter(_Distortion, path="Jitter"):
    """Reads each pixel from a random one in the square of side ``nDegree`` around it.

    Args:
        fill_value: surrounds the input.
        interp_type: nearest or linear.
        mask: samples for which it is 0 stay as they are.
    """

    nDegree: Annotated[int, between(0, 65536)] = 2

    is_random = True

    def mapping(self, call: Call, extents: np.ndarray) -> warp_maps.Mapping:
        return warp_maps.Jitter(keys_of(call.uniform(2)), self.nDegree)
