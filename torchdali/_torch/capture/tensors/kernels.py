"""torchvision's kernels for tensors, where the engine has steps with their results.

A hook only takes arguments that are plainly valid. With others, the kernel itself runs, and each
call that it makes is recorded or forces the image.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms import _functional_tensor as v1
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional import _geometry

from torchdali._image.effects.effects import Kind
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.record import Step
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.steps import tensors as steps
from torchdali._torch.capture.tensors.expression import Images
from torchdali._torch.capture.tensors.layout import (
    Layout,
    in_order_of,
    interleaved,
    ones,
    planar,
    shrunk,
)
from torchdali._torch.capture.tensors.recording import KERNEL_TYPES, extended
from torchdali._torch.capture.tensors.tensor import DeferredTensor, handles

# Smaller images have special cases, and larger ones are left to torch, which may refuse them.
_SIDES = range(3, 1 << 14)
_NEAREST = ("nearest", "nearest-exact")
_NARROW = (torch.uint8, torch.float16, torch.bfloat16)
_ADJUSTED = "brightness", "contrast", "saturation", "hue", "sharpness"
_OTHER_COLOUR_KERNELS = "solarize", "posterize", "autocontrast", "equalize", "invert"
_RANGES = {Kind.HUE: (-0.5, 0.5), Kind.POSTERIZE: (1, 7)}
# For the others, the engine only rounds as torchvision does with v2 and bytes.
_ALWAYS_EXACT = {Kind.BRIGHTNESS, Kind.SOLARIZE, Kind.POSTERIZE, Kind.EQUALIZE, Kind.INVERT}
_layouts: dict[Any, Layout | None] = {}


def _images(tensor: Any) -> Images | None:
    if type(tensor) is not DeferredTensor or tensor.dtype not in KERNEL_TYPES:
        return None
    if torch.is_autocast_enabled("cpu"):  # Blurs and warps then have fewer bits.
        return None
    return tensor.images() if tensor.ndim in (3, 4) and _is_size(tensor.shape[-2:]) else None


def _is_size(size: Any) -> bool:
    is_pair = isinstance(size, list | tuple) and len(size) == 2
    return is_pair and all(type(side) is int and side in _SIDES for side in size)


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, int | float) and abs(value) < 1e9 for value in values)


def _redo(
    arrange: Callable[..., Layout], kernel: Any, arguments: Any, image: torch.Tensor
) -> torch.Tensor:
    # Floats are added in an order that depends on the layout.
    return kernel(arrange(*image.shape).arrange(image)[None], *arguments)[0]


def _record(
    images: Images,
    tensor: DeferredTensor,
    call: tuple[Any, ...],
    step: Step,
    shape: Sequence[int] = (),
) -> Any:
    """The first call of each sort really runs, to show the layout of its result.

    Args:
        call: the kernel, which must give new memory, and its further arguments.
        shape: the end of the result's shape, as far as it differs.
    """
    kernel, arguments, own = original_of(call[0]), call[1:], tensor.placement
    if (key := (call[0], step[0], shrunk(own), images.dtype)) not in _layouts:
        result = Layout.of(kernel(ones(Layout(own.shape, own.strides), images.dtype), *arguments))
        is_dense = result.end - result.offset == torch.Size(result.shape).numel()
        _layouts[key] = shrunk(result) if is_dense else None
    if (model := _layouts[key]) is None:
        return NotImplemented
    layout = in_order_of(model, (*own.shape[: len(own.shape) - len(shape)], *shape))
    arrange = interleaved if own.strides[-3] == 1 else planar
    return extended(images, layout, partial(_redo, arrange, kernel, arguments), step)


def _resized(
    tensor: Any, size: Sequence[int], mode: str, antialias: bool, call: tuple[Any, ...]
) -> Any:
    if not _is_size(size) or (images := _images(tensor)) is None:
        return NotImplemented
    filters = (*_NEAREST, "bilinear", "bicubic", *["lanczos"] * antialias)
    if mode not in filters or tuple(size) == tensor.shape[-2:]:
        return NotImplemented
    step = steps.resize(size, mode, antialias and mode not in _NEAREST)
    return _record(images, tensor, call, step, size)


def _left_to_torch(tensor: DeferredTensor) -> Any:
    """For bytes and halves that are resized as float32. The engine's could round the other way."""
    tensor.make_real()
    return NotImplemented


@intercepts(v2.resize_image)
def _resize_v2(image: Any, size: Any, interpolation: Any, max_size: Any, antialias: Any) -> Any:
    if type(image) is not DeferredTensor or image.ndim < 3:
        return NotImplemented
    mode = _geometry._check_interpolation(interpolation)
    size = _geometry._compute_resized_output_size(image.shape[-2:], size=size, max_size=max_size)
    is_native = image.dtype == torch.uint8 and _resizes_bytes(mode)
    if image.dtype in _NARROW and mode.value not in _NEAREST and not is_native:
        return _left_to_torch(image)
    call = v2.resize_image, [*size], mode, None, bool(antialias)
    return _resized(image, size, mode.value, bool(antialias), call)


@cache
def _resizes_bytes(mode: InterpolationMode) -> bool:
    native = getattr(_geometry, "_do_native_uint8_resize_on_cpu", None)
    return native is not None and native(mode)


@intercepts(v1.resize)
def _resize_v1(img: Any, size: Any, interpolation: Any, antialias: Any) -> Any:
    if not isinstance(img, DeferredTensor):
        return NotImplemented
    if img.dtype in _NARROW and interpolation not in _NEAREST:
        return _left_to_torch(img)
    if interpolation == "lanczos":
        return NotImplemented
    call = v1.resize, [*size], interpolation, bool(antialias)
    return _resized(img, size, interpolation, bool(antialias), call)


@handles(functional.interpolate)
def _interpolate(
    func: Any, tensor: Any, *, size: Any, mode: str, antialias: bool, **rest: Any
) -> Any:
    is_plain = rest.get("align_corners") is None or mode not in _NEAREST
    if any(rest.values()) or not is_plain or tensor.ndim != 4 or (antialias and mode in _NEAREST):
        return NotImplemented
    size = (size, size) if type(size) is int else tuple(size)
    if tensor.dtype == torch.uint8 and not _resizes_bytes(InterpolationMode.BILINEAR):
        return NotImplemented
    return _resized(tensor, size, mode, antialias, (func, size, None, mode, None, None, antialias))


def _padded(kernel: Any, tensor: Any, padding: Any, fill: Any, mode: Any) -> Any:
    """A constant border is recorded call by call. For these, torchvision would cast to floats."""
    if mode not in ("edge", "reflect", "symmetric") or (images := _images(tensor)) is None:
        return NotImplemented
    left, right, top, bottom = margins = _geometry._parse_pad_padding(padding)
    (height, width), is_plain = tensor.shape[-2:], fill is None or _are_numbers(fill)
    if not (is_plain and all(type(margin) is int and margin >= 0 for margin in margins)):
        return NotImplemented
    if max(left, right) >= width or max(top, bottom) >= height:
        return NotImplemented
    call = kernel, [left, top, right, bottom], 0, mode
    step = steps.pad((top, left), (bottom, right), 0, mode)
    return _record(images, tensor, call, step, (top + height + bottom, left + width + right))


@intercepts(v2.pad_image)
def _pad_v2(image: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    return _padded(v2.pad_image, image, padding, fill, padding_mode)


@intercepts(v1.pad)
def _pad_v1(img: Any, padding: Any, fill: Any, padding_mode: Any) -> Any:
    is_plain = type(padding) is int or (
        type(padding) in (list, tuple) and len(padding) in (1, 2, 4)
    )
    return _padded(v1.pad, img, padding, fill, padding_mode) if is_plain else NotImplemented


def _adjusts(kernel: Any, kind: Kind) -> None:
    lowest, highest = _RANGES.get(kind, (0, 1e9))
    count = original_of(kernel).__code__.co_argcount - 1

    @intercepts(kernel)
    def adjust(*args: Any, **kwargs: Any) -> Any:
        if not args or (images := _images(args[0])) is None:
            return NotImplemented
        values = (*args[1:], *kwargs.values())
        names = original_of(kernel).__code__.co_varnames[len(args) : 1 + count]
        if len(values) != count or tuple(kwargs) != names or not _are_numbers(*values):
            return NotImplemented
        value = values[0] if values else 0
        if not (lowest <= value <= highest and _has_step(kernel, kind, images, value)):
            return NotImplemented
        return _record(images, args[0], (kernel, *values), common.adjust(kind, value, False))


def _has_step(kernel: Any, kind: Kind, images: Images, value: float) -> bool:
    is_bytes = images.dtype == torch.uint8
    if kind in (Kind.CONTRAST, Kind.SATURATION, Kind.HUE) and images.channels == 1:
        return False
    if (not is_bytes or kernel.__module__ == v1.__name__) and kind not in _ALWAYS_EXACT:
        return False
    if kind == Kind.SOLARIZE:
        return value <= (255 if is_bytes else 1)
    if kind == Kind.POSTERIZE:
        return type(value) is int and is_bytes
    return is_bytes or kind != Kind.EQUALIZE


for _name in (*(f"adjust_{name}" for name in _ADJUSTED), *_OTHER_COLOUR_KERNELS):
    for _kernel in getattr(v1, _name), getattr(v2, f"{_name}_image"):
        _adjusts(_kernel, Kind[_name.removeprefix("adjust_").upper()])


def _gray(kernel: Any, tensor: Any, channels: Any) -> Any:
    if channels not in (1, 3) or (images := _images(tensor)) is None or images.channels == 1:
        return NotImplemented
    if not _has_step(kernel, Kind.GRAY, images, 0):
        return NotImplemented
    step = common.adjust(Kind.GRAY, 0, False)
    gray = _record(images, tensor, (kernel, 1), step, (1, *tensor.shape[-2:]))
    return gray if channels == 1 or gray is NotImplemented else gray.expand(tensor.shape)


@intercepts(v2.rgb_to_grayscale_image)
def _gray_v2(image: Any, num_output_channels: Any) -> Any:
    return _gray(v2.rgb_to_grayscale_image, image, num_output_channels)


@intercepts(v1.rgb_to_grayscale)
def _gray_v1(img: Any, num_output_channels: Any) -> Any:
    return _gray(v1.rgb_to_grayscale, img, num_output_channels)


def _blurred(kernel: Any, tensor: Any, size: Any, sigma: Any) -> Any:
    if (images := _images(tensor)) is None:
        return NotImplemented
    size = (size, size) if type(size) is int else size
    sigmas = sigma if isinstance(sigma, list | tuple) else [sigma]
    if not (isinstance(size, list | tuple) and len(size) == 2 and set(map(type, size)) == {int}):
        return NotImplemented
    if sigma is None:
        sigmas = [side * 0.15 + 0.35 for side in size]
    if not (len(sigmas) in (1, 2) and _are_numbers(*sigmas) and sigmas[0] == sigmas[-1] > 0):
        return NotImplemented
    fits = (
        0 < side < 2 * extent and side % 2
        for side, extent in zip(size, tensor.shape[::-1], strict=False)
    )
    if not all(fits):
        return NotImplemented
    call = kernel, [*size], [sigmas[0]] * 2
    return _record(images, tensor, call, steps.blur((size[0], size[1]), sigmas[0]))


@intercepts(v2.gaussian_blur_image)
def _blur_v2(image: Any, kernel_size: Any, sigma: Any) -> Any:
    return _blurred(v2.gaussian_blur_image, image, kernel_size, sigma)


@intercepts(v1.gaussian_blur)
def _blur_v1(img: Any, kernel_size: Any, sigma: Any) -> Any:
    return _blurred(v1.gaussian_blur, img, kernel_size, sigma)


def _warped(
    tensor: Any, call: tuple[Any, ...], matrix: Any, mode: str, fill: Any, size: Sequence[int] = ()
) -> Any:
    if mode not in ("nearest", "bilinear") or (images := _images(tensor)) is None:
        return NotImplemented
    if mode == "bilinear" and images.dtype == torch.uint8:
        return NotImplemented  # One value in 100,000 would be rounded the other way.
    colour = fill if fill is None else tuple(fill) if isinstance(fill, list | tuple) else (fill,)
    if colour is not None and not (len(colour) in (1, images.channels) and _are_numbers(*colour)):
        return NotImplemented
    size = size or tensor.shape[-2:]
    if not (type(matrix) is list and _are_numbers(*matrix) and _is_size(size)):
        return NotImplemented
    own = tuple([[*argument] if type(argument) is list else argument for argument in call])
    return _record(images, tensor, own, steps.warp(size, matrix, mode, colour), size)


def _from_middle(centre: Any, image: torch.Tensor) -> list[float]:
    sides = image.shape[:-3:-1]
    return (
        [0.0, 0.0] if centre is None else [c - s * 0.5 for c, s in zip(centre, sides, strict=False)]
    )


@intercepts(v2.affine_image)
def _affine_v2(
    image: Any,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: Any,
    fill: Any,
    center: Any,
) -> Any:
    if type(image) is not DeferredTensor or image.ndim < 3:
        return NotImplemented
    mode = _geometry._check_interpolation(interpolation)
    parsed = _geometry._affine_parse_args(angle, translate, scale, shear, mode, center)
    angle, translate, shear, center = parsed
    shift = [*map(float, translate)]
    matrix = _geometry._get_inverse_affine_matrix(
        _from_middle(center, image), angle, shift, scale, shear
    )
    call = v2.affine_image, angle, shift, scale, shear, mode, fill, center
    return _warped(image, call, matrix, mode.value, fill)


@intercepts(v2.rotate_image)
def _rotate_v2(
    image: Any, angle: Any, interpolation: Any, expand: Any, center: Any, fill: Any
) -> Any:
    if type(image) is not DeferredTensor or image.ndim < 3 or not _are_numbers(angle):
        return NotImplemented
    height, width = image.shape[-2:]
    if center is None and angle % (90 if expand or height == width else 180) == 0:
        return NotImplemented  # It only moves the pixels.
    mode, middle = _geometry._check_interpolation(interpolation), _from_middle(center, image)
    matrix = _geometry._get_inverse_affine_matrix(middle, -(angle % 360), [0.0] * 2, 1.0, [0.0] * 2)
    size = _geometry._compute_affine_output_size(matrix, width, height)[::-1] if expand else ()
    call = v2.rotate_image, angle, mode, expand, center, fill
    return _warped(image, call, matrix, mode.value, fill, size)


@intercepts(v2.perspective_image)
def _perspective_v2(
    image: Any, startpoints: Any, endpoints: Any, interpolation: Any, fill: Any, coefficients: Any
) -> Any:
    if type(image) is not DeferredTensor:
        return NotImplemented
    matrix = _geometry._perspective_coefficients(startpoints, endpoints, coefficients)
    mode = _geometry._check_interpolation(interpolation)
    call = v2.perspective_image, None, None, mode, fill, matrix
    return _warped(image, call, matrix, mode.value, fill) if len(matrix) == 8 else NotImplemented


@intercepts(v1.affine)
def _affine_v1(img: Any, matrix: Any, interpolation: Any, fill: Any) -> Any:
    if type(img) is not DeferredTensor or len(matrix) != 6:
        return NotImplemented
    return _warped(img, (v1.affine, matrix, interpolation, fill), matrix, interpolation, fill)


@intercepts(v1.rotate)
def _rotate_v1(img: Any, matrix: Any, interpolation: Any, expand: Any, fill: Any) -> Any:
    if type(img) is not DeferredTensor or img.ndim < 3 or len(matrix) != 6:
        return NotImplemented
    size = v1._compute_affine_output_size(matrix, *img.shape[:-3:-1])[::-1] if expand else ()
    call = v1.rotate, matrix, interpolation, expand, fill
    return _warped(img, call, matrix, interpolation, fill, size)


@intercepts(v1.perspective)
def _perspective_v1(img: Any, perspective_coeffs: Any, interpolation: Any, fill: Any) -> Any:
    if type(img) is not DeferredTensor or len(matrix := perspective_coeffs) != 8:
        return NotImplemented
    return _warped(img, (v1.perspective, matrix, interpolation, fill), matrix, interpolation, fill)
