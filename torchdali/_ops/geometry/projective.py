"""The warps that follow OpenCV: by a homography, and by a map of coordinates."""

from typing import Literal

import numpy as np
import torch

from torchdali._graph.arguments import Floats, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._kernels.borders import OPENCV_BORDERS
from torchdali._kernels.chain import Chain
from torchdali._ops.chained import ChainOperator
from torchdali._ops.geometry.warp_kernel import warp
from torchdali._ops.geometry.warp_maps import Lookup, Perspective
from torchdali._ops.geometry.warping import MatrixWarp, as_float32, taps_of
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.enums import DALIInterpType
from torchdali._runtime.errors import require


class WarpPerspective(
    MatrixWarp, path="WarpPerspective", aliases=("experimental.WarpPerspective",)
):
    """Warps images by 3x3 matrices that act on (x, y, 1).

    A second input can take the place of ``matrix``. If it is on the GPU it stays there, and its
    values are not checked.
    A still image becomes a sequence if that input has a matrix for each frame.

    Args:
        matrix: takes points of the output to the input, or the other way without ``inverse_map``.
        size: of the output, as (height, width); by default the input's.
        border_mode: how the input goes on beyond its edges.
        fill_value: of a constant border: one value, or one for each of up to 4 channels.
        interp_type: nearest, linear or cubic.
        pixel_origin: the part of the first pixel that is at (0, 0). OpenCV's is "center".
    """

    border_mode: Literal["constant", "replicate", "reflect", "reflect_101", "wrap"] = "constant"
    fill_value: Floats = ()
    interp_type: DALIInterpType = DALIInterpType.INTERP_LINEAR
    pixel_origin: Literal["corner", "center"] = "corner"

    layouts = ("HW", "HWC", "FHWC", "CHW", "FCHW", "FHW")
    truncates_sizes = False

    def check(self) -> None:
        taps_of(self.interp_type)
        if (count := len(as_tuple(self.fill_value))) > 4:
            raise ValueError(f"`fill_value` can have up to 4 values, but has {count}")

    def run(self, call: Call, images: Batch | Deferred, matrices: Batch | None = None) -> Chain:
        chain = self.frames_to_warp(call, images, matrices)
        layout, taps = chain.layout, taps_of(self.interp_type)
        if is_planar := not layout.endswith("C"):
            ones = np.ones((len(chain), 1), np.int64)
            chain = chain.reshape(np.hstack([chain.shapes, ones]), layout + "*")
        extents = self.extents(call, chain.shapes[:, -3:-1])
        with frames_of(call, chain, chain.ndim - 3) as frames:
            mapping = Perspective(
                self.matrices(frames, matrices, (3, 3)),
                0.5 if self.pixel_origin == "corner" else 0.0,
                _steps_per_pixel(taps, chain.dtype, frames.shapes[:, -1]),
            )
            border, fill = OPENCV_BORDERS[self.border_mode], self._fill(chain, frames)
            result = warp(chain, mapping, frames, extents, taps=taps, border=border, fill=fill)
        return result.reshape(result.shapes[:, :-1], layout) if is_planar else result

    def _fill(self, images: Chain, frames: Frames) -> np.ndarray:
        values = np.array(as_tuple(self.fill_value) or (0.0,), np.float32)
        if len(values) == 1:
            return values
        channels = images.shapes[frames.owners, images.layout.find("C")]
        require(
            channels == len(values),
            lambda i: f"`fill_value` has {len(values)} values for {channels[i]} channel(s)",
        )
        if images.layout.endswith("C"):
            return np.resize(values, 4)
        return np.resize(values, frames.batch_size)[:, None]


def _steps_per_pixel(taps: int, dtype: torch.dtype, channels: np.ndarray) -> np.ndarray:
    """DALI rounds ties between pixels to even, and for some images points to 1/32 of a pixel."""
    if taps != 2:
        return np.full(len(channels), taps == 1)
    return 32 * ((channels == 2) | (dtype == torch.int16))


class Remap(ChainOperator, path="Remap", aliases=("experimental.Remap",)):
    """Gives each pixel the value that the image has at (``mapx``, ``mapy``), or 0 outside it.

    The output has the maps' height and width. Mark maps with ``per_frame`` to vary them by frame.

    Args:
        interp: nearest, linear or cubic.
        pixel_origin: the part of the first pixel that is at (0, 0). OpenCV's is "center".
    """

    interp: DALIInterpType = DALIInterpType.INTERP_LINEAR
    pixel_origin: Literal["corner", "center"] = "corner"

    inputs = ("images", "mapx", "mapy")
    layouts = ("HWC", "FHWC")

    def check(self) -> None:
        taps_of(self.interp)

    def transform(self, call: Call, images: Chain, mapx: Batch, mapy: Batch) -> Chain:
        extents, others = _extents(mapx, images, "mapx"), _extents(mapy, images, "mapy")
        require(
            extents == others,
            lambda i: f"`mapx` is {extents[i].tolist()}, but `mapy` is {others[i].tolist()}",
        )
        with frames_of(call, images) as frames:
            xs, ys = frames.spread(mapx, "mapx"), frames.spread(mapy, "mapy")
            mapping = Lookup(as_float32(xs), as_float32(ys), self.pixel_origin == "center")
            return warp(images, mapping, frames, extents, taps=taps_of(self.interp))


def _extents(maps: Batch, images: Chain, name: str) -> np.ndarray:
    shapes = maps.shapes[:, int(maps.layout[:1] == images.layout[0] == "F") :]
    require(
        (shapes[:, 2:] == 1).all(axis=1) & (shapes.shape[1] in (2, 3)),
        lambda i: (
            f"`{name}` needs one value for each pixel, but has the shape {shapes[i].tolist()}"
        ),
    )
    return shapes[:, :2]
