"""The usual last step before a network: crop, mirror, normalise and transpose."""

from typing import Any

import numpy as np

from torchdali._graph.arguments import DType, Floats, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.sampler.sampling_plan import Normalisation
from torchdali._image.view import ImageView
from torchdali._ops.image.crop import Cropping, with_layout
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require, require_values


class CropMirrorNormalize(Cropping, path="CropMirrorNormalize"):
    """Crops, mirrors, and computes ``scale * (value - mean) / std + shift``.

    The crop arguments are those of ``crop``. Fill values are written as given, not normalised.

    Args:
        mean, std: one value, or one for each channel, on the input's scale (0 to 255 for uint8).
        mirror: whether to flip left and right.
        dtype: the output type. Integers are rounded and saturated.
        output_layout: a permutation of the input's layout, or empty to keep it.
        pad_output: add channels up to a power of two, as some convolutions prefer. They hold
            ``fill_values`` if the policy is a border, and 0 otherwise.
    """

    mean: Floats | DataNode = 0.0
    std: Floats | DataNode = 1.0
    scale: float = 1.0
    shift: float = 0.0
    mirror: int | DataNode = 0
    dtype: DType = DALIDataType.FLOAT
    output_layout: str = "CHW"
    pad_output: bool = False

    def run(self, call: Call, images: Batch | Deferred) -> Deferred:
        view = self.view(call, images)
        if self.output_layout and sorted(self.output_layout) != sorted(view.layout):
            raise ValueError(
                f"`output_layout` is {self.output_layout!r}, which is not a permutation of the "
                f"input's layout {view.layout!r}"
            )
        layout, view = self.output_layout or view.layout, self.crop_frames(call, view)
        view.settle()
        dtype, channels = to_torch_type(self.dtype), view.channels
        if self.pad_output and "C" in view.layout:
            channels = 1 << np.ceil(np.log2(np.maximum(channels, 1))).astype(np.int64)
        mean, std = (self._per_channel(call, name, view, channels) for name in ("mean", "std"))
        require_values(std != 0, "`std` must not be zero", std)
        self.apply_crop(call, view, dtype, channels)
        if self.has("mirror"):
            axes = np.zeros(view.size.shape, bool)
            axes[:, -1] = call.scalars("mirror", bool)
            view.flip(axes)
        normalisation = Normalisation(mean, self.scale / std, self.shift)
        order = layout if "F" in view.layout else layout.replace("F", "D")
        view.convert(dtype, normalisation, order, channels)
        return with_layout(view, layout)

    @staticmethod
    def _per_channel(call: Call, name: str, view: ImageView, padded: np.ndarray) -> np.ndarray:
        values = call.vectors(name)
        if not (count := values.shape[1]):
            return np.full((len(values), 1), name == "std", np.float32)
        if count != 1:
            require(
                (view.channels == count) | (padded == count) | (padded == 0),
                lambda i: f"`{name}` has {count} values for {view.channels[i]} channels",
            )
        return values


class CropCastPermute(CropMirrorNormalize, path="CropCastPermute"):
    """DALI 0.x's name for ``crop_mirror_normalize`` without a mean. One ``crop`` gives a square."""

    def _assign(self, arguments: dict[str, Any]) -> None:
        super()._assign(arguments)
        if isinstance(self.crop, float | tuple) and len(as_tuple(self.crop)) == 1:
            self.crop = as_tuple(self.crop) * 2


class NormalizePermute(CropMirrorNormalize, path="NormalizePermute"):
    """DALI 0.x's name for ``crop_mirror_normalize`` without a crop.

    Args:
        height, width: the size that every image must have.
    """

    height: int
    width: int

    def view(self, call: Call, images: Batch | Deferred) -> ImageView:
        view, wanted = super().view(call, images), [self.height, self.width]
        size = view.size[:, -2:]
        require(
            size == wanted,
            lambda i: f"`height` and `width` are {wanted}, but the image's are {size[i].tolist()}",
        )
        return view
