"""From frame numbers to pixels: padding, decoding and colour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from torchdali._graph.arguments import Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.media_faults import require_room
from torchdali._ops.structure.copying.window import fold
from torchdali._ops.video.chroma import upsampled
from torchdali._ops.video.clips import Clip, ClipDecoder
from torchdali._ops.video.display import RGB, Coding, conversion
from torchdali._ops.video.index import Video
from torchdali._ops.video.planes import Planes
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred, by_rows
from torchdali._runtime.parts import is_large
from torchdali._storage.stores.scope import serving

_KERNEL = Kernel("video_colour.cu", (Entry("interleave_planes", 24576),))
PadMode = Literal[
    "none", "constant", "edge", "repeat", "reflect_1001", "symmetric", "reflect_101", "reflect"
]
_BORDERS: dict[object, str] = {
    **dict.fromkeys(("edge", "repeat"), "clamp"),
    **dict.fromkeys(("reflect_1001", "symmetric"), "reflect_1001"),
    **dict.fromkeys(("reflect_101", "reflect"), "reflect_101"),
}


@dataclass(frozen=True)
class Colours:
    """The pixels that are wanted.

    Attributes:
        is_ycbcr: BT.601 in studio range, which is what every operator means by YCbCr.
        white: the largest value.
        fill: the channels of blank frames.
    """

    is_ycbcr: bool = False
    dtype: torch.dtype = torch.uint8
    white: float = 255
    fill: Ints = 0


def check_padding(pad_mode: object, fill_value: Ints) -> None:
    if not isinstance(pad_mode, str):
        raise ValueError("`pad_mode` must be one string for all samples")
    values = as_tuple(fill_value)
    if len(values) not in (1, 3) or not 0 <= min(values) <= max(values) <= 255:
        raise ValueError(f"`fill_value` must be 1 or 3 values from 0 to 255, but is {fill_value}")


def pad(frames: np.ndarray, count: int, mode: object) -> np.ndarray:
    """Bring frame numbers into the range from 0 to ``count``, or make them -1 for blank frames."""
    if (border := _BORDERS.get(mode)) is not None:
        return fold(frames, count, border)
    return np.where((frames >= 0) & (frames < count), frames, -1)


def require_clips_fit(
    call: Call, videos: Sequence[Video], lengths: Sequence[int], dtype: torch.dtype = torch.uint8
) -> None:
    """Ask before the frames are even listed, since padding can make them any number."""
    shapes = [(n, video.height, video.width, 3) for video, n in zip(videos, lengths, strict=True)]
    require_room("a clip", np.array(shapes, np.float64), dtype.itemsize, call.workspace.limits)


def decode_clips(
    call: Call, decoder: ClipDecoder, clips: Sequence[Clip], colours: Colours
) -> Deferred:
    """The clips as upright FHWC sequences on the call's device."""
    shapes, workspace = _shapes(clips), call.workspace
    if not is_large(int(volumes(shapes).sum()) * colours.dtype.itemsize, call.device):
        return _decoded(call, decoder, clips, colours)

    def decode(rows: np.ndarray) -> Batch:
        with serving(workspace):
            some = [clips[row] for row in rows]
            return _decoded(replace(call, sources=None), decoder, some, colours).compute()

    return by_rows(decode, shapes, "FHWC", colours.dtype, workspace, call.reporting)


def _shapes(clips: Sequence[Clip]) -> np.ndarray:
    sizes = (
        (len(frames), *(video.height, video.width)[:: -1 if video.orientation[0] else 1], 3)
        for video, frames in clips
    )
    return np.array([*sizes], np.int64)


def _decoded(call: Call, decoder: ClipDecoder, clips: Sequence[Clip], colours: Colours) -> Chain:
    stored, codings = decoder.decode(clips, call.device, call.workspace)
    stored.sources = call.sources
    wanted = Coding() if colours.is_ycbcr else RGB
    maps = np.array([conversion(coding, wanted) for coding in codings]).reshape(-1, 3, 4)
    maps *= colours.white / 255
    blank = np.concatenate([clip.frames for clip in clips]) < 0
    maps[blank, :, :3], maps[blank, :, 3] = 0, colours.fill
    shifts = np.array([coding.chroma_shift for coding in codings], float).reshape(-1, 2)
    return _interleave(Chain.of(stored, call.workspace), clips, maps, shifts, colours)


def _interleave(
    planes: Chain, clips: Sequence[Clip], maps: np.ndarray, shifts: np.ndarray, colours: Colours
) -> Chain:
    """Each frame is a row of ``planes``, with a 3x4 affine map of its channels and a ``Shift``."""
    counts, limit, dtype = planes.shapes[:, 0], colours.white, colours.dtype
    videos, shapes = [clip.video for clip in clips], _shapes(clips)
    sizes = np.array([Planes.of(video)[:5] for video in videos], np.int64)
    orientations = np.array([video.orientation for video in videos])
    frame_sizes, turns = sizes.repeat(counts, axis=0), orientations.repeat(counts, axis=0)
    jobs = _KERNEL.jobs(len(maps))
    jobs["height"], jobs["width"], jobs["chroma_height"], jobs["chroma_width"] = frame_sizes.T[:4]
    jobs["chroma_shift"] = shifts * (frame_sizes[:, 2:4] < frame_sizes[:, :2])
    jobs["itemsize"] = frame_sizes[:, 4]
    jobs["transposes"], jobs["flips_rows"], jobs["flips_columns"] = turns.T
    jobs["matrix"], jobs["offset"], jobs["limit"] = maps[:, :, :3], maps[:, :, 3], limit

    def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
        height, width, *chroma_size, itemsize = frame_sizes[index].tolist()
        if itemsize == 2:  # An earlier sample may leave it at an odd address.
            frame = frame.clone().view(torch.uint16)
        affine = torch.tensor(maps[index], dtype=torch.float32, device=frame.device)
        luma, chroma = frame[: height * width], frame[height * width :].view(2, *chroma_size)
        up, left = shifts[index].tolist()
        chroma = upsampled(upsampled(chroma.float(), 2, width, left), 1, height, up).view(2, -1)
        channels = torch.addcmul(affine[:, 3:], affine[:, :1], luma.float())
        channels.addmm_(affine[:, 1:3], chroma).clamp_(0, limit)
        if dtype == torch.uint8:  # Bytes are cheaper to interleave, and cheaper to get from int16.
            channels = channels.add_(0.5).to(torch.int16).to(dtype)
        (transposes, *flips), channels = turns[index], channels.view(3, height, width)
        channels = channels.mT if transposes else channels
        if axes := [axis for axis, flip in enumerate(flips, 1) if flip]:
            channels = channels.flip(axes)
        return torch.stack(channels.unbind(), dim=2)

    return planes.then(_KERNEL, jobs, reference, shapes=shapes, dtype=dtype, layout="FHWC", outer=1)
