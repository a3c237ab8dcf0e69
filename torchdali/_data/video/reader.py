"""Reading clips from video files."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch

from torchdali._data.video.base import VideoReader
from torchdali._data.video.clips import whole_clips
from torchdali._data.video.columns import Unit
from torchdali._graph.arguments import DType, Ints, one_of
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._ops.image.sizes import SizedResampler
from torchdali._ops.video.frames import Colours, PadMode, check_padding, pad
from torchdali._ops.video.index import Video as VideoIndex
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType, DALIImageType

# In seconds. A time that is written with a few decimals still means its frame.
_TIME_SLACK = 1e-6


def _numbered_frame(video: VideoIndex, number: float, rounds_up: bool) -> int:
    number += len(video) if number < 0 else 0
    return math.ceil(number) if rounds_up else math.floor(number)


def _timed_frame(video: VideoIndex, time: float, origin: float, rounds_up: bool) -> int:
    """``origin`` is the time of the first frame. A negative time counts from the end."""
    times = video.times
    duration = 2 * times[-1] - times[-2] if len(times) > 1 else video.tick
    edges = np.append(times, duration)
    time = time + duration if time < 0 else time - origin
    if rounds_up:
        return int(edges.searchsorted(time - _TIME_SLACK))
    return int(edges.searchsorted(time + _TIME_SLACK)) - 1


class Video(VideoReader, path="readers.Video", aliases=("VideoReader",)):
    """Reads upright FHWC sequences from video files, with a constant or a variable frame rate.

    After the frames come int32 labels of shape (1,) unless ``filenames`` is given without
    ``labels``, then frame numbers and timestamps if they are enabled. Sharding and shuffling are as
    in ``readers.file``, over all the sequences of all files.

    Args:
        filenames, labels: the files and their labels. An empty ``labels`` numbers them.
        file_root: a folder with a subfolder of videos for each class.
        file_list: a text file with a name, a label, and perhaps a start and an end on each line.
            These are seconds after the first frame, or with ``file_list_frame_num`` frame numbers.
            A header may name the unit too. The end is left out, and negative values count from the
            end of the video.
        file_list_include_preceding_frame: round those times outwards to frames, not inwards.
        sequence_length, stride: the frames in a sequence, and the distance between them.
        step: the distance between the starts of sequences; by default the product of those two.
        pad_sequences: keep the sequences that reach past the end. Their missing frames are zeros,
            with -1 as number and timestamp.
        enable_frame_num: "scalar" or True for the number of each sequence's first frame, and
            "sequence" for those of all.
        enable_timestamps: give each frame's time after the file's first, in float64 seconds.
        image_type: RGB, or YCbCr by BT.601 in studio range, whichever matrix the file has.
        dtype, normalized: uint8 or float32, which goes up to 255 or, if normalized, to 1.
        channels: must be 3.
    """

    file_list_frame_num: bool = False
    file_list_include_preceding_frame: bool = False
    pad_sequences: bool = False
    dtype: DType = DALIDataType.UINT8
    normalized: bool = False
    channels: Annotated[int, one_of(3)] = 3

    ignored_arguments: ClassVar[Sequence[str]] = ("additional_decode_surfaces", "skip_vfr_check")

    def check(self) -> None:
        super().check()
        if to_torch_type(self.dtype) not in (torch.uint8, torch.float32):
            raise ValueError(f"`dtype` must be UINT8 or FLOAT, but is {self.dtype!s}")
        if self.normalized and to_torch_type(self.dtype) != torch.float32:
            raise ValueError("`normalized` gives values from 0 to 1, so it needs dtype=FLOAT")

    @property
    def list_unit(self) -> Unit | None:
        if not self.has("file_list_frame_num"):
            return None
        return "frames" if self.file_list_frame_num else "seconds"

    def frame_at(self, video: VideoIndex, bound: float, unit: Unit, is_end: bool) -> int:
        if unit == "frames":
            return _numbered_frame(video, bound, not is_end)
        return _timed_frame(video, bound, 0, is_end == self.file_list_include_preceding_frame)

    def clip_counts(self, lengths: np.ndarray) -> np.ndarray:
        return whole_clips(lengths, 1 if self.pad_sequences else self.span, self.clip_step)

    def clip_frames(self, clip: int, length: int) -> np.ndarray:
        return pad(clip * self.clip_step + np.arange(0, self.span, self.stride), length, "constant")

    def colours(self) -> Colours:
        is_ycbcr = self.image_type == DALIImageType.YCbCr
        return Colours(is_ycbcr, to_torch_type(self.dtype), 1 if self.normalized else 255)


class VideoResize(
    Video, SizedResampler, path="readers.VideoResize", aliases=("VideoReaderResize",)
):
    """``readers.video`` and ``resize`` in one, with the arguments of both."""

    dtype: DType = DALIDataType.UINT8

    def finish(self, call: Call, sequences: Deferred) -> Deferred:
        view = self.view(call, sequences)
        return self.resample(call, sequences, view, *self.geometry(call, view.size))


class ExperimentalVideo(VideoReader, path="experimental.readers.Video"):
    """Reads FHWC sequences of bytes from video files. Most arguments are ``readers.video``'s.

    Without padding, a sequence is read only if ``sequence_length * stride`` frames are left.

    Args:
        pad_mode, fill_value: as in ``decoders.video``. Any mode but "none" adds one sequence for
            the frames that are left over.
        uniform_sample: give one sequence for each file, with frames spread evenly over it.
        file_list_format: whether starts and ends are "frames" or "timestamps", in seconds on the
            file's own clock.
        file_list_rounding: how starts and ends become whole frames.
        file_list_include_end: take the frame at the end too.
    """

    pad_mode: PadMode | DataNode = "none"
    fill_value: Ints = 0
    uniform_sample: bool = False
    file_list_format: Literal["frames", "timestamps"] = "timestamps"
    file_list_rounding: Literal["start_down_end_up", "start_up_end_down", "all_up", "all_down"] = (
        "start_down_end_up"
    )
    file_list_include_end: bool = False

    @property
    def list_unit(self) -> Unit | None:
        if not self.has("file_list_format"):
            return None
        return "frames" if self.file_list_format == "frames" else "seconds"

    @property
    def includes_end(self) -> bool:
        return self.file_list_include_end

    def check(self) -> None:
        super().check()
        check_padding(self.pad_mode, self.fill_value)

    def frame_at(self, video: VideoIndex, bound: float, unit: Unit, is_end: bool) -> int:
        upwards = "all_up", "start_down_end_up" if is_end else "start_up_end_down"
        rounds_up = self.file_list_rounding in upwards
        if unit == "frames":
            return _numbered_frame(video, bound, rounds_up)
        if 0 <= bound < 2**31:  # DALI's roundings decide the times that fall on a frame.
            bound = math.floor(float(np.float32(bound)) / video.tick + 1e-9) * video.tick
        return _timed_frame(video, bound, video.stamps[0] * video.tick, rounds_up)

    def clip_counts(self, lengths: np.ndarray) -> np.ndarray:
        if self.uniform_sample:
            return np.minimum(lengths, 1)
        counts = whole_clips(lengths, self.sequence_length * self.stride, self.clip_step)
        return counts + ((counts * self.clip_step < lengths) & (self.pad_mode != "none"))

    def clip_frames(self, clip: int, length: int) -> np.ndarray:
        if self.uniform_sample:
            return (np.linspace(0, length - 1, self.sequence_length) + 0.5).astype(np.int64)
        frames = clip * self.clip_step + np.arange(0, self.span, self.stride)
        return pad(frames, length, self.pad_mode)

    def colours(self) -> Colours:
        return Colours(self.image_type == DALIImageType.YCbCr, fill=self.fill_value)
