"""What the video readers share: finding files, cutting them into clips, and the outputs."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from torchdali._data.files.folders import scan_folders
from torchdali._data.files.listed import check_labels
from torchdali._data.files.walk import Walk
from torchdali._data.fingerprint import head_of
from torchdali._data.reader import Dataset
from torchdali._data.video.clips import ClipReader, Clips
from torchdali._data.video.columns import Unit
from torchdali._data.video.files import VIDEO_ENDINGS, index_files
from torchdali._data.video.lists import Entry, read_video_list
from torchdali._graph.arguments import Ints, Path, as_tuple, one_of
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._ops.video.clips import Clip, ClipDecoder
from torchdali._ops.video.frames import Colours, decode_clips, require_clips_fit
from torchdali._ops.video.index import Video
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.errors import require
from torchdali._runtime.parts import is_large
from torchdali._runtime.redaction import warn
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage import storage

_COLOUR_SPACES = one_of(DALIImageType.RGB, DALIImageType.YCbCr)


class VideoReader(ClipReader):
    """A reader of video files. Its subclasses differ in which frames make up a clip."""

    filenames: Path | Sequence[Path] | None = None
    labels: Ints | None = None
    file_root: Path | None = None
    file_list: Path | None = None
    step: int = -1
    image_type: Annotated[DALIImageType, _COLOUR_SPACES] = DALIImageType.RGB
    enable_frame_num: bool | Literal["none", "scalar", "sequence"] = "none"
    enable_timestamps: bool = False

    @property
    def has_labels(self) -> bool:
        return self.has("labels") or not self.filenames

    @property
    def has_frame_numbers(self) -> bool:
        return self.enable_frame_num not in (False, "none")

    @property
    def list_unit(self) -> Unit | None:
        """That of the file list's starts and ends, if the arguments name one."""
        raise NotImplementedError

    @property
    def includes_end(self) -> bool:
        return False

    @property
    def clip_step(self) -> int:
        return min(self.step, 2**62) if self.step > 0 else self.sequence_length * self.stride

    def output_count(self) -> int:
        return 1 + self.has_labels + self.has_frame_numbers + self.enable_timestamps

    def check(self) -> None:
        super().check()
        if sum(map(bool, (self.filenames, self.file_root, self.file_list))) != 1:
            raise ValueError("give exactly one of `filenames`, `file_root` and `file_list`")
        if self.labels is not None and (labels := as_tuple(self.labels)):
            check_labels(labels, "filenames", len(as_tuple(self.filenames or ())))

    def frame_at(self, video: Video, bound: float, unit: Unit, is_end: bool) -> int:
        """The frame that a start or an end in the file list stands for."""
        raise NotImplementedError

    def clip_counts(self, lengths: np.ndarray) -> np.ndarray:
        """How many clips there are in parts of videos with that many frames."""
        raise NotImplementedError

    def clip_frames(self, clip: int, length: int) -> np.ndarray:
        """The frames of one of those clips, counted within the part; -1 for blank ones."""
        raise NotImplementedError

    def colours(self) -> Colours:
        raise NotImplementedError

    def finish(self, call: Call, sequences: Deferred) -> Deferred:
        return sequences

    def index(self, setup: Setup) -> Dataset:
        """If bad samples are skipped, a bad file is one record, which fails when it is read."""
        classes, keeps_faults = None, setup.skips_bad_samples
        if self.file_list:
            entries = read_video_list(os.fspath(self.file_list), self.list_unit)
        elif self.file_root:
            root = os.fspath(self.file_root)
            found = scan_folders(Walk(root, ["*"]), endings=VIDEO_ENDINGS)
            paths, classes = [storage.join(root, name) for name in found.names], found.classes
            entries = [*map(Entry, paths, paths, found.labels.tolist())]
        else:
            paths = [*map(os.fspath, as_tuple(self.filenames))]
            labels = () if self.labels is None else as_tuple(self.labels)
            entries = [*map(Entry, paths, paths, labels or range(len(paths)))]
        max_pixels = setup.workspace.limits.max_pixels
        videos = index_files(entries, max_pixels, bool(self.file_root), keeps_faults)
        dataset = _VideoClips(self, [e for e in entries if e.path in videos], videos, keeps_faults)
        dataset.classes = classes
        return dataset

    def part(self, entry: Entry, video: Video | str, keeps_faults: bool) -> tuple[int, int]:
        """The first frame that a line of the file list takes, and how many."""
        if isinstance(video, str):
            return 0, 0
        if entry.start is None:
            return 0, len(video)
        unit = entry.unit or "seconds"
        first, end = max(self.frame_at(video, entry.start, unit, False), 0), len(video)
        if entry.end:
            takes_end = self.includes_end and not entry.is_past_last
            end = min(self.frame_at(video, entry.end, unit, True) + takes_end, end)
            if entry.start == entry.end and not takes_end:
                end = first
        if first < end:
            return first, end - first
        message = (
            f"{entry.place}no frame of {entry.name} lies between that start and end, read as "
            f"{unit}; it has {len(video)} frames, the last at {video.times[-1]:g} s"
        )
        # A range that falls between two frames loses none. Any other is a mistake in the list.
        is_inside = max(first - 1, 0) <= end <= first < len(video)
        is_short = entry.end and entry.start <= entry.end and is_inside
        if not (is_short or keeps_faults):
            raise ValueError(message)
        warn(message)
        return 0, 0


class _VideoClips(Clips):
    def __init__(
        self,
        reader: VideoReader,
        entries: list[Entry],
        videos: dict[str, Video | str],
        keeps_faults: bool,
    ) -> None:
        self._reader, self._decoder = reader, ClipDecoder()
        found = [videos[entry.path] for entry in entries]
        self._videos = {i: video for i, video in enumerate(found) if isinstance(video, Video)}
        self._faults = {i: fault for i, fault in enumerate(found) if isinstance(fault, str)}
        self._paths = [storage.absolute(entry.path) for entry in entries]
        self._labels = np.array([entry.label for entry in entries], np.int32)
        parts = [reader.part(entry, videos[entry.path], keeps_faults) for entry in entries]
        self._parts = np.array(parts, np.int64)
        self.annotations = self._labels, self._parts
        lengths = self._parts[:, 1]
        counts = reader.clip_counts(lengths)
        if not counts.any():
            raise ValueError(
                f"no video is long enough for {reader.sequence_length} frames with stride "
                f"{reader.stride}: the longest, {entries[lengths.argmax()].name}, has "
                f"{lengths.max()} to read"
            )
        counts[[*self._faults]] = 1
        super().__init__(counts, StringTable.of(entry.name for entry in entries))

    def glimpse(self, record: int, workspace: Workspace) -> bytes:
        return head_of(self._paths[self.locate(np.array([record]))[0][0]])

    def _clip(self, part: int, number: int) -> Clip:
        first, length = self._parts[part].tolist()
        frames = self._reader.clip_frames(number, length)
        return Clip(self._videos[part], np.where(frames < 0, -1, first + frames))

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Any]:
        reader, (parts, numbers) = self._reader, self.locate(records)
        is_good = np.array([part in self._videos for part in parts.tolist()])
        require(is_good, lambda i: self._faults[parts[i]])
        videos, colours = [self._videos[part] for part in parts.tolist()], reader.colours()
        require_clips_fit(call, videos, [reader.sequence_length] * len(videos), colours.dtype)
        clips = [*map(self._clip, parts.tolist(), numbers.tolist())]
        sequences = reader.finish(call, decode_clips(call, self._decoder, clips, colours))
        extras = [self._labels[parts, None]] if reader.has_labels else []
        if reader.has_frame_numbers:
            count = None if reader.enable_frame_num == "sequence" else 1
            extras.append(np.array([clip.frames[:count] for clip in clips], np.int32))
        if reader.enable_timestamps:
            extras.append(np.array([np.where(f < 0, -1, video.times[f]) for video, f in clips]))
        waits = is_large(sequences.nbytes, call.device)  # A later step may shrink them.
        return [sequences if waits else sequences.compute(), *map(Batch.from_numpy, extras)]
