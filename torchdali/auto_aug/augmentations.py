"""The standard augmentations. A policy changes their ranges with ``.augmentation(...)``."""

from typing import Any

import numpy as np

from torchdali import fn, types
from torchdali._graph.node import DataNode, ShapeList
from torchdali._ops.colour.levels import AutoContrast, MapLevels, MeanContrast
from torchdali._runtime.errors import ArgumentError
from torchdali.auto_aug.core import augmentation

_Fill = float | None
_Filter = types.DALIInterpType | None


def warp_x_param(magnitude: float) -> list[float]:
    return [magnitude, 0]


def warp_y_param(magnitude: float) -> list[float]:
    return [0, magnitude]


def _warp(data: DataNode, matrix: DataNode, fill_value: _Fill, interp_type: _Filter) -> DataNode:
    options: Any = {"fill_value": fill_value, "interp_type": interp_type}
    return fn.warp_affine(data, matrix=matrix, inverse_map=False, **options)


@augmentation(mag_range=(0, 0.3), randomly_negate=True, mag_to_param=warp_x_param)
def shear_x(
    data: DataNode, shear: DataNode, fill_value: _Fill = 128, interp_type: _Filter = None
) -> DataNode:
    return _warp(data, fn.transforms.shear(shear=shear), fill_value, interp_type)


@augmentation(
    mag_range=(0, 250), randomly_negate=True, mag_to_param=warp_x_param, name="translate_x"
)
def translate_x_no_shape(
    data: DataNode, offset: DataNode, fill_value: _Fill = 128, interp_type: _Filter = None
) -> DataNode:
    return _warp(data, fn.transforms.translation(offset=offset), fill_value, interp_type)


@augmentation(mag_range=(0.0, 1.0), randomly_negate=True, mag_to_param=warp_x_param)
def translate_x(
    data: DataNode,
    rel_offset: DataNode,
    shape: Any,
    fill_value: _Fill = 128,
    interp_type: _Filter = None,
) -> DataNode:
    """``shape`` starts with the height and the width."""
    shape = shape.node if isinstance(shape, ShapeList) else shape
    return translate_x_no_shape.op(data, rel_offset * shape[1::-1], fill_value, interp_type)


shear_y = shear_x.augmentation(mag_to_param=warp_y_param, name="shear_y")
translate_y = translate_x.augmentation(mag_to_param=warp_y_param, name="translate_y")
translate_y_no_shape = translate_x_no_shape.augmentation(
    mag_to_param=warp_y_param, name="translate_y"
)


@augmentation(mag_range=(0, 30), randomly_negate=True)
def rotate(
    data: DataNode,
    angle: DataNode,
    fill_value: _Fill = 128,
    interp_type: _Filter = None,
    rotate_keep_size: bool = True,
) -> DataNode:
    options: Any = {"fill_value": fill_value, "interp_type": interp_type}
    return fn.rotate(data, angle=angle, keep_size=rotate_keep_size, **options)


def shift_enhance_range(magnitude: float) -> float:
    """A factor that changes nothing at the magnitude 0."""
    return 1 + magnitude


_enhancement = augmentation(
    mag_range=(0, 0.9), randomly_negate=True, mag_to_param=shift_enhance_range
)


@_enhancement
def brightness(data: DataNode, parameter: DataNode) -> DataNode:
    return fn.brightness(data, brightness=parameter)


@_enhancement
def contrast(data: DataNode, parameter: DataNode) -> DataNode:
    """About the image's mean luma, as in Pillow."""
    return MeanContrast(factor=parameter)(data)


@_enhancement
def color(data: DataNode, parameter: DataNode) -> DataNode:
    return fn.saturation(data, saturation=parameter)


def sharpness_kernel(magnitude: float) -> np.ndarray:
    """The image, plus that many times its difference from Pillow's smoothing of it."""
    smooth = np.pad([[np.float32(5)]], 1, constant_values=1) / 13
    same = np.pad([[np.float32(1)]], 1)
    return same + magnitude * (same - smooth)


def sharpness_kernel_shifted(magnitude: float) -> np.ndarray:
    """The same for a factor that changes nothing at 1."""
    return sharpness_kernel(magnitude - 1)


@augmentation(mag_range=(0, 0.9), randomly_negate=True, mag_to_param=sharpness_kernel)
def sharpness(data: DataNode, kernel: DataNode) -> DataNode:
    return fn.filter(data, kernel)


def poster_mask_uint8(magnitude: float) -> np.ndarray:
    """A mask of that many high bits, and at least one."""
    bits = round(float(magnitude))
    return np.array(255 << 8 - max(bits, 1) & 255 if 0 <= bits <= 8 else 255, np.uint8)


@augmentation(mag_range=(0, 4), mag_to_param=poster_mask_uint8)
def posterize(data: DataNode, mask: DataNode) -> DataNode:
    return MapLevels(augmentation="posterize", parameter=mask)(data)


@augmentation(mag_range=(256, 0))
def solarize(data: DataNode, threshold: DataNode) -> DataNode:
    return MapLevels(augmentation="solarize", parameter=threshold)(data)


def solarize_add_shift(shift: float) -> np.uint8:
    if not 0 <= shift < 128:
        raise ArgumentError(f"the shift of `solarize_add` must be in [0, 128), but is {shift}")
    return np.uint8(shift)


@augmentation(mag_range=(0, 110), mag_to_param=solarize_add_shift)
def solarize_add(data: DataNode, shift: DataNode) -> DataNode:
    """Brightens the darker half of the levels."""
    return MapLevels(augmentation="solarize_add", parameter=shift)(data)


@augmentation
def invert(data: DataNode, _: None) -> DataNode:
    return MapLevels(augmentation="invert")(data)


@augmentation
def equalize(data: DataNode, _: None) -> DataNode:
    """As in OpenCV, which rounds a little differently from Pillow."""
    return fn.equalize(data)


@augmentation
def auto_contrast(data: DataNode, _: None) -> DataNode:
    return AutoContrast()(data)


@augmentation
def identity(data: DataNode, _: None) -> DataNode:
    return data
