"""Resizing, alone and together with a crop."""

import numpy as np

from torchdali._graph.arguments import Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._ops.image.resampling import Resampler
from torchdali._ops.image.sizes import SizedResampler
from torchdali._ops.image.windows import FixedWindow, RandomWindow
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred


class Resize(SizedResampler, path="Resize", aliases=("experimental.Resize",)):
    """Resizes images, sequences or volumes. Filter taps outside the image repeat its edge.

    Args:
        size: the (depth,) height and width, or one number for all. An extent of 0 follows from
            the others, and a negative one flips the axis.
        resize_x, resize_y, resize_z: the same, one axis at a time.
        resize_shorter, resize_longer: the length of that side; the aspect ratio is kept.
        mode: "stretch" leaves missing extents unscaled. "not_larger" and "not_smaller" keep the
            aspect ratio and treat the size as a bound.
        max_size: an upper limit, for all axes or for each.
        roi_start, roi_end: resize only this region, in pixels or, with ``roi_relative``, fractions.
        subpixel_scale: scale by the size before it is rounded.
        interp_type: the filter; ``min_filter`` and ``mag_filter`` override it for shrinking and
            enlarging.
        antialias: widen the filter when shrinking.
        dtype: the input's type, or float32 for unrounded values on the input's scale.
        save_attrs: also return each input's size.
    """

    save_attrs: bool = False

    def output_count(self) -> int:
        return 1 + self.save_attrs

    def run(self, call: Call, images: Batch | Deferred) -> Deferred | tuple[Deferred, Batch]:
        view = self.view(call, images)
        extent = view.size
        resized = self.resample(call, images, view, *self.geometry(call, extent))
        if self.save_attrs:
            attributes = Batch.from_numpy(extent.astype(np.int32))
            return resized, attributes.to(call.device)
        return resized


class RandomResizedCrop(RandomWindow, Resampler, path="RandomResizedCrop"):
    """Resizes a random window of each image or sequence to one size.

    The filter arguments are those of ``resize``.

    Args:
        size: the output's height and width, or one number for both.
        random_area: the range of the window's share of the image.
        random_aspect_ratio: the range of its width over its height, drawn log-uniformly.
        num_attempts: how many draws may fail to fit before the largest valid window is taken.
    """

    size: Ints

    def check(self) -> None:
        super().check()
        if len(as_tuple(self.size)) not in (1, 2) or min(as_tuple(self.size)) < 1:
            raise ValueError(f"`size` must be one or two positive numbers, but is {self.size}")

    def run(self, call: Call, images: Batch | Deferred) -> Deferred:
        view = self.view(call, images)
        if "D" in view.layout:
            raise ValueError("volumes are not supported")
        start, size = self.random_windows(call, view.size)
        low, high = start.astype(np.float32), (start + size).astype(np.float32)
        return self.resample(call, images, view, low, high, call.vectors("size", 2, np.int64))


class ResizeCropMirror(FixedWindow, SizedResampler, path="ResizeCropMirror"):
    """``resize``, ``crop`` and ``flip`` in one, with the arguments of the first two.

    As in DALI, a depth applies only to volumes here: a sequence keeps all its frames.

    Args:
        mirror: the sum of 1 to flip the width, 2 the height and 4 the depth.
    """

    mirror: int | DataNode = 0

    def run(self, call: Call, images: Batch | Deferred) -> Deferred:
        view = self.view(call, images)
        low, high, resized = self.geometry(call, view.size)
        start, size = self.fixed_windows(call, resized)
        step = (high - low.astype(np.float64)) / np.maximum(resized, 1)
        low, high = ((low + edge * step).astype(np.float32) for edge in (start, start + size))
        bits = np.array([4, 2, 1][-size.shape[1] :])
        flipped = call.vectors("mirror", 1, np.int64) & bits != 0
        low, high = np.where(flipped, high, low), np.where(flipped, low, high)
        return self.resample(call, images, view, low, high, size)


class FastResizeCropMirror(ResizeCropMirror, path="FastResizeCropMirror"):
    """``resize_crop_mirror`` with ``antialias`` off by default."""

    antialias: bool = False
