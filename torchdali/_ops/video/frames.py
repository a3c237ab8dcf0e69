"""From frame numbers to pixels: padding, decoding and colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from torchdali._graph.arguments import Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._ops.media_faults import require_room
from torchdali._ops.structure.copying.window import fold
from torchdali._ops.video.colour_kernel import interleave_planes
from torchdali._ops.video.video import Clip, ClipDecoder
from torchdali._ops.video.video_display import RGB, Coding, conversion
from torchdali._ops.video.video_index import Video
from torchdali._ops.video.video_planes import Planes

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
) -> Chain:
    """The clips as upright FHWC sequences on the call's device."""
    stored, codings = decoder.decode(clips, call.device, call.workspace)
    stored.sources = call.sources
    wanted = Coding() if colours.is_ycbcr else RGB
    maps = np.array([conversion(coding, wanted) for coding in codings]).reshape(-1, 3, 4)
    maps *= colours.white / 255
    blank = np.concatenate([clip.frames for clip in clips]) < 0
    maps[blank, :, :3], maps[blank, :, 3] = 0, colours.fill
    sizes = np.array([Planes.of(clip.video)[:5] for clip in clips], np.int64)
    orientations = np.array([clip.video.orientation for clip in clips])
    planes = Chain.of(stored, call.workspace)
    return interleave_planes(planes, sizes, orientations, maps, colours.white, colours.dtype)
