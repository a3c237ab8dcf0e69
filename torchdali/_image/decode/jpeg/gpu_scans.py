"""Walks the scans of a group's progressive JPEGs on the GPU, while the group is planned.

A scan is serial and takes milliseconds. No wave could wait that long, but the planning of a group
is hidden behind the waves of earlier ones, and it ends by waiting for its stream.
"""

import numpy as np
import torch

from torchdali._image.decode.interface import DecodeJob
from torchdali._image.decode.resident import ResidentFiles
from torchdali._kernels import cuda, native
from torchdali._kernels.kernel import struct_type
from torchdali._runtime import profile
from torchdali._runtime.batch import starts_of
from torchdali._runtime.memory import scratch
from torchdali._runtime.memory.pinned import staging_for_images, upload

# As in jpeg_script.h, jpeg_walk.cuh and jpeg_scan_codes.cuh.
MAX_SCANS, CLEAN_PADDING, _WALK_THREADS, _TABLE_BYTES = 128, 512, 32, 2048
SCAN, _IMAGE = (
    struct_type("jpeg_script.h", "Scan"),
    struct_type("jpeg_scan_codes.cuh", "ScanImage"),
)
# ScriptJob in jpeg_script.c.
JOB = np.dtype(
    [
        *[(name, "i8") for name in ("file", "size", "header", "clean", "room", "scans")],
        *[("count", "i8"), ("notes", "i8"), ("masks", "i8"), ("window", "i4", 4)],
    ]
)
_FILES_PER_TASK = 64
# The kernels count a file's bits in an int.
_MOST_FILE_BYTES = 64 << 20

# Nanoseconds for each byte of a file: on one host thread, as its share of a full GPU, and as the
# wait for its longest scan. Of that wait, only the part that other groups do not hide counts.
_HOST_COST, _GPU_COST, _WAIT_COST = 15.0, 0.1, 25.0
_LAUNCH_COST = 500_000.0
# With more, the host would take whole groups, and hold all their coefficients.
_MOST_THREADS = 16


def host_share(sizes: np.ndarray, threads: int) -> int:
    """How many files the host should decode, given their sizes from the largest down.

    The two times are added although they overlap, so that cores are only spent for a clear gain.
    """
    before, threads = np.append(0, sizes.cumsum()), min(threads, _MOST_THREADS)
    on_host = _HOST_COST * (before + (threads - 1) * sizes[0] * (before > 0)) / threads
    on_gpu = np.append(_LAUNCH_COST + _WAIT_COST * sizes, 0) + _GPU_COST * (before[-1] - before)
    return int(np.argmin(on_host + on_gpu))


def _allocate(sizes: list[int], device: torch.device) -> list[torch.Tensor]:
    sizes = [size + 255 & -256 for size in sizes]
    return [*scratch.for_group(sum(sizes), device).split(sizes)]


def _fitting(sizes: np.ndarray, device: torch.device) -> np.ndarray:
    """A mask of the last items, as many as a group may keep on the GPU."""
    return sizes[::-1].cumsum()[::-1] <= profile.of(device).scan_bytes


class GpuScans:
    """Chooses among the progressive images ``indices``, and lists the scans of those it takes.

    Args:
        windows: for every image of the job, the first MCU's row and column, and how many of each.

    Attributes:
        taken: a mask of the job's images.
        unfit: those that it would not take however large the group were.
    """

    def __init__(self, job: DecodeJob, indices: np.ndarray, windows: np.ndarray) -> None:
        images, self._workspace = job.images, job.workspace
        self.taken, self.unfit = np.zeros((2, len(images)), bool)
        # The longest scans have to begin first.
        indices = indices[np.argsort(-images.file_sizes[indices], kind="stable")]
        indices = indices[host_share(images.file_sizes[indices], job.workspace.workers.count) :]
        self.unfit[indices] = True
        sizes = images.file_sizes[indices]
        indices = indices[_fitting(sizes, job.device) & (sizes <= _MOST_FILE_BYTES)]
        if not len(indices):
            return
        jobs, scans = self._list_scans(job, indices, windows[indices])
        needs = jobs["room"] + _TABLE_BYTES * jobs["count"] + 4 * jobs["notes"] + 8 * jobs["masks"]
        kept = (jobs["count"] > 0) & _fitting(needs * (jobs["count"] > 0), job.device)
        counts = jobs["count"] * kept
        self._scans = scans[np.arange(MAX_SCANS) < counts[:, None]].view(SCAN)
        self._scans["image"] = indices.repeat(counts)
        indices, jobs = indices[kept], jobs[kept]
        self.taken[indices], self.unfit[indices] = True, False
        self._images = own = np.zeros(len(images), _IMAGE)
        own["clean_at"][indices] = jobs["clean"] - self._clean.data_ptr()
        own["scans"][indices] = jobs["count"]
        for place, name in [("first_scan", "count"), ("notes_at", "notes"), ("masks_at", "masks")]:
            own[place][indices] = starts_of(jobs[name])
        self._notes, self._masks = int(jobs["notes"].sum()), int(jobs["masks"].sum())

    def _list_scans(
        self, job: DecodeJob, indices: np.ndarray, windows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        files, headers = job.images.files, job.images.headers["JPEG"]
        if isinstance(files, ResidentFiles):
            files = files.download(indices)
            offsets = files.offsets
        else:
            offsets = files.offsets[indices]
        sizes = job.images.file_sizes[indices]
        # The length of a restart interval takes twice the room of its marker.
        rooms = sizes * (1 + (headers["restart_interval"][indices] > 0)) + CLEAN_PADDING + 15 & -16
        self._clean = clean = staging_for_images(rooms, self._workspace.device)
        # As plain bytes, because NumPy would copy records field by field.
        scans = np.empty((len(indices), MAX_SCANS), f"V{SCAN.itemsize}")
        jobs = np.zeros(len(indices), JOB)
        jobs["file"], jobs["size"] = files.data.data_ptr() + offsets, sizes
        jobs["header"] = headers.ctypes.data + indices * headers.itemsize
        jobs["clean"], jobs["room"] = clean.data_ptr() + starts_of(rooms), rooms
        jobs["scans"] = scans.ctypes.data + np.arange(len(jobs)) * scans.strides[0]
        jobs["window"] = windows

        # The default argument keeps what the jobs point to alive, even if nobody waits for them.
        def plan(first: int, memory: object = (files, headers, clean, scans)) -> None:
            own = jobs[first : first + _FILES_PER_TASK]
            native.library().plan_scans(own.ctypes.data, len(own))

        self._workspace.workers.run(plan, range(0, len(jobs), _FILES_PER_TASK))
        return jobs, scans

    def walk(self, module: cuda.Module, headers: int, images: int, statuses: int) -> None:
        """Queue the walk on the current stream, given the addresses of the decoder's tables."""
        staged, count, device = self._clean, len(self._scans), self._workspace.device
        self._memory = _allocate([len(staged), _TABLE_BYTES * count, 4 * self._notes], device)
        tables = [self._images, self._scans, np.zeros(1, np.int32)]
        self._tables, (self._images_at, self._scans_at, begun) = upload(tables, device)
        fields = self.fields(0)
        self._memory[0][: len(staged)].copy_(staged, non_blocking=True)
        masks = self._workspace.memory.arena(8 * self._masks).zero_()
        fields += [masks.data_ptr(), count, begun, headers, images, statuses]
        walkers = min(count, profile.of(device).scan_walkers)
        module.launch([("walk_scans", walkers, _WALK_THREADS, 0)], fields)
        del self._clean, self._scans

    def fields(self, first_image: int) -> list[int]:
        """The ``ScanMemory`` for a kernel on the current stream."""
        scratch.claim(self._memory[0])
        images = self._images_at + first_image * _IMAGE.itemsize
        return [images, self._scans_at, *(part.data_ptr() for part in self._memory)]
