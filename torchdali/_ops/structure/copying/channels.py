"""Jobs for copies that only regroup the few channels of many pixels."""

import numpy as np

from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.structure.copying.common import of_size

_KERNEL = Kernel("copy_channels.cu", (Entry("copy_channels", 24576),))
_MAX_CHANNELS = 8
# Fewer are not worth compiling a variant.
_MIN_PIXELS = 256

Launchable = tuple[Kernel, np.ndarray]


def are_channels(channels: np.ndarray, pixels: np.ndarray) -> bool:
    count = channels[0]
    return bool(
        0 < count <= _MAX_CHANNELS and pixels.max() >= _MIN_PIXELS and (channels == count).all()
    )


def channel_jobs(
    addresses: np.ndarray, steps: np.ndarray, pixels: np.ndarray, itemsize: int, planar: bool
) -> Launchable:
    """Jobs of one frame each. The first two arguments have a column for each channel."""
    count = addresses.shape[1]
    jobs = _KERNEL.jobs(len(pixels))
    jobs["address"][:, :count], jobs["step"][:, :count] = addresses, steps
    jobs["frames"], jobs["pixels"] = 1, pixels
    return of_size(_KERNEL, itemsize, CHANNELS=count, PLANAR=int(planar)), jobs
