"""Decodes the scans of progressive JPEGs on the worker threads, for the GPU to finish."""

import numpy as np
import torch

from torchdali._image.decode.interface import DecodeJob
from torchdali._kernels import native
from torchdali._runtime import stages
from torchdali._runtime.batch import starts_of
from torchdali._runtime.memory.pinned import staging_for_images

BLOCK_BYTES = 128
# ProgressiveJob in jpeg_progressive.c.
JOB = np.dtype(
    [
        *[(name, "i8") for name in ("file", "size", "header", "coefficients", "decoded")],
        ("window", "i4", 4),
    ]
)


class Coefficients:
    """Starts at once to decode some images' coefficients into one staging buffer, end to end.

    Args:
        windows: for each of them, the first MCU's row and column, and how many of each.
        blocks: how many 8x8 blocks each window has.
        per_task: how many images a worker takes at a time. Each task costs a turn with the GIL.
    """

    def __init__(
        self,
        job: DecodeJob,
        indices: np.ndarray,
        windows: np.ndarray,
        blocks: np.ndarray,
        per_task: int,
    ) -> None:
        images, workspace = job.images, job.workspace
        helper, headers = native.library(), images.headers["JPEG"]
        self._indices, self._workspace = indices, workspace
        self._buffer = staging_for_images(BLOCK_BYTES * blocks, workspace.device)
        self._jobs = jobs = np.zeros(len(indices), JOB)
        jobs["file"] = [file.ctypes.data for file in images.on_host(indices)]
        jobs["size"], jobs["window"] = images.file_sizes[indices], windows
        jobs["header"] = headers.ctypes.data + indices * headers.itemsize
        jobs["coefficients"] = self._buffer.data_ptr() + BLOCK_BYTES * starts_of(blocks)
        address = jobs.ctypes.data

        # The default argument keeps what the jobs point to alive, even if nobody waits for them.
        def decode(first: int, memory: object = (images, self._buffer)) -> None:
            helper.decode_progressive(
                address + first * JOB.itemsize, min(per_task, len(jobs) - first)
            )

        self._tasks = workspace.workers.start(decode, range(0, len(jobs), per_task))

    def result(self) -> tuple[torch.Tensor, np.ndarray]:
        """The buffer, and the images that have to be left to libjpeg."""
        with stages.Stage(stages.HOST_DECODING):
            self._workspace.workers.finish(self._tasks)
        failed = self._indices[self._jobs["decoded"] == 0]
        self._workspace.paths.add("decode.host_scans", len(self._jobs) - len(failed))
        self._workspace.fallbacks.add("progressive, in part", len(self._jobs) - len(failed))
        return self._buffer, failed
