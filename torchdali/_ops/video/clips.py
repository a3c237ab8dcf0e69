"""Decodes the frames of a batch of clips on the worker threads, each frame once."""

import os
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._ops.video import nvdec
from torchdali._ops.video.cursor import Cursor
from torchdali._ops.video.display import Coding
from torchdali._ops.video.index import Video, explaining
from torchdali._ops.video.planes import Planes
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.errors import SampleError
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.workspace import CPU, Workspace

# A stretch of this many frames is worth a thread and a decoder of its own.
_RUN_FRAMES = 32
_MOST_IDLE = 16
# Opening and closing a decoder on NVDEC takes as long as a core needs for about this many pixels.
_WORTH_NVDEC = 1 << 27
# NVDEC is given up after it has refused this many files and decoded none.
_MOST_REFUSALS = 8


class Clip(NamedTuple):
    """Frames of a video by number, in any order. -1 stands for one that is left blank."""

    video: Video
    frames: np.ndarray


class _Run(NamedTuple):
    """Frames that one decoder gives in turn.

    Attributes:
        samples, targets: for each frame the first sample that wants it, and where it goes.
        codings: of each frame, once it is decoded.
    """

    video: Video
    samples: list[int]
    targets: dict[int, list[np.ndarray]]
    codings: dict[int, Coding]


def _runs(clips: Sequence[Clip], memory: list[np.ndarray]) -> Iterator[_Run]:
    places: dict[Video, dict[int, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for sample, (video, frames) in enumerate(clips):
        for slot, frame in enumerate(frames.tolist()):
            if frame >= 0:
                places[video][frame].append((sample, slot))
    for video, wanted in places.items():
        numbers = sorted(wanted)
        keys, first = video.keys_of(np.array(numbers)).tolist(), 0
        for end in range(1, len(numbers) + 1):
            if end == len(numbers) or (
                keys[end] != keys[end - 1] and numbers[end] - numbers[first] >= _RUN_FRAMES
            ):
                targets = {
                    n: [memory[s][slot] for s, slot in wanted[n]] for n in numbers[first:end]
                }
                yield _Run(video, [wanted[n][0][0] for n in targets], targets, {})
                first = end


def _close_all(cursors: list[Cursor]) -> None:
    while cursors:
        cursors.pop().close()


class ClipDecoder:
    """Keeps some videos open, so that a batch can go on where the last one stopped.

    Several threads may use it at once.
    """

    def __init__(self) -> None:
        self._idle: list[Cursor] = []
        self._lock, self._process = threading.Lock(), os.getpid()
        self._refused: weakref.WeakSet[Video] = weakref.WeakSet()
        self._refusals, self._nvdec_works = 0, False
        weakref.finalize(self, _close_all, self._idle)

    def decode(
        self, clips: Sequence[Clip], device: torch.device, workspace: Workspace
    ) -> tuple[Batch, list[Coding]]:
        """For each clip a row for each frame, as ``Planes`` stores it, and the rows' codings."""
        rows = [(len(clip.frames), Planes.of(clip.video).nbytes) for clip in clips]
        shapes = np.array(rows, np.int64)
        planes = Batch(staging(int(volumes(shapes).sum()), device), shapes)
        workspace.memory.observe(CPU, planes.nbytes // len(clips))
        forced = nvdec.forced_route()
        hwaccel = None if forced is False else nvdec.accelerator(device)
        if forced and hwaccel is None and device.type == "cuda":
            raise ValueError("TORCHDALI_NVDEC is 1, but this PyAV or this GPU has no NVDEC")
        if self._process != os.getpid():  # The parent's files share their positions with it.
            self._lock, self._process = threading.Lock(), os.getpid()
            _close_all(self._idle)

        pixels: Counter[Video] = Counter()
        for video, frames in clips:
            pixels[video] += len(frames) * video.height * video.width

        def decode_run(run: _Run) -> None:
            may_use = hwaccel and (forced or pixels[run.video] >= _WORTH_NVDEC)
            if not (may_use and self._try_nvdec(run, hwaccel, forced, device, workspace)):
                self._decode_run(run, None, workspace)

        runs = [*_runs(clips, [sample.numpy() for sample in planes.samples()])]
        workspace.workers.run(decode_run, runs)
        found = {(run.video, n): coding for run in runs for n, coding in run.codings.items()}
        codings = [found.get((v, n), v.coding) for v, frames in clips for n in frames.tolist()]
        return planes.with_data(planes.data.to(device, non_blocking=True)), codings

    def _try_nvdec(
        self,
        run: _Run,
        hwaccel: Any,
        is_forced: bool | None,
        device: torch.device,
        workspace: Workspace,
    ) -> bool:
        is_hopeless = self._refusals >= _MOST_REFUSALS and not self._nvdec_works
        if is_hopeless or run.video in self._refused or not nvdec.suits(run.video):
            return False
        nvdec.enter(device)
        try:
            self._decode_run(run, hwaccel, workspace)
        except (RuntimeError, SampleError) as error:
            if is_forced:
                sample = error.index if isinstance(error, SampleError) else run.samples[0]
                reason = f"TORCHDALI_NVDEC is 1, but NVDEC failed: {error}"
                raise SampleError(sample, reason) from error
            self._refused.add(run.video)
            self._refusals += 1
            return False
        self._nvdec_works = True
        return True

    def _decode_run(self, run: _Run, hwaccel: Any, workspace: Workspace) -> None:
        numbers, planes = [*run.targets], Planes.of(run.video)
        cursor = self._borrow(run.video, numbers[0], hwaccel)
        before, done = cursor.decoded, 0
        try:
            with explaining():
                for frame, targets in zip(cursor.read(numbers), run.targets.values(), strict=True):
                    run.codings[numbers[done]] = planes.store(frame, targets[0])
                    for repeat in targets[1:]:
                        repeat[:] = targets[0]
                    done += 1
        except BaseException as error:
            cursor.close()
            if isinstance(error, ValueError):
                raise SampleError(run.samples[done], f"cannot decode the video: {error}") from error
            raise
        workspace.paths.add("video.nvdec" if hwaccel else "video.host", cursor.decoded - before)
        with self._lock:
            self._idle.append(cursor)
            oldest = self._idle.pop(0) if len(self._idle) > _MOST_IDLE else None
        if oldest is not None:
            oldest.close()

    def _borrow(self, video: Video, frame: int, hwaccel: Any) -> Cursor:
        with self._lock:
            fitting = [c for c in self._idle if c.video is video and c.hwaccel is hwaccel]
            if not fitting:
                return Cursor(video, hwaccel)
            cursor = max(fitting, key=lambda c: c.position if c.reaches(frame) else -1)
            self._idle.remove(cursor)
            return cursor
