"""Decides which videos go to the GPU's hardware decoders, which FFmpeg drives."""

import functools
import os
from typing import Any

import torch

from torchdali._ops.video.index import Video, library
from torchdali._runtime import profile

# Their standards fix every pixel, so both routes give the same frames.
_CODECS = "h264", "hevc", "vp8", "vp9"


def forced_route() -> bool | None:
    """Whether TORCHDALI_NVDEC demands NVDEC or forbids it, if it is set."""
    value = os.environ.get("TORCHDALI_NVDEC", "")
    if value not in ("", "0", "1"):
        raise ValueError(f"TORCHDALI_NVDEC must be 0 or 1, but is {value!r}")
    return value == "1" if value else None


def suits(video: Video) -> bool:
    is_even = not (video.height % 2 or video.width % 2)
    return video.codec in _CODECS and video.pixel_format in ("yuv420p", "yuvj420p") and is_even


def enter(device: torch.device) -> None:
    """Make torch's CUDA context this thread's, so that FFmpeg need not create one for each file."""
    torch.cuda.set_device(device)
    torch.cuda.current_stream(device).query()


@functools.cache
def accelerator(device: torch.device) -> Any:
    """PyAV's settings for decoding on that device, or ``None`` if it cannot."""
    if not profile.of(device).is_nvidia:
        return None
    av = library()
    if "cuda" not in av.codec.hwaccel.hwdevices_available():
        return None
    settings = av.codec.hwaccel.HWAccel(
        "cuda", str(device.index), allow_software_fallback=False, options={"current_ctx": "1"}
    )
    enter(device)
    try:
        av.CodecContext.create("h264", "r", settings)
    except av.FFmpegError:
        return None
    return settings
