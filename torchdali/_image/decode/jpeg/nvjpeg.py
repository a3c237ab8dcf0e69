"""Decodes whole JPEGs on the GPU's JPEG engines, with nvJPEG."""

import ctypes
import functools
import threading

import numpy as np
import torch

from torchdali._image.decode.interface import DecodeJob, Decoder, Regions
from torchdali._image.decode.jpeg.header import CUDA
from torchdali._image.decode.resident import ResidentFiles
from torchdali._runtime import profile
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.redaction import warn

_HARDWARE = 3
_OUTPUT_Y, _OUTPUT_RGB = 2, 5
_ARCH_MISMATCH = 7
_DESTINATION = np.dtype([("channel", "u8", 4), ("pitch", "u8", 4)])

_opening = threading.Lock()


class HardwareDecoder(Decoder):
    """Takes about the job's ``hardware_share`` of the sequential JPEGs."""

    path = "decode.nvjpeg"

    @staticmethod
    def takes(job: DecodeJob) -> np.ndarray:
        files, sizes, headers = job.images.files, job.images.file_sizes, job.images.headers["JPEG"]
        is_wanted = job.hardware_share and not isinstance(files, ResidentFiles)
        if not is_wanted or open_decoder(job.device) is None:
            return np.zeros(len(files), bool)
        # nvJPEG makes up pixels for a file that is cut off, so it only sees whole ones.
        data, ends = files.data.numpy(), files.offsets + sizes
        whole = (data[ends - 2] == 0xFF) & (data[ends - 1] == 0xD9)
        common = (headers["kind"] == CUDA) & (headers["chroma_blocks"] == 1).all(axis=1)
        sized = ((headers["size"] >= 16) & (headers["size"] <= 16384)).all(axis=1)
        # Chosen by the file's size and not by its place, a file's pixels do not depend on batching.
        return whole & common & sized & (sizes * 0.6180339887498949 % 1 < job.hardware_share)

    @staticmethod
    def widen(job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        """It writes whole images, with packed pixels."""
        regions.corner[taken] = 0
        regions.size[taken] = job.images.stored_size[taken] + [0, 15] & [-1, -16]
        regions.pixel_bytes[taken] = 1 if job.image_type == DALIImageType.GRAY else 3

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        super().__init__(job, taken, regions)
        self._worked = [False] * job.waves

    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        job, indices = self.job, self.indices(wave)
        files, engines = job.images.files, open_decoder(job.device)
        self._worked[wave] = engines is not None and engines.decode(
            files.offsets[indices] + files.data.data_ptr(),
            job.images.file_sizes[indices],
            self.offsets[indices] + arena.data_ptr(),
            self.regions.size[indices, 1] * self.regions.pixel_bytes[indices],
            job.image_type == DALIImageType.GRAY,
            job.device,
        )

    def rejected(self, wave: int) -> list[int]:
        return [] if self._worked[wave] else self.indices(wave).tolist()


class Engines:
    """One nvJPEG handle for the life of the process. Its states are lent to one call at a time."""

    def __init__(self, library: ctypes.CDLL, handle: ctypes.c_void_p) -> None:
        self._library, self._handle = library, handle
        self._idle_states: list[ctypes.c_void_p] = []

    def decode(
        self,
        files: np.ndarray,
        sizes: np.ndarray,
        targets: np.ndarray,
        pitches: np.ndarray,
        luma_only: bool,
        device: torch.device,
    ) -> bool:
        """Decode from host addresses to device addresses and wait. Returns whether all worked."""
        library, handle = self._library, self._handle
        try:
            state = self._idle_states.pop()
        except IndexError:
            state = ctypes.c_void_p()
            if library.nvjpegJpegStateCreate(handle, ctypes.byref(state)):
                return False
        destinations = np.zeros(len(files), _DESTINATION)
        destinations["channel"][:, 0], destinations["pitch"][:, 0] = targets, pitches
        tables = [np.ascontiguousarray(files), np.ascontiguousarray(sizes), destinations]
        stream = ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream)
        output = _OUTPUT_Y if luma_only else _OUTPUT_RGB
        # The engines do not keep to stream order when they write, and earlier kernels may still
        # be using the memory that the allocator handed out for the targets.
        synchronize(device)
        with python_lock.released():
            failed = library.nvjpegDecodeBatchedInitialize(
                handle, state, len(files), 1, output
            ) or library.nvjpegDecodeBatched(
                handle, state, *[ctypes.c_void_p(table.ctypes.data) for table in tables], stream
            )
        synchronize(device)
        if failed:
            library.nvjpegJpegStateDestroy(state)
        else:
            self._idle_states.append(state)
        return not failed


def open_decoder(device: torch.device) -> Engines | None:
    """``None`` if the device has no JPEG engines."""
    with _opening:
        return _open_decoder(device) if profile.of(device).is_nvidia else None


@functools.cache
def _open_decoder(device: torch.device) -> Engines | None:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        warn(f"nvJPEG cannot be loaded ({cause}) and is not used; install nvidia-nvjpeg-cu12")
        return None
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        status = library.nvjpegCreateEx(_HARDWARE, None, None, 0, ctypes.byref(handle))
    if status not in (0, _ARCH_MISMATCH):
        warn(f"nvJPEG failed to start (status {status}) and is not used")
    return None if status else Engines(library, handle)
