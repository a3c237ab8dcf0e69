"""torchvision's conversions: between Pillow and tensors, of types, and normalising."""

from functools import lru_cache, partial
from typing import Any

import torch
from PIL.ImageFile import ImageFile
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from torchdali._torch.capture.hooks import intercepts
from torchdali._torch.capture.pillow.core import around, image_of, record_of
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.tensors import functions
from torchdali._torch.capture.tensors.layout import Layout, interleaved, planar, specimen
from torchdali._torch.capture.tensors.recording import (
    IMAGE_TYPES,
    conversion,
    like,
    may_be_table,
    replace_records,
)
from torchdali._torch.capture.tensors.tensor import DeferredTensor, deferred, is_deferred, of_record


def loaded(image: Any) -> Record | None:
    if isinstance(image, ImageFile):
        image.load()  # That is when a file is deferred.
    return record_of(image)


def _from_core(core: Any) -> torch.Tensor:
    return v1.pil_to_tensor(around(core))


def _floats_from_core(dtype: torch.dtype, core: Any) -> torch.Tensor:
    return functions.scale_bytes(_from_core(core).contiguous(), dtype)


def _to_core(image: torch.Tensor) -> Any:
    # `fromarray` may share the tensor's memory.
    return v1.to_pil_image(image).im.copy()


@intercepts(v1.pil_to_tensor)
def _pil_to_tensor(pic: Any) -> Any:
    if (record := loaded(pic)) is None:
        return NotImplemented
    return of_record(record.then(_from_core), len(pic.mode), torch.uint8, interleaved)


@intercepts(v1.to_tensor)
def _to_tensor(pic: Any) -> Any:
    dtype = torch.get_default_dtype()
    if (record := loaded(pic)) is None:
        return NotImplemented
    channels = len(pic.mode)
    if dtype not in IMAGE_TYPES:
        return _pil_to_tensor(pic).contiguous().to(dtype).div(255)
    step = conversion(dtype, functions.scale_bytes, dtype).step
    record = record.then(partial(_floats_from_core, dtype), step)
    return of_record(record, channels, dtype, planar if channels == 3 else interleaved)


@intercepts(v1.to_pil_image)
def _to_pil_image(pic: Any, mode: Any) -> Any:
    if not is_deferred(pic) or pic.ndim not in (2, 3):
        return NotImplemented
    images = (pic if pic.ndim == 3 else pic[None]).images()
    if images is None or images.dtype not in (torch.uint8, torch.float32):
        return NotImplemented
    own_mode = "L" if images.channels == 1 else "RGB"
    if mode not in (None, own_mode):
        return NotImplemented
    if images.dtype == torch.float32:
        images = conversion(torch.uint8, functions.to_bytes).of(images)
    return image_of(images.records[0].then(_to_core), own_mode)


def _per_channel(values: Any, channels: int) -> tuple[float, ...] | None:
    if type(values) is torch.Tensor and values.ndim == 1 and not values.requires_grad:
        values = values.tolist() if values.is_cpu else None
    if type(values) not in (list, tuple) or len(values) not in (1, channels):
        return None
    return tuple(values) if set(map(type, values)) <= {int, float} else None


@lru_cache(256)
def _normalized(layout: Layout, is_v1: bool) -> Layout:
    small = specimen(layout, torch.float32)
    return like((v1.normalize if is_v1 else v2.normalize)(small, [0.0], [1.0]), layout.shape)


def _normalize(image: Any, mean: Any, std: Any, inplace: Any, is_v1: bool) -> Any:
    if not isinstance(image, DeferredTensor) or (images := image.images()) is None:
        return NotImplemented
    numbers = _per_channel(mean, images.channels), _per_channel(std, images.channels)
    if numbers[0] is None or numbers[1] is None or images.dtype != torch.float32:
        return NotImplemented
    if min(map(abs, numbers[1])) < 1e-30 or not may_be_table(functions.normalize, numbers):
        return NotImplemented
    images = conversion(torch.float32, functions.normalize, *numbers).of(images)
    if inplace:
        return image if replace_records(image, images.records) else NotImplemented
    return deferred(images, _normalized(image.placement, is_v1), torch.float32)


# Without these two hooks, each call that they make would be recorded, which takes far longer.
@intercepts(v1.normalize)
def _normalize_v1(tensor: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if type(tensor) is not DeferredTensor:  # The class of its result has rules of its own.
        return NotImplemented
    return _normalize(tensor, mean, std, inplace, True)


@intercepts(v2.normalize_image)
def _normalize_v2(image: Any, mean: Any, std: Any, inplace: Any) -> Any:
    if type(image) is not DeferredTensor:
        return NotImplemented
    return _normalize(image, mean, std, inplace, False)


@lru_cache(256)
def _cast(layout: Layout) -> Layout:
    return like(specimen(layout, torch.uint8).float(), layout.shape)


@intercepts(v2.to_dtype_image)
def _to_dtype(image: Any, dtype: Any, scale: Any) -> Any:
    if type(image) is not DeferredTensor or not scale or dtype is not torch.float32:
        return NotImplemented
    if image.dtype != torch.uint8 or (images := image.images()) is None:
        return NotImplemented
    images = conversion(dtype, v2.to_dtype_image, dtype, True).of(images)
    return deferred(images, _cast(image.placement), dtype)
