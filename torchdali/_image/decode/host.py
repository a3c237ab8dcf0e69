"""Decodes windows of images on the worker threads."""

from functools import partial

import numpy as np
import torch

from torchdali._image.decode import router
from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.jpeg import format as jpeg
from torchdali._image.decode.jpeg import header as jpeg_header
from torchdali._image.decode.png import format as png
from torchdali._runtime import stages
from torchdali._runtime.batch import starts_of
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.workspace import Workspace, staging_for_images


def _decode(
    images: EncodedImages, index: int, image_type: DALIImageType, box: list[int], file: np.ndarray
) -> np.ndarray:
    header = images.headers[index]
    try:
        if header["kind"] != jpeg_header.UNKNOWN:
            return jpeg.decode_jpeg(file, header, image_type == DALIImageType.GRAY, box)
        if not images.as_pillow or png.parse(file) is not None:
            return router.decode(file, image_type, box)
    except ValueError:
        if not images.as_pillow:
            raise
    return router.decode_as_pillow(file, box)


class HostDecoding:
    """Starts at once to decode some images into one staging buffer, end to end.

    Args:
        corner, size: the window of every image of the batch. It may reach past the right edge.
        pixel_bytes: how far apart pixels are to be.
    """

    def __init__(
        self,
        images: EncodedImages,
        indices: np.ndarray,
        corner: np.ndarray,
        size: np.ndarray,
        pixel_bytes: int,
        image_type: DALIImageType,
        device: torch.device,
        workspace: Workspace,
    ) -> None:
        self._workspace = workspace
        corner, size = corner[indices], size[indices]
        sizes = size[:, 0] * size[:, 1] * pixel_bytes
        self._buffer = staging_for_images(sizes, device)
        memory, files = self._buffer.numpy(), images.on_host(indices)
        ends = np.minimum(corner + size, images.stored_size[indices])
        boxes = np.hstack([corner[:, ::-1], ends[:, ::-1]]).tolist()
        places = np.column_stack([indices, starts_of(sizes), sizes, size[:, 0]]).tolist()

        def decode(number: int) -> None:
            index, at, length, rows = places[number]
            window = partial(_decode, images, index, image_type, boxes[number])
            pixels = images.decoded(index, files[number], window)
            region = memory[at : at + length].reshape(rows, -1, pixel_bytes)
            pixels = pixels[..., :pixel_bytes]
            region[:, : pixels.shape[1], : pixels.shape[2]] = pixels

        self._tasks = workspace.start(decode, range(len(indices)))

    def result(self) -> torch.Tensor:
        with stages.Stage(stages.HOST_DECODING):
            self._workspace.finish(self._tasks)
        self._workspace.count("decode.host", len(self._tasks))
        return self._buffer
