"""Decoding videos that are samples of a batch."""

from collections.abc import Sequence

import numpy as np
import torch

from torchdali._graph.arguments import Ints
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._ops.video.clips import Clip, ClipDecoder
from torchdali._ops.video.frames import (
    Colours,
    PadMode,
    check_padding,
    decode_clips,
    pad,
    require_clips_fit,
)
from torchdali._ops.video.index import Video, index_video
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import SampleError, require, require_values
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU

_MOST_PADDING = 1 << 20


def file_contents(encoded: Batch) -> list[bytes]:
    if encoded.ndim != 1 or encoded.dtype != torch.uint8:
        raise TypeError("an encoded video is a 1-D array of uint8, such as np.fromfile gives")
    return [sample.numpy().tobytes() for sample in encoded.to(CPU).samples()]


def index_contents(contents: bytes, sample: int, limits: Limits) -> Video:
    try:
        return index_video(contents, limits.max_pixels)
    except ValueError as error:
        raise SampleError(sample, f"cannot read the video: {error}") from error


def _numbers(call: Call, name: str) -> np.ndarray:
    """As Python's integers, whose sums and products cannot wrap around."""
    return call.scalars(name, np.int64).astype(object)


class VideoDecoder(Operator, path="decoders.Video", aliases=("experimental.decoders.Video",)):
    """Decodes video files to FHWC sequences of RGB bytes: all frames, or those chosen.

    Args:
        frames: their numbers, in any order.
        start_frame, stride: otherwise the first frame, and the distance to each next one.
        end_frame, sequence_length: the frame to stop before, or else how many to take.
        pad_mode: what frames outside the video become: "constant" for ``fill_value``, "edge" or
            "repeat" for the nearest, "reflect_1001" or "symmetric" for a mirror image with the
            last frame twice, and "reflect_101" or "reflect" for one with it once. With "none" a
            range ends early, and such ``frames`` are an error.
        fill_value: for all channels or for each.
    """

    frames: Ints | DataNode | None = None
    start_frame: int | DataNode = 0
    end_frame: int | DataNode | None = None
    sequence_length: int | DataNode | None = None
    stride: int | DataNode = 1
    pad_mode: PadMode | DataNode = "constant"
    fill_value: Ints = 0

    inputs = ("encoded",)
    devices = ("cpu", "mixed")
    moves_inputs = False
    sample_rank = 1
    samplewise = True
    ignored_arguments = ("affine", "build_index")
    at_most_one_of = (
        ("frames", "start_frame"),
        ("frames", "stride"),
        ("frames", "end_frame", "sequence_length"),
    )

    def check(self) -> None:
        check_padding(self.pad_mode, self.fill_value)

    def _listed_frames(self, call: Call) -> list[np.ndarray]:
        batch = call.argument("frames", np.int64)
        if batch.dtype.is_floating_point:
            raise TypeError("`frames` must be integers")
        return [sample.numpy().astype(np.int64).ravel() for sample in batch.samples()]

    def _frame_ranges(self, call: Call, counts: np.ndarray) -> list[range]:
        start, stride = _numbers(call, "start_frame"), _numbers(call, "stride")
        require_values(stride > 0, "`stride` must be positive", stride)
        require(
            start < counts,
            lambda i: f"`start_frame` is {start[i]}, but the video has {counts[i]} frames",
        )
        end = counts
        if self.has("end_frame"):
            end = _numbers(call, "end_frame")
            require(end > start, lambda i: f"`end_frame` ({end[i]}) must be above {start[i]}")
        elif self.has("sequence_length"):
            length = _numbers(call, "sequence_length")
            require(length >= 0, lambda i: f"`sequence_length` is negative: {length[i]}")
            end = start + length * stride
        if self.pad_mode == "none":
            end = np.minimum(end, counts)
        require(
            ((end - start) // stride <= counts + _MOST_PADDING) & (end < 2**63),
            lambda i: f"frames {start[i]} to {end[i]} are far beyond the video's {counts[i]}",
        )
        return [*map(range, start, end, stride)]

    def run(self, call: Call, encoded: Batch) -> Deferred:
        files, workspace = file_contents(encoded), call.workspace
        videos = workspace.workers.map(
            lambda i: index_contents(files[i], i, workspace.limits), range(len(files))
        )
        counts = np.array([*map(len, videos)])
        chosen: Sequence[np.ndarray | range] = (
            self._listed_frames(call) if self.has("frames") else self._frame_ranges(call, counts)
        )
        require_clips_fit(call, videos, [*map(len, chosen)])
        clips = []
        for sample, (video, numbers) in enumerate(zip(videos, chosen, strict=True)):
            frames = np.asarray(numbers, np.int64)
            clips.append(Clip(video, pad(frames, len(video), self.pad_mode)))
            if self.pad_mode == "none" and len(outside := frames[clips[-1].frames < 0]):
                reason = f"frame {outside[0]} is not among the video's {len(video)}; set `pad_mode`"
                raise SampleError(sample, reason)
        return decode_clips(call, ClipDecoder(), clips, Colours(fill=self.fill_value))
