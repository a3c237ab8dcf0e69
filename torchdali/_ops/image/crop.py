"""Cropping."""

import math
from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, as_tuple
from torchdali._graph.call import Call
from torchdali._image.sampler.sampling_plan import spatial_axes
from torchdali._image.view import ImageOperator, ImageView
from torchdali._kernels.chain import Chain
from torchdali._ops.image.windows import (
    BORDER_SYNONYMS,
    FixedWindow,
    OutOfBounds,
    Windows,
    require_inside,
)
from torchdali._ops.structure.copying.common import truncate_to
from torchdali._ops.structure.copying.stored import still_stored
from torchdali._ops.structure.copying.window import copy_inside
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.errors import require


def is_plain_volume(images: Batch | Deferred, view: ImageView) -> bool:
    """Whether to move them with the copy kernels, since the sampler has none for volumes."""
    return "D" in view.layout and not isinstance(images, ImageView)


def with_layout(view: ImageView, layout: str) -> Deferred:
    """Gives frames that were cropped as a volume their name back."""
    if view.layout == layout:
        return view
    return Chain.of(view, view.workspace).reshape(view.shapes, layout)


class Cropping(FixedWindow, ImageOperator):
    """A crop whose window may reach outside the image."""

    out_of_bounds_policy: OutOfBounds = "error"
    fill_values: Floats = 0.0

    former_arguments: ClassVar[dict[str, str | None]] = {"output_dtype": "dtype"}
    ignored_arguments = ("image_type",)
    default_layouts: ClassVar[dict[int, str]] = ImageOperator.default_layouts | {4: "DHWC"}

    def cuts_frames(self, call: Call, layout: str) -> bool:
        """Whether the window has a depth, and the images have frames in place of one."""
        if "F" not in layout or "D" in layout:
            return False
        return self.has("crop_d") or (self.has("crop") and call.vectors("crop").shape[1] == 3)

    def crop_frames(self, call: Call, view: ImageView) -> ImageView:
        """The window's frames of ``view``. If some need a border, all the frames as a volume."""
        if not self.cuts_frames(call, view.layout):
            return view
        extent = np.column_stack([view.frames, view.size])
        start, size = self._windows(call, extent)
        first, count = start[:, 0], size[:, 0]
        if (first < 0).any() or (first + count > view.frames).any():
            return ImageView.of(view, view.layout.replace("F", "D"), call.workspace)
        view.crop_frames(first, count)
        return view

    def _windows(self, call: Call, extent: np.ndarray) -> Windows:
        """They only reach outside ``extent`` if the policy is a border."""
        start, size = self.fixed_windows(call, extent)
        if self.out_of_bounds_policy == "error":
            require_inside(start, size, extent, "; see `out_of_bounds_policy`")
        elif self.out_of_bounds_policy == "trim_to_shape":
            end, start = np.minimum(start + size, extent), np.maximum(start, 0)
            size = end - start
        return start, size

    def apply_crop(
        self, call: Call, view: ImageView, dtype: torch.dtype, channels: np.ndarray
    ) -> None:
        """Crop ``view``, with fill values for an output of ``dtype`` and ``channels``."""
        policy = BORDER_SYNONYMS.get(self.out_of_bounds_policy, self.out_of_bounds_policy)
        if not self.has("crop", "crop_h", "crop_d") and policy == "error":
            return
        start, size = self._windows(call, view.size)
        if policy in ("error", "trim_to_shape"):
            return view.crop(start, size)
        if policy != "constant":
            view.require_pixels(size, "the image is empty, so it has no values for the border")
        fill = as_tuple(self.fill_values) or (0.0,)
        require(
            (len(fill) == 1) | (channels == len(fill)) | np.isin(view.channels, (0, len(fill))),
            lambda i: f"`fill_values` has {len(fill)} values for {channels[i]} channels",
        )
        if not dtype.is_floating_point:
            fill = tuple(float(math.trunc(value)) for value in fill)
        view.crop(start, size, policy, fill)


class Crop(Cropping, path="Crop"):
    """Cuts a window out of images, sequences or volumes.

    Args:
        crop: the window's (depth,) height and width. An extent of 0 keeps the whole axis.
            In a sequence of images the depth counts frames.
        crop_d, crop_h, crop_w: the same, one axis at a time.
        crop_pos_x, crop_pos_y, crop_pos_z: the window's position, from 0 (first) to 1 (last).
        rounding: how a position becomes a whole pixel.
        out_of_bounds_policy: what to do when the window is larger than the image.
        fill_values: what "pad" and "constant" write: one value, or one for each channel.
        dtype: the output type; by default the input's. Unlike ``cast``, it drops fractions.
    """

    dtype: DType | None = None

    def run(self, call: Call, images: Batch | Deferred) -> Deferred:
        dtype = images.dtype if self.dtype is None else to_torch_type(self.dtype)
        if images.dtype.is_floating_point and not dtype.is_floating_point:
            images = truncate_to(Chain.of(images, call.workspace), dtype)
        view = self.view(call, images)
        is_copied = is_plain_volume(images, view) or still_stored(images) is not None
        if is_copied and dtype == view.dtype and (chain := self._copy(call, images, view)):
            return chain
        layout, view = view.layout, self.crop_frames(call, view)
        if dtype != view.dtype:
            view.settle()
        self.apply_crop(call, view, dtype, view.channels)
        if dtype != view.dtype:
            view.convert(dtype)
        return with_layout(view, layout)

    def _copy(self, call: Call, images: Batch | Deferred, view: ImageView) -> Chain | None:
        """The windows as a plain copy, if they lie within their images."""
        if not self.has("crop", "crop_h", "crop_d"):
            return None
        layout = view.layout
        axes = spatial_axes(layout.replace("F", "D") if self.cuts_frames(call, layout) else layout)
        corners, shapes = np.zeros_like(images.shapes), images.shapes.copy()
        start, size = self._windows(call, shapes[:, axes])
        if (start < 0).any() or (start + size > shapes[:, axes]).any():
            return None
        corners[:, axes], shapes[:, axes] = start, size
        chain = copy_inside(Chain.of(images, call.workspace), corners, shapes)
        return chain.reshape(shapes, layout)
