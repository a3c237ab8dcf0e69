"""Opens video files, and finds their frames and key frames."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from torchdali._codecs.video_length import require_whole
from torchdali._core.extras import import_extra

# A local path, the file's contents, or a function that opens it.
Origin = str | bytes | Callable[[], IO[bytes]]

# These store when each frame is shown. For the others FFmpeg guesses, and wrongly with B-frames.
_TIMED_CONTAINERS = {"mp4", "matroska", "mpegts", "flv", "nut"}
_UNKNOWN = np.iinfo(np.int64).min
_FULL_RANGE = 2


@dataclass(eq=False)
class Video:
    """What is known about a file without its pixels.

    Attributes:
        stamps: of each frame in the order of showing, in ticks. They increase.
        tick: in seconds.
        keys: the presentation and decoding stamps of each key frame that can be sought. If there
            are none the packets' stamps are of no use, and frames are counted from the start.
    """

    origin: Origin
    codec: str
    pixel_format: str
    is_full_range: bool
    height: int
    width: int
    stamps: np.ndarray
    tick: float
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def times(self) -> np.ndarray:
        """Of each frame, in seconds after the first."""
        return (self.stamps - self.stamps[0]) * self.tick

    def keys_of(self, frames: np.ndarray) -> np.ndarray:
        """The key frame from which each frame is decoded, or -1 for the start of the file."""
        return self.keys[:, 0].searchsorted(self.stamps[frames], "right") - 1


def library() -> Any:
    return import_extra("av", "video")


def _as_file(origin: Origin) -> IO[bytes]:
    if callable(origin):
        return origin()
    return io.BytesIO(origin) if isinstance(origin, bytes) else open(origin, "rb")


@contextmanager
def open_stream(origin: Origin, hwaccel: Any = None) -> Iterator[Any]:
    """PyAV's main video stream of a file."""
    av = library()
    is_local = isinstance(origin, str)
    # A playlist must not make FFmpeg fetch what it names.
    settings = {"container_options": {"protocol_whitelist": "file" if is_local else "none"}}
    # Older versions of PyAV fail on tags that are not UTF-8.
    tolerance = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    with ExitStack() as stack:
        file = origin if is_local else stack.enter_context(_as_file(origin))
        container = stack.enter_context(av.open(file, hwaccel=hwaccel, **settings, **tolerance))
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise ValueError("it has no video stream that FFmpeg can decode")
        stream.codec_context.thread_count = 1  # Several clips are decoded at once instead.
        yield stream


@contextmanager
def explaining() -> Iterator[None]:
    """Turn FFmpeg's and the system's failures into a ``ValueError`` that gives the cause."""
    try:
        yield
    except FileNotFoundError as error:
        raise ValueError("it does not exist") from error
    except library().FFmpegError as error:
        raise ValueError(f"it is damaged or not a video ({error.strerror})") from error
    except OSError as error:
        raise ValueError(str(error)) from error


def _scan(stream: Any) -> np.ndarray:
    """For each packet: its two stamps, whether it is a key frame, and whether it is shown."""
    rows, is_vp8 = [], stream.codec_context.name == "vp8"
    for packet in stream.container.demux(stream):
        if not packet.size:
            continue
        if packet.is_corrupt:
            raise ValueError(f"it is cut off or damaged at offset {packet.pos}")
        shown_at = _UNKNOWN if packet.pts is None else packet.pts
        decoded_at = shown_at if packet.dts is None else packet.dts
        # An edit list hides frames, and VP8 has packets that only serve as references.
        is_hidden = packet.is_discard or (is_vp8 and not memoryview(packet)[0] & 0x10)
        rows.append((shown_at, decoded_at, packet.is_keyframe, not is_hidden))
    return np.array(rows, np.int64).reshape(-1, 4)


def _increases(stamps: np.ndarray) -> bool:
    return bool((stamps[1:] > stamps[:-1]).all() and (stamps != _UNKNOWN).all())


def _stamps_identify_frames(stream: Any, shown: np.ndarray, keys: np.ndarray) -> bool:
    if not (_increases(np.sort(shown)) and len(keys) and _increases(keys[:, 0])):
        return False
    containers = stream.container.format.name.split(",")
    if not stream.codec_context.has_b_frames:
        return "mpeg" not in containers  # Most packets of a program stream have no stamp.
    return not _TIMED_CONTAINERS.isdisjoint(containers)


def _decoded_stamps(origin: Origin) -> np.ndarray:
    with open_stream(origin) as stream:
        frames = stream.container.decode(stream)
        return np.array([_UNKNOWN if f.pts is None else f.pts for f in frames], np.int64)


def index_video(origin: Origin) -> Video:
    """Reads the packets. Only a file whose packets do not tell its frames is decoded as well."""
    with explaining():
        with _as_file(origin) as file:
            require_whole(file)
        with open_stream(origin) as stream:
            packets, context = _scan(stream), stream.codec_context
            shown, keys = packets[packets[:, 3] == 1, 0], packets[packets[:, 2] == 1, :2]
            if not len(shown) or context.format is None:
                raise ValueError("it has no frames")
            can_seek, stamps = _stamps_identify_frames(stream, shown, keys), np.sort(shown)
            # A decoder drops the frames that refer to something before the start of the file.
            starts_cleanly = packets[0, 2] and stamps[0] >= packets[0, 0]
            # Some tools stamp frames in the order of decoding.
            is_plausible = not (context.has_b_frames and _increases(shown))
            # Each of an interlaced frame's two fields may have a packet of its own.
            has_fields = context.name == "h264" and getattr(context, "field_order", 0) > 1
            if not (can_seek and starts_cleanly and is_plausible) or has_fields:
                stamps = _decoded_stamps(origin)
            if not len(stamps):
                raise ValueError("it has no frames that can be decoded")
            tick = float(stream.time_base)
            if not _increases(stamps):
                rate = stream.guessed_rate or stream.average_rate or 25
                can_seek, stamps, tick = False, np.arange(len(stamps)), 1 / float(rate)
            name = context.format.name
            is_full_range = context.color_range == _FULL_RANGE or name.startswith("yuvj")
            picture = context.name, name, is_full_range, context.height, context.width
            return Video(origin, *picture, stamps, tick, keys if can_seek else keys[:0])
