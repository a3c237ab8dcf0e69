"""Brings images to the device that DALI's extra argument names, and back to Pillow."""

import inspect
from collections.abc import Callable
from typing import Any

import PIL.Image
import torch

from torchdali import transforms
from torchdali._dynamic.devices import DeviceLike, as_device, torch_device
from torchdali._runtime.workspace import CPU


def with_device(function: Callable[..., Any]) -> inspect.Signature:
    device = inspect.Parameter("device", inspect.Parameter.POSITIONAL_OR_KEYWORD, default="cpu")
    return inspect.Signature([*inspect.signature(function).parameters.values(), device])


def placed(image: Any, device: DeviceLike) -> Any:
    """The image on that device. On a GPU, a Pillow image becomes a tensor."""
    if not isinstance(image, PIL.Image.Image | torch.Tensor):
        raise TypeError(f"expected a Pillow image or a tensor, but got {type(image).__name__}")
    target = torch_device(as_device(device))
    if isinstance(image, PIL.Image.Image):
        return image if target == CPU else transforms.functional.pil_to_tensor(image).to(target)
    return image if image.is_cuda and device in ("gpu", "cuda") else image.to(target)


def as_pillow(image: torch.Tensor, mode: str | None = None) -> PIL.Image.Image:
    """Floats outside 0 to 1 saturate. In torchvision they would wrap around."""
    if image.is_floating_point() and mode != "F":
        image = image.clamp(0, 1)
    return transforms.functional.to_pil_image(image, mode)
