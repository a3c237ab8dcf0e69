"""Indexes the files of a video reader, and tells bad videos from other files."""

import re
from functools import partial
from pathlib import Path

from torchdali._data.video.lists import Entry
from torchdali._ops.video.index import NoVideoError, Origin, Video, index_video
from torchdali._runtime.redaction import warn
from torchdali._storage import storage

_INDEXING_THREADS = 8
# In a folder, a file with one of these endings is a lost sample if it cannot be read.
VIDEO_ENDINGS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".ogv", ".3gp", ".h264", ".h265", ".hevc", ".264", ".265", ".3g2", ".qt"),
    *(".mxf", ".vob", ".m2v", ".asf", ".f4v", ".divx", ".dv", ".rmvb", ".y4m", ".ivf", ".mjpeg"),
)
# So is one that starts as MP4 (but not as a picture or a song), Matroska, AVI, FLV or MPEG does.
_SIGNATURE = (
    rb"....ftyp(?!avi|hei|mif|M4A)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\0\0\x01\xba"
    rb"|(G.{187}){2}G.*\0"
)


def _may_be_a_video(path: str) -> bool:
    try:
        head = storage.read_bytes(path, 0, 1024)
    except OSError:
        return True
    return bool(re.match(_SIGNATURE, head, re.DOTALL))


def origin_of(path: str) -> Origin:
    return partial(storage.open_file, path) if storage.is_url(path) else path


def index_files(
    entries: list[Entry], max_pixels: int, skips_others: bool, keeps_faults: bool
) -> dict[str, Video | str]:
    """By path, each video or, with ``keeps_faults``, why it cannot be read."""

    def index(entry: Entry) -> Video | str | None:
        path = storage.absolute(entry.path)
        may_be_other = skips_others and not entry.path.lower().endswith(VIDEO_ENDINGS)
        try:
            if not storage.is_url(path) and Path(path).is_fifo():
                if may_be_other:
                    return None
                raise ValueError("it is not a regular file")
            video = index_video(origin_of(path), max_pixels)
        except ValueError as error:
            if may_be_other and (isinstance(error, NoVideoError) or not _may_be_a_video(path)):
                return None
            fault = f"{entry.place}cannot read {entry.path}: {error}"
            if keeps_faults:
                return fault
            raise ValueError(fault) from error
        # To FFmpeg a thumbnail or a song's cover is a video of one frame.
        return None if may_be_other and len(video) == 1 else video

    distinct = {entry.path: entry for entry in entries}
    videos = storage.concurrently(index, distinct.values(), threads=_INDEXING_THREADS)
    found = dict(zip(distinct, videos, strict=True))
    others = [path for path, video in found.items() if video is None]
    if not any(isinstance(video, Video) for video in found.values()):
        faults = (fault for fault in found.values() if isinstance(fault, str))
        raise ValueError(next(faults, None) or f"none of the files is a video, such as {others[0]}")
    if others:
        warn(f"skipped {len(others)} file(s) that are not videos, such as {others[0]}")
    return {path: video for path, video in found.items() if video is not None}
