"""torchvision's functions, with DALI's extra argument ``device``."""

from collections.abc import Callable, Sequence
from typing import Any

import PIL.Image
import torch
from torchvision.transforms.functional import to_tensor as _to_tensor
from torchvision.transforms.v2 import GaussianBlur

from torchdali._dynamic.devices import DeviceLike
from torchdali._dynamic.tensors import Tensor
from torchdali._runtime.errors import ArgumentError
from torchdali.experimental.torchvision._images import as_pillow, placed, with_device
from torchdali.transforms import functional as _theirs


def _on_device(theirs: Callable[..., Any]) -> Callable[..., Any]:
    signature = with_device(theirs)

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        image, device = arguments.pop("inpt"), arguments.pop("device", "cpu")
        result = theirs(placed(image, device), **arguments)
        was_moved = isinstance(image, PIL.Image.Image) and isinstance(result, torch.Tensor)
        return as_pillow(result) if was_moved else result

    function.__name__ = function.__qualname__ = theirs.__name__
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


center_crop = _on_device(_theirs.center_crop)
crop = _on_device(_theirs.crop)
horizontal_flip = _on_device(_theirs.horizontal_flip)
pad = _on_device(_theirs.pad)
resize = _on_device(_theirs.resize)
resized_crop = _on_device(_theirs.resized_crop)
rgb_to_grayscale = to_grayscale = _on_device(_theirs.rgb_to_grayscale)
vertical_flip = _on_device(_theirs.vertical_flip)


def gaussian_blur(
    inpt: Any,
    kernel_size: int | Sequence[int],
    sigma: float | Sequence[float] = (0.1, 2.0),
    device: DeviceLike = "cpu",
) -> Any:
    """Unlike in torchvision, a pair for ``sigma`` is a range. The whole batch gets one draw."""
    blur = _on_device(lambda inpt: GaussianBlur(kernel_size, sigma)(inpt))
    return blur(inpt, device)


def normalize(
    input_data: torch.Tensor,
    mean: Sequence[float],
    std: Sequence[float],
    inplace: bool = False,
    device: DeviceLike = "cpu",
) -> torch.Tensor:
    """``(value - mean) / std`` for each channel. Integers become floats, unscaled."""
    if inplace:
        raise NotImplementedError("`inplace` is not supported, as in DALI")
    if not isinstance(input_data, torch.Tensor):
        raise TypeError(f"expected a tensor, but got {type(input_data).__name__}")
    return _theirs.normalize(placed(input_data, device).float(), mean, std)


def get_dimensions(inpt: Any) -> list[int]:
    """The number of channels, the height and the width."""
    return _theirs.get_dimensions(inpt.torch() if isinstance(inpt, Tensor) else inpt)


def get_size(inpt: Any) -> list[int]:
    """The height and the width."""
    return get_dimensions(inpt)[1:]


def get_image_size(inpt: Any) -> list[int]:
    """The width and the height."""
    return get_size(inpt)[::-1]


def pil_to_tensor(inpt: PIL.Image.Image) -> torch.Tensor:
    """A CHW tensor with the same values."""
    return _theirs.pil_to_tensor(inpt)


def to_tensor(inpt: Any) -> torch.Tensor:
    """A CHW tensor for a Pillow image or an HWC array. Bytes become floats from 0 to 1."""
    return _to_tensor(inpt)


def to_pil_image(
    inpt: torch.Tensor, mode: str | None = None, input_layout: str = "CHW"
) -> PIL.Image.Image:
    """Floats from 0 to 1 become bytes, unless the mode is "F"."""
    if input_layout not in ("CHW", "HWC"):
        raise ArgumentError(f'`input_layout` must be "CHW" or "HWC", but is {input_layout!r}')
    return as_pillow(inpt.permute(2, 0, 1) if input_layout == "HWC" else inpt, mode)
