"""What recorded calls do to real tensors, when they are forced or run on the device."""

from typing import Any, NamedTuple

import torch


def cut(top: int, left: int, height: int, width: int, image: torch.Tensor) -> torch.Tensor:
    return image[:, top : top + height, left : left + width].clone()


def spread(image: torch.Tensor) -> torch.Tensor:
    return image.repeat(3, 1, 1)


class Numbers(NamedTuple):
    """A small tensor, in a form that can be part of a step's key."""

    values: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: torch.dtype

    def on(self, device: torch.device) -> torch.Tensor:
        return torch.tensor(self.values, dtype=self.dtype, device=device).view(self.shape)


def calculate(tensor: torch.Tensor, method: str, *operands: Any) -> torch.Tensor:
    """One of a tensor's methods, with the same result on each device."""
    given = [o.on(tensor.device) if isinstance(o, Numbers) else o for o in operands]
    if method in ("div", "div_") and tensor.is_cuda and not isinstance(given[0], torch.Tensor):
        # CUDA would multiply by the reciprocal of a Python number.
        dtype = tensor.dtype if tensor.is_floating_point() else torch.get_default_dtype()
        given[0] = tensor.new_full((), given[0], dtype=torch.promote_types(dtype, torch.float32))
    return getattr(tensor, method)(*given)


def calculate_as(tensor: torch.Tensor, dtype: torch.dtype, *call: Any) -> torch.Tensor:
    """For integers that give floats, whose type would be the default of the place of replay."""
    return calculate(tensor.to(dtype), *call)


def scale_bytes(image: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return calculate_as(image, dtype, "div", 255)


def to_bytes(image: torch.Tensor) -> torch.Tensor:
    """As NumPy casts for ``to_pil_image``: values that are out of range wrap around."""
    return image.mul(255).to(torch.int32).to(torch.uint8)


def normalize(image: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    shift, scale = (image.new_tensor(values).view(-1, 1, 1) for values in (mean, std))
    return image.sub(shift).div_(scale)


def assign(target: torch.Tensor, value: torch.Tensor) -> None:
    target.copy_(value)


def permute(order: tuple[int, ...], image: torch.Tensor) -> torch.Tensor:
    return image[[*order]]


def paint(window: tuple[int, ...], colour: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    paste(painted := image.clone()[None], ((0, *window),), colour)
    return painted[0]


def paste(images: torch.Tensor, windows: tuple[tuple[int, ...], ...], *patches: Any) -> None:
    """Each window is an image's number, and the top, left, height and width."""
    for (index, top, left, height, width), patch in zip(windows, patches, strict=True):
        images[index, :, top : top + height, left : left + width] = patch


def join(is_stack: bool, axis: int, *tensors: torch.Tensor) -> torch.Tensor:
    return (torch.stack if is_stack else torch.cat)(tensors, axis)
