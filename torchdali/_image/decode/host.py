"""The decoder that takes every image: its format's reader, on the worker threads."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from torchdali._image.decode import router
from torchdali._image.decode.interface import DecodeJob, Decoder, Format, Regions
from torchdali._image.decode.levels import Request
from torchdali._image.decode.lookahead import Lookahead
from torchdali._runtime import stages
from torchdali._runtime.batch import starts_of
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.memory.pinned import staging_for_images
from torchdali._runtime.workspace import CPU

_MOST_PER_TASK = 3


class _Run(NamedTuple):
    """Images that their format reads in one call, and their rows for ``read_windows``."""

    reader: Format
    numbers: np.ndarray
    windows: np.ndarray


def _runs(
    job: DecodeJob, indices: np.ndarray, targets: np.ndarray, boxes: np.ndarray
) -> Iterator[_Run]:
    """``targets`` has the address and the pitch of each image's region."""
    images = job.images
    if job.image_type in (DALIImageType.GRAY, DALIImageType.ANY_DATA) or images.as_indices:
        return
    formats = np.where(images.has_header[indices], images.formats[indices], -1)
    for place, reader in enumerate(router.FORMATS):
        if not (reader.reads_windows and len(numbers := np.flatnonzero(formats == place))):
            continue
        own, windows = indices[numbers], np.empty((len(numbers), 11), np.int64)
        windows[:, :2] = [(file.ctypes.data, len(file)) for file in images.on_host(own)]
        windows[:, 2:10] = np.hstack([targets[numbers], images.stored_size[own], boxes[numbers]])
        # Each task costs turns with the GIL. The other waves of a group keep the threads busy.
        count = min(job.waves * len(own) // job.workspace.workers.count + 1, _MOST_PER_TASK)
        for first in range(0, len(own), count):
            yield _Run(reader, numbers[first : first + count], windows[first : first + count])


class HostDecoding:
    """Starts at once to decode some images' regions into one staging buffer, end to end."""

    def __init__(self, job: DecodeJob, indices: np.ndarray, regions: Regions) -> None:
        images, image_type, self._workspace = job.images, job.image_type, job.workspace
        corner, size, pixel_bytes = (column[indices] for column in regions)
        sizes = size[:, 0] * size[:, 1] * pixel_bytes
        self._buffer = staging_for_images(sizes, job.device)
        memory, files = self._buffer.numpy(), images.on_host(indices)
        boxes = np.hstack([corner, np.minimum(corner + size, images.stored_size[indices])])
        starts = starts_of(sizes)
        places = np.column_stack([indices, starts, sizes, size, boxes]).tolist()

        def decode(number: int) -> None:
            index, at, length, rows, columns, top, left, bottom, right = places[number]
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

        def read_run(run: _Run) -> None:
            for number in run.numbers[~run.reader.read_windows(run.windows)].tolist():
                decode(number)

        targets = np.column_stack([self._buffer.data_ptr() + starts, size[:, 1] * pixel_bytes])
        runs = [*_runs(job, indices, targets, boxes)]
        rest = {*range(len(indices))}.difference(*(run.numbers.tolist() for run in runs))
        workers = job.workspace.workers
        self._tasks = workers.start(read_run, runs) + workers.start(decode, sorted(rest))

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
