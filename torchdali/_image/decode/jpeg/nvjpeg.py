"""Decodes whole JPEGs on the GPU's JPEG engines, with nvJPEG."""

import ctypes
import functools
import threading

import numpy as np
import torch

from torchdali._runtime.concurrency import turns
from torchdali._runtime.redaction import warn
from torchdali._runtime.workspace import synchronize

_HARDWARE = 3
_OUTPUT_Y, _OUTPUT_RGB = 2, 5
_ARCH_MISMATCH = 7
_DESTINATION = np.dtype([("channel", "u8", 4), ("pitch", "u8", 4)])

_opening = threading.Lock()


class Decoder:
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
        with turns.waiting():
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


def open_decoder(device: torch.device) -> Decoder | None:
    """``None`` if the device has no JPEG engines."""
    with _opening:
        return _open_decoder(device) if device.type == "cuda" else None


@functools.cache
def _open_decoder(device: torch.device) -> Decoder | None:
    library = _library()
    if library is None:
        return None
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        status = library.nvjpegCreateEx(_HARDWARE, None, None, 0, ctypes.byref(handle))
    if status not in (0, _ARCH_MISMATCH):
        warn(f"nvJPEG failed to start (status {status}) and is not used")
    return None if status else Decoder(library, handle)


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        warn(f"nvJPEG cannot be loaded ({cause}) and is not used; install nvidia-nvjpeg-cu12")
        return None
