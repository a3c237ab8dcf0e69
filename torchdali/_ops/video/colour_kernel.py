"""Turns the planes of video frames into upright pixels."""

import numpy as np
import torch
import torch.nn.functional as F

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel

_KERNEL = Kernel("video_colour.cu", (Entry("interleave_planes", 24576),))


def interleave_planes(
    planes: Chain,
    sizes: np.ndarray,
    orientations: np.ndarray,
    maps: np.ndarray,
    limit: float,
    dtype: torch.dtype,
) -> Chain:
    """FHWC sequences from samples that have one row of three planes for each frame.

    Args:
        sizes: for each sample, the height and width of the first plane and of the other two,
            and the bytes of one value.
        orientations: for each sample, whether to transpose it, and then whether to reverse the
            order of its rows and of its columns.
        maps: for each frame, a 3x4 affine map of its channels.
        limit: results are clamped to the range from 0 to this.
    """
    counts = planes.shapes[:, 0]
    frame_sizes, turns = sizes.repeat(counts, axis=0), orientations.repeat(counts, axis=0)
    jobs = _KERNEL.jobs(len(maps))
    jobs["height"], jobs["width"], jobs["chroma_height"], jobs["chroma_width"] = frame_sizes.T[:4]
    jobs["itemsize"] = frame_sizes[:, 4]
    jobs["transposes"], jobs["flips_rows"], jobs["flips_columns"] = turns.T
    jobs["matrix"], jobs["offset"], jobs["limit"] = maps[:, :, :3], maps[:, :, 3], limit

    def twin(index: int, frame: torch.Tensor) -> torch.Tensor:
        height, width, *chroma_size, itemsize = frame_sizes[index].tolist()
        if itemsize == 2:  # An earlier sample may leave it at an odd address.
            frame = frame.clone().view(torch.uint16)
        affine = torch.tensor(maps[index], dtype=torch.float32, device=frame.device)
        luma, chroma = frame[: height * width], frame[height * width :].view(1, 2, *chroma_size)
        chroma = F.interpolate(chroma.float(), (height, width), mode="bilinear").view(2, -1)
        channels = torch.addcmul(affine[:, 3:], affine[:, :1], luma.float())
        channels.addmm_(affine[:, 1:3], chroma).clamp_(0, limit)
        if dtype == torch.uint8:  # Bytes are cheaper to interleave, and cheaper to get from int16.
            channels = channels.add_(0.5).to(torch.int16).to(dtype)
        (transposes, *flips), channels = turns[index], channels.view(3, height, width)
        channels = channels.mT if transposes else channels
        if axes := [axis for axis, flip in enumerate(flips, 1) if flip]:
            channels = channels.flip(axes)
        return torch.stack(channels.unbind(), dim=2)

    upright = np.where(orientations[:, :1], sizes[:, 1::-1], sizes[:, :2])
    shapes = np.column_stack([counts, upright, np.full_like(counts, 3)])
    return planes.then(_KERNEL, jobs, twin, shapes=shapes, dtype=dtype, layout="FHWC", outer=1)
