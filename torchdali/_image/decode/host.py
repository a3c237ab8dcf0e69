"""The decoder that takes every image: its format's reader, on the worker threads."""

import numpy as np
import torch

from torchdali._image.decode import router
from torchdali._image.decode.interface import DecodeJob, Decoder, Regions
from torchdali._image.decode.levels import Request
from torchdali._image.decode.lookahead import Lookahead
from torchdali._runtime import stages
from torchdali._runtime.batch import starts_of
from torchdali._runtime.memory.pinned import staging_for_images
from torchdali._runtime.workspace import CPU


class HostDecoding:
    """Starts at once to decode some images' regions into one staging buffer, end to end."""

    def __init__(self, job: DecodeJob, indices: np.ndarray, regions: Regions) -> None:
        images, image_type, self._workspace = job.images, job.image_type, job.workspace
        corner, size, pixel_bytes = (column[indices] for column in regions)
        sizes = size[:, 0] * size[:, 1] * pixel_bytes
        self._buffer = staging_for_images(sizes, job.device)
        memory, files = self._buffer.numpy(), images.on_host(indices)
        boxes = np.hstack([corner, np.minimum(corner + size, images.stored_size[indices])]).tolist()
        places = np.column_stack([indices, starts_of(sizes), sizes, size]).tolist()

        def decode(number: int) -> None:
            index, at, length, rows, columns = places[number]
            top, left, bottom, right = boxes[number]
            request = Request(slice(top, bottom), slice(left, right), image_type, deep=False)
            with images.blame(index):
                levels = router.read(images, index, files[number], request)
                if images.as_indices:
                    pixels = levels.pixels
                else:
                    pixels = levels.as_bytes().converted(image_type)
            region = memory[at : at + length].reshape(rows, columns, -1)
            pixels = pixels[..., : region.shape[2]]
            region[:, : pixels.shape[1], : pixels.shape[2]] = pixels

        self._tasks = job.workspace.workers.start(decode, range(len(indices)))

    def result(self) -> torch.Tensor:
        with stages.Stage(stages.HOST_DECODING):
            self._workspace.workers.finish(self._tasks)
        return self._buffer


class HostDecoder(Decoder):
    """Its regions lie side by side, so that they go up in one copy."""

    path = "decode.host"

    @staticmethod
    def takes(job: DecodeJob) -> np.ndarray:
        return np.ones(len(job.images), bool)

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        super().__init__(job, taken, regions)
        job.workspace.memory.observe(CPU, sum(self.region_bytes) // len(taken))
        self._ahead = Lookahead[HostDecoding](self.region_bytes, job.device)
        self._ahead.fill(self._start)

    def _start(self, wave: int) -> HostDecoding:
        return HostDecoding(self.job, self.indices(wave), self.regions)

    def stage(self, wave: int) -> torch.Tensor | None:
        decoding = self._ahead.take(wave, self._start)
        return None if decoding is None else decoding.result()

    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        assert staged is not None
        arena[: len(staged)].copy_(staged, non_blocking=True)
