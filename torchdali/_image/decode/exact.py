"""Decodes what four bytes for each pixel cannot hold: deep levels, many bands, palette indices."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from torchdali._image.decode import orientation, router
from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.levels import Colours, Request
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred, Lazy, Waves
from torchdali._runtime.dtypes import convert, to_numpy_type
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import require_bytes
from torchdali._runtime.memory import empty
from torchdali._runtime.memory.pinned import staging_for_images
from torchdali._runtime.workspace import CPU, Workspace

# ITU-R BT.601, from full-range RGB to studio-range YCbCr.
_LUMA = np.array([0.299, 0.587, 0.114])
_TO_YCBCR = np.stack(
    [_LUMA * 219, ([0, 0, 1] - _LUMA) * 112 / 0.886, ([1, 0, 0] - _LUMA) * 112 / 0.701]
)
_VALUES_AT_ONCE = 1 << 20

# The start and the size of a window of each upright image.
Windows = tuple[np.ndarray, np.ndarray]


def stretch(
    values: torch.Tensor, peak: int, dtype: torch.dtype, image_type: DALIImageType
) -> torch.Tensor:
    """Levels as ``dtype``, with ``peak`` at its top or at 1.0. RGB becomes YCbCr if asked."""
    full_scale = 1.0 if dtype.is_floating_point else torch.iinfo(dtype).max
    if full_scale == peak and values.dtype == dtype and image_type != DALIImageType.YCbCr:
        return values
    values = values.to(torch.float64) * (full_scale / peak)
    if image_type == DALIImageType.YCbCr:
        span = 1.0 if dtype.is_floating_point else full_scale + 1.0
        bias = values.new_tensor([1 / 16, 1 / 2, 1 / 2]) * span
        values = (values.view(-1, 3) @ values.new_tensor(_TO_YCBCR.T / 255) + bias).view(-1)
    return convert(values, dtype)


def stretched(images: Deferred, dtype: torch.dtype, image_type: DALIImageType) -> Lazy:
    """``stretch`` for images of bytes."""

    def stretch_some(batch: Batch, first: int) -> Batch:
        result = empty(len(batch.data), dtype, batch.device)
        # In pieces of whole pixels, because the arithmetic takes eight bytes for each value.
        step = 3 << (22 if batch.device.type == "cuda" else 16)
        pieces = (data.split(step) for data in (batch.data, result))
        for levels, target in zip(*pieces, strict=True):
            target.copy_(stretch(levels, 255, dtype, image_type))
        return batch.with_data(result)

    return images.mapped(stretch_some, images.shapes, "HWC", dtype)


def decode_levels(
    images: EncodedImages,
    windows: Windows,
    image_type: DALIImageType,
    dtype: torch.dtype,
    workspace: Workspace,
) -> Lazy:
    """An image gives the same result here as in a batch that is decoded to bytes and stretched."""
    channels = images.channels(image_type)

    def fill(index: int, request: Request, target: np.ndarray, file: np.ndarray) -> None:
        deep = bool(images.deep[index]) and dtype != torch.uint8
        request = request._replace(image_type=image_type, deep=deep)
        levels = router.read(images, index, file, request)
        levels = levels if deep else levels.as_bytes()
        levels.require_room(target.dtype)
        pixels = levels.converted(image_type)[..., : channels[index]]
        pixels = pixels[..., ::-1] if image_type == DALIImageType.BGR else pixels
        step = max(_VALUES_AT_ONCE // pixels[0].size, 1)
        for top in range(0, len(pixels), step):
            # torch knows NumPy's types by one of their names only.
            rows = pixels[top : top + step].view(pixels.dtype.name)
            values = stretch(torch.from_numpy(rows.flatten()), levels.peak, dtype, image_type)
            target[top : top + step] = values.numpy().reshape(rows.shape)

    return _decode_all(images, windows, fill, channels, dtype, workspace)


def decode_indices(
    images: EncodedImages, windows: Windows, dtype: torch.dtype, workspace: Workspace
) -> Lazy:
    """One channel, of palette indices or of gray levels."""
    wanted = np.dtype(to_numpy_type(dtype))

    def fill(index: int, request: Request, target: np.ndarray, file: np.ndarray) -> None:
        levels = router.read(images, index, file, request)
        if levels.palette is None and levels.colours is not Colours.GRAY:
            colours = "several bands" if levels.colours is Colours.UNKNOWN else levels.colours.name
            raise ValueError(f"`palette_indices` needs a palette or gray image, not {colours}")
        pixels = levels.pixels[..., :1]
        with np.errstate(invalid="ignore", over="ignore"):
            target[...] = pixels
        if not np.can_cast(pixels.dtype, wanted) and (target != pixels).any():
            raise ValueError(
                f"its values {pixels.min()} to {pixels.max()} do not fit {wanted}; "
                "ask for another `dtype`"
            )

    return _decode_all(images, windows, fill, np.ones(len(images), np.int64), dtype, workspace)


def _decode_all(
    images: EncodedImages,
    windows: Windows,
    fill: Callable[[int, Request, np.ndarray, np.ndarray], None],
    channels: np.ndarray,
    dtype: torch.dtype,
    workspace: Workspace,
) -> Lazy:
    """``fill`` writes the stored window of an image to a view of its place in the batch."""
    shapes = np.column_stack([windows[1], channels])
    sizes = volumes(shapes) * dtype.itemsize
    require_bytes("the image", sizes * (channels > 4), workspace.limits.max_sample_bytes)
    files = images.on_host(np.arange(len(images)))
    starts, extents = images.stored_windows(*windows)

    def decode(job: tuple[int, torch.Tensor]) -> None:
        index, place = job
        (top, left), (height, width) = starts[index].tolist(), extents[index].tolist()
        request = Request(slice(top, top + height), slice(left, left + width))
        target = orientation.as_stored(place.numpy(), int(images.orientation[index]))
        with images.blame(index):
            fill(index, request, target, files[index])

    def decode_wave(size: int, wave: int) -> Batch:
        rows = range(wave * size, (wave + 1) * size)
        memory = staging_for_images(sizes[rows], workspace.device)
        batch = Batch(memory.view(dtype), shapes[rows], "HWC")
        workspace.workers.run(decode, [*zip(rows, batch.samples(), strict=True)])
        workspace.paths.add("decode.host", size)
        return batch

    def plan(waves: int) -> Waves:
        return partial(decode_wave, len(images) // waves)

    return Lazy(plan, shapes, "HWC", dtype, CPU, workspace, images.files.sources)
