"""Resamples images and volumes at the points that a mapping gives."""

import numpy as np
import torch

from torchdali._graph.frames import Frames
from torchdali._kernels import host
from torchdali._kernels.borders import Border
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.geometry.warp_maps import Affine, Mapping
from torchdali._ops.geometry.warp_sampler import sample
from torchdali._runtime.batch import volumes
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import require

# The work is in pixels.
_KERNEL = Kernel("warp.cu", (Entry("warp", 8192),))
_ON_HOST = host.HostKernel("warp.c", "warp_affine")
# Beyond this a float32 cannot name the centre of a pixel.
LARGEST_EXTENT = 1 << 23


def warp(
    images: Chain,
    mapping: Mapping,
    frames: Frames,
    extents: np.ndarray,
    *,
    taps: int,
    border: Border = Border.CONSTANT,
    fill: np.ndarray | float = 0.0,
    dtype: torch.dtype | None = None,
    copied: np.ndarray | bool = False,
) -> Chain:
    """Errors name the frame.

    Args:
        images, frames: channel-last samples, and their frames.
        extents: the (depth,) height and width of each sample of the result.
        taps: the filter's width: 1 for nearest, 2 for linear, 4 for cubic.
        fill: broadcasts to 4 channels for each frame. Any further channels are like the fourth.
        copied: the frames that stay as they are, which needs the same extents and type.
    """
    dtype, axes = dtype or images.dtype, extents.shape[1]
    if taps > 1 and (images.dtype == torch.bool or images.dtype.itemsize == 8):
        raise TypeError(f"cannot interpolate {type_name(images.dtype)}; cast it or use INTERP_NN")
    shapes, channels = images.shapes.copy(), frames.shapes[:, -1]
    shapes[:, frames.outer : -1] = extents
    extents = extents[frames.owners]
    is_for_host = (
        not images.has_kernels
        and isinstance(mapping, Affine)
        and (axes, taps) in ((2, 1), (2, 2))
        and border <= Border.CLAMP
        and {images.dtype, dtype} <= {*host.TYPES}
        and not np.any(copied)
    )
    jobs = (_ON_HOST if is_for_host else _KERNEL).jobs(len(extents))
    jobs["source_extents"] = jobs["target_extents"] = 1
    jobs["source_extents"][:, :axes] = frames.shapes[:, -2::-1]
    jobs["target_extents"][:, :axes] = extents[:, ::-1]
    jobs["channels"], jobs["border"], jobs["fill"] = channels, border, fill
    pixels = _checked_pixels(frames.shapes, extents, border)
    table = mapping.describe(jobs)
    if is_for_host:
        jobs["taps"] = taps
        return _ON_HOST.apply(images, jobs, shapes, dtype, frames.outer)
    jobs["is_copied"] = copied

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        if jobs["is_copied"][index]:
            return frame
        numbers = [
            torch.arange(extent, dtype=torch.float32, device=frame.device).view(-1, *[1] * axis)
            for axis, extent in enumerate(extents[index, ::-1].tolist())
        ]
        fills = jobs["fill"][index, np.minimum(np.arange(frame.shape[-1]), 3)]
        points = mapping.points(index, numbers, taps == 1)
        return sample(frame, points, taps, border, torch.tensor(fills, device=frame.device), dtype)

    fixed = next((count for count in (3, 1) if (channels == count).all()), 0)
    kernel = _KERNEL.variant(MAPPING=type(mapping).__name__, AXES=axes, TAPS=taps, CHANNELS=fixed)
    return images.then(
        kernel,
        jobs,
        reference,
        shapes=shapes,
        dtype=dtype,
        outer=frames.outer,
        work=pixels,
        table=table,
        keep=mapping,
    )


def _checked_pixels(frame_shapes: np.ndarray, extents: np.ndarray, border: Border) -> np.ndarray:
    """The number of pixels in each target."""
    sources, channels = frame_shapes[:, :-1], frame_shapes[:, -1]
    bounds = np.maximum(sources, extents)
    # Only frames that are empty or huge need a closer look.
    largest = (int(bounds.max(initial=0)) + 2) ** bounds.shape[1] * int(channels.max(initial=1))
    if largest >= 2**31 or not sources.all():
        for sizes in (sources, extents):
            fits = (sizes + 2.0).prod(axis=1) * channels < 2**31
            require(
                fits & (sizes.max(axis=1) <= LARGEST_EXTENT),
                lambda i: (
                    f"a warp from {sources[i].tolist()} to {extents[i].tolist()} is too large: "
                    "the limits are 2^31 elements in a frame and 2^23 along an axis"
                ),
            )
        if border != Border.CONSTANT:
            require(
                sources.all(axis=1) | ~extents.all(axis=1) | (channels == 0),
                lambda i: "the input is empty, so it has no border to extend; give a fill value",
            )
    return volumes(extents)
