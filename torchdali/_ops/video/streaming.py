"""Decoding a long video from memory, a batch at a time."""

from functools import partial
from typing import Any, Literal

import numpy as np

from torchdali._graph.arguments import Count
from torchdali._graph.call import Call
from torchdali._graph.source import Chunk, Feed, Setup, Source
from torchdali._ops.sources.external import ExternalSource, FedInput
from torchdali._ops.video.clips import Clip, ClipDecoder
from torchdali._ops.video.decode import file_contents, index_contents
from torchdali._ops.video.frames import Colours, decode_clips, pad, require_clips_fit
from torchdali._ops.video.index import Video
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.tensors import as_batch


class VideoInput(Source, path="experimental.inputs.Video"):
    """Cuts each video that ``feed_input`` gives it into consecutive FHWC sequences of RGB bytes.

    Feed one file at a time, as a batch of one array of bytes. A batch never spans two videos, so
    the last one of each may be smaller.

    Args:
        sequence_length: frames in a sequence.
        last_sequence_policy: "partial" leaves a video's last sequence short, and "pad" fills it up
            with black frames.
        blocking: wait for another thread to call ``feed_input``.
    """

    sequence_length: Count
    last_sequence_policy: Literal["partial", "pad"] = "partial"
    blocking: bool = False

    devices = ("cpu", "mixed")
    ignored_arguments = ("affine", "no_copy")

    def open(self, setup: Setup) -> Feed:
        return _FedVideos(self, setup)


class _FedVideos(FedInput):
    def __init__(self, operator: VideoInput, setup: Setup) -> None:
        super().__init__(ExternalSource(blocking=operator.blocking), setup)
        self._length = operator.sequence_length
        self._pads = operator.last_sequence_policy == "pad"
        self._decoder, self._limits = ClipDecoder(), setup.workspace.limits

    def put(self, data: Any, layout: str | None, stream: Any) -> None:
        files = file_contents(as_batch(data))
        if len(files) != 1:
            raise ValueError(f"feed one video at a time, not {len(files)}")
        video = index_contents(files[0], 0, self._limits)
        starts = range(0, len(video), self._length)
        for first in range(0, len(starts), self._batch_size):
            some = starts[first : first + self._batch_size]
            load = partial(_load, self._decoder, video, some, self._pads)
            self._queue.put(Chunk(len(some), load))


def _load(
    decoder: ClipDecoder, video: Video, starts: range, pads: bool, call: Call
) -> list[Deferred]:
    lengths = [starts.step if pads else min(starts.step, len(video) - start) for start in starts]
    require_clips_fit(call, [video] * len(starts), lengths)
    clips = [
        Clip(video, pad(start + np.arange(length), len(video), "constant"))
        for start, length in zip(starts, lengths, strict=True)
    ]
    return [decode_clips(call, decoder, clips, Colours())]
