"""Decodes what bytes of colour cannot hold: 16-bit levels, and a palette's indices."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from PIL import ExifTags, ImageFile, TiffImagePlugin

from torchdali._codecs import pillow
from torchdali._codecs.encoded import EncodedImages
from torchdali._core.batch import Batch, volumes
from torchdali._core.dtypes import type_name
from torchdali._core.enums import DALIImageType
from torchdali._core.extras import import_extra
from torchdali._core.workspace import Workspace, staging

_PEAK = 65535


def decode_deep(images: EncodedImages, image_type: DALIImageType, workspace: Workspace) -> Batch:
    """Whole upright images as uint16, stretched over its range. YCbCr is left as RGB."""
    channels = images.channels(image_type)

    def decode(index: int, file: np.ndarray) -> np.ndarray:
        if images.deep[index]:
            pixels = _deep_pixels(file, image_type)
        else:
            height, width = images.stored_size[index].tolist()
            pixels = pillow.decode(file, image_type, [0, 0, width, height]).astype(np.uint16) * 257
        pixels = pixels[..., : channels[index]]
        return pixels[..., ::-1] if image_type == DALIImageType.BGR else pixels

    return _decode_all(images, decode, channels, torch.uint16, workspace)


def decode_indices(images: EncodedImages, dtype: torch.dtype, workspace: Workspace) -> Batch:
    """Whole upright images with one channel, of palette indices or of gray levels."""

    def decode(index: int, file: np.ndarray) -> np.ndarray:
        image = pillow.open_image(file)
        if image.getbands()[0] not in ("P", "L", "I", "1"):
            raise ValueError(f"`palette_indices` needs a palette or gray image, not {image.mode}")
        pixels = _stored_pixels(image)[..., :1]
        if not dtype.is_floating_point:
            limits, low, high = torch.iinfo(dtype), int(pixels.min()), int(pixels.max())
            if low < limits.min or high > limits.max:
                raise ValueError(f"its values {low} to {high} do not fit {type_name(dtype)}")
        return pixels

    return _decode_all(images, decode, np.ones(len(images), np.int64), dtype, workspace)


def _decode_all(
    images: EncodedImages,
    decode: Callable[[int, np.ndarray], np.ndarray],
    channels: np.ndarray,
    dtype: torch.dtype,
    workspace: Workspace,
) -> Batch:
    shapes = np.column_stack([images.size, channels])
    memory = staging(int(volumes(shapes).sum()) * dtype.itemsize, workspace.device)
    batch = Batch(memory.view(dtype), shapes, "HWC", images.files.sources)
    files, targets = images.on_host(np.arange(len(images))), batch.samples()

    def fill(index: int) -> None:
        orientation = int(images.headers["orientation"][index])
        pixels = images.decoded(index, files[index], partial(decode, index))
        with images.blame(index):
            targets[index].numpy()[...] = _upright(pixels, orientation)

    workspace.run(fill, range(len(images)))
    workspace.count("decode.host", len(images))
    return batch


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels[::-1] if orientation in (3, 4, 6, 7) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 7, 8) else pixels
    return pixels.swapaxes(0, 1) if orientation > 4 else pixels


def _undoing(image: ImageFile.ImageFile) -> int:
    """The orientation that turns a TIFF back, which Pillow and OpenCV turn upright unasked."""
    orientation = pillow.orientation_of(image) if image.format == "TIFF" else 1
    return {6: 8, 8: 6}.get(orientation, orientation)


def _stored_pixels(image: ImageFile.ImageFile) -> np.ndarray:
    orientation = _undoing(image)
    image.load()
    return _upright(np.atleast_3d(np.asarray(image)), orientation)


def _deep_pixels(file: np.ndarray, image_type: DALIImageType) -> np.ndarray:
    """One to four channels. A single one stands for all three colours."""
    image = pillow.open_image(file)
    is_gray, peak = len(image.getbands()) == 1, _PEAK
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.mode in ("I", "CMYK"):
            raise ValueError("signed, 32-bit and 16-bit CMYK TIFFs can only be decoded to 8 bits")
        # OpenCV would take the planes for pixels, without an error.
        if not is_gray and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
            raise ValueError("16-bit TIFFs with a plane for each colour are not supported")
        peak = 2 ** pillow.tiff_bits(image) - 1
    elif image.format == "JPEG2000":
        bits = min(pillow.jpeg2000_bits(file), 16)
        peak = (2**bits - 1) << (16 - bits if is_gray else 0)  # Pillow shifts them to the top.
    elif image.format == "PPM" and not is_gray:
        peak = image.tile[0].args[-1]  # type: ignore[index, assignment]
    pixels = _stored_pixels(image) if is_gray else _deep_colours(file, image)
    if peak != _PEAK:
        pixels = np.rint(np.minimum(pixels, peak) * (_PEAK / peak)).astype(np.uint16)
    if image_type == DALIImageType.ANY_DATA:
        return pixels
    if pixels.shape[2] < 3:
        return pixels[..., :1]
    if image_type == DALIImageType.GRAY:
        return pillow.to_gray(pixels, image.format or "")[..., None]
    return pixels


def _deep_colours(file: np.ndarray, image: ImageFile.ImageFile) -> np.ndarray:
    """Pillow would keep only their upper bytes."""
    cv2 = import_extra("cv2", "opencv")
    pixels = cv2.imdecode(file, cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the compressed data is truncated or damaged")
    if pixels.dtype != np.uint16 or pixels.ndim != 3 or pixels.shape[2] < 3:
        raise ValueError(f"this kind of {image.format} can only be decoded to 8 bits")
    order = [0, 3] if image.mode == "LA" else [2, 1, 0, 3][: pixels.shape[2]]
    return _upright(pixels[..., order], _undoing(image))
