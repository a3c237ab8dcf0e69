"""Opens video files, and finds their frames and key frames."""

import errno
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from torchdali._ops.media_faults import is_exhaustion
from torchdali._ops.video.chroma import measured_shift
from torchdali._ops.video.display import RGB, Coding, Orientation, has_luma_and_chroma
from torchdali._ops.video.length import require_whole
from torchdali._runtime.extras import import_extra

# A local path, the file's contents, or a function that opens it.
Origin = str | bytes | Callable[[], IO[bytes]]

# These store when each frame is shown. For the others FFmpeg guesses, and wrongly with B-frames.
_TIMED_CONTAINERS = {"mp4", "matroska", "mpegts", "flv", "nut"}
# FFmpeg plays these as pictures of a terminal, and takes any long *.txt file for one.
_TEXT_CODECS = "ansi", "bintext", "xbin", "idf"
# A decoder counts the padding of its frames as pixels too.
_PADDING_PIXELS = 1 << 23
_UNKNOWN = np.iinfo(np.int64).min


class NoVideoError(ValueError):
    """FFmpeg knows the file's format, and finds only sound or other streams in it."""


@dataclass(eq=False)
class Video:
    """What is known about a file without its pixels.

    Attributes:
        coding, orientation: of the first frame.
        height, width: of the frames as they are stored.
        stamps: of each frame in the order of showing, in ticks. They increase.
        tick: in seconds.
        keys: the presentation and decoding stamps of each key frame that can be sought, and the
            number of its packet. If there are none the packets' stamps are of no use, and frames
            are counted from the start.
        checksums: of each packet, which show if the file changes later.
        max_pixels: the limit that it was indexed with. It holds for all its frames.
    """

    origin: Origin
    codec: str
    pixel_format: str
    coding: Coding
    orientation: Orientation
    height: int
    width: int
    stamps: np.ndarray
    tick: float
    keys: np.ndarray
    checksums: np.ndarray
    max_pixels: int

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
def open_stream(
    origin: Origin, max_pixels: int, hwaccel: Any = None, **options: str
) -> Iterator[Any]:
    """PyAV's main video stream of a file. ``options`` are for its container."""
    av = library()
    is_local = isinstance(origin, str)
    # A playlist must not make FFmpeg fetch what it names.
    options["protocol_whitelist"] = "file" if is_local else "none"
    # Opening decodes a frame already, and a later one may claim another size.
    limit = {"max_pixels": str(min(max_pixels + _PADDING_PIXELS, 2**31 - 1))}
    settings = {"hwaccel": hwaccel, "options": limit, "container_options": options}
    if int(av.__version__.split(".")[0]) < 19:  # These fail on tags that are not UTF-8.
        settings["metadata_errors"] = "ignore"
    with ExitStack() as stack:
        file = origin if is_local else stack.enter_context(_as_file(origin))
        stream = stack.enter_context(av.open(file, **settings)).streams.best("video")
        if stream is None:
            raise NoVideoError("it has no video stream")
        if (context := stream.codec_context) is None:
            raise ValueError("it has no video stream that FFmpeg can decode")
        if context.name in _TEXT_CODECS:
            raise ValueError("it is text, not a video")
        context.options = dict(limit)
        context.thread_count = 1  # Several clips are decoded at once instead.
        yield stream


@contextmanager
def explaining() -> Iterator[None]:
    """Turn FFmpeg's and the system's failures into a ``ValueError`` that gives the cause."""
    failure = library().FFmpegError
    try:
        yield
    except FileNotFoundError as error:
        raise ValueError("it does not exist") from error
    except (OSError, failure) as error:
        if is_exhaustion(error):
            raise
        # FFmpeg also has the system's codes stand for faults in the data.
        if isinstance(error, failure) and error.errno not in (errno.EACCES, errno.EISDIR):
            raise ValueError(f"it is damaged or not a video ({error.strerror})") from error
        raise ValueError(error.strerror or str(error)) from error


def _require_small_frames(origin: Origin, context: Any, max_pixels: int) -> None:
    width, height = context.width, context.height
    if not width * height:  # Some decoders forget a size that they refuse, so ask without them.
        with open_stream(origin, max_pixels, codec_whitelist="none") as stream:
            width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > max_pixels:
        raise ValueError(
            f"it claims frames of {width}x{height}, which is {width * height} pixels, but "
            f"`max_pixels` is {max_pixels}"
        )


def packets_of(stream: Any) -> Iterator[Any]:
    """From the present place on, without the empty ones, which a decoder takes for the end."""
    # At the end PyAV may look for a stream that only appeared on the way, as in a broadcast.
    with suppress(IndexError):
        yield from (packet for packet in stream.container.demux(stream) if packet.size)


def _packet_sizes(origin: Origin, max_pixels: int, suffix: bytes) -> Iterator[int]:
    """Of all its streams, if ``suffix`` came after the file."""
    with _as_file(origin) as file:
        after = io.BytesIO(suffix)
        both: Any = nullcontext(SimpleNamespace(read=lambda n: file.read(n) or after.read(n)))
        with open_stream(lambda: both, max_pixels) as stream, suppress(library().FFmpegError):
            yield from (packet.size for packet in stream.container.demux())


def checksum_of(packet: Any) -> int:
    return zlib.crc32(packet, (packet.pts or 0) & 0xFFFFFFFF)


def _scan(stream: Any) -> tuple[np.ndarray, Any]:
    """A row for each packet, and the first frame that can be decoded, if one can.

    A row has two stamps, the packet's number and checksum, whether it is a key frame, and whether
    it is shown. Only a decoded frame tells which way up it is.
    """
    rows: list[tuple[int, int, int, int, bool, bool]] = []
    context, frames = stream.codec_context, []
    context.options = {**context.options, "skip_loop_filter": "all"}  # No pixel is needed.
    is_vp8 = context.name == "vp8"
    # A damaged frame only fails the clips that have it.
    lenient = suppress(library().FFmpegError)
    for number, packet in enumerate(packets_of(stream)):
        if packet.is_corrupt:
            place = f"packet {number}" if packet.pos is None else f"offset {packet.pos}"
            raise ValueError(f"it is cut off or damaged at {place}")
        shown_at = _UNKNOWN if packet.pts is None else packet.pts
        decoded_at = shown_at if packet.dts is None else packet.dts
        # An edit list hides frames, and VP8 has packets that only serve as references.
        is_shown = not (packet.is_discard or (is_vp8 and not memoryview(packet)[0] & 0x10))
        rows.append(
            (shown_at, decoded_at, number, checksum_of(packet), packet.is_keyframe, is_shown)
        )
        if not number:  # Most decoders would take a few more packets before they gave this frame.
            with lenient:
                frames = context.decode(packet) or context.decode(None)
            context.flush_buffers()
        if not frames:
            with lenient:
                frames = context.decode(packet)
    with lenient:
        frames = frames or context.decode(None)
    return np.array(rows, np.int64).reshape(-1, 6), next(iter(frames), None)


def _display(frame: Any, pixel_format: str) -> tuple[Coding, Orientation]:
    coding = Coding() if has_luma_and_chroma(pixel_format) else RGB
    if frame is None:
        return coding, Orientation()
    if coding != RGB:
        coding = coding._replace(chroma_shift=measured_shift(frame)).updated(frame)
    return coding, Orientation.of(frame)


def _increases(stamps: np.ndarray) -> bool:
    return bool((stamps[1:] > stamps[:-1]).all() and (stamps != _UNKNOWN).all())


def _stamps_identify_frames(
    stream: Any, reorders: bool, shown: np.ndarray, keys: np.ndarray
) -> bool:
    if not (_increases(np.sort(shown)) and len(keys) and _increases(keys[:, 0])):
        return False
    containers = stream.container.format.name.split(",")
    if not reorders:
        return "mpeg" not in containers  # Most packets of a program stream have no stamp.
    return not _TIMED_CONTAINERS.isdisjoint(containers)


def _decoded_stamps(origin: Origin, max_pixels: int) -> np.ndarray:
    with open_stream(origin, max_pixels) as stream:
        packets = itertools.chain(packets_of(stream), [None])
        frames = itertools.chain.from_iterable(map(stream.codec_context.decode, packets))
        return np.array([_UNKNOWN if f.pts is None else f.pts for f in frames], np.int64)


def index_video(origin: Origin, max_pixels: int) -> Video:
    """Reads the packets. Only a file whose packets do not tell its frames is wholly decoded."""
    with explaining():
        with _as_file(origin) as file:
            require_whole(file, partial(_packet_sizes, origin, max_pixels))
        with open_stream(origin, max_pixels) as stream:
            _require_small_frames(origin, context := stream.codec_context, max_pixels)
            # Decoding may change all of these.
            form, size = context.format, (context.height, context.width)
            reorders = context.has_b_frames
            # Each of an interlaced frame's two fields may have a packet of its own.
            has_fields = context.name == "h264" and getattr(context, "field_order", 0) > 1
            packets, first_frame = _scan(stream)
            is_key, is_shown = packets[:, 4:].T == 1
            shown, keys = packets[is_shown, 0], packets[is_key, :3]
            if not len(shown):
                raise ValueError("it has no frames")
            if form is None or not all(size):
                raise ValueError(f"its frames are damaged, or beyond `max_pixels` ({max_pixels})")
            can_seek = _stamps_identify_frames(stream, reorders, shown, keys)
            stamps = np.sort(shown)
            # A decoder drops the frames that refer to something before the start of the file.
            starts_cleanly = is_key[0] and stamps[0] >= packets[0, 0]
            # Some tools stamp frames in the order of decoding.
            is_plausible = not (reorders and _increases(shown))
            if not (can_seek and starts_cleanly and is_plausible) or has_fields:
                stamps = _decoded_stamps(origin, max_pixels)
            if not len(stamps):
                raise ValueError("it has no frames that can be decoded")
            tick = float(stream.time_base)
            if not _increases(stamps):
                rate = stream.guessed_rate or stream.average_rate or 25
                can_seek, stamps, tick = False, np.arange(len(stamps)), 1 / float(rate)
            picture = context.name, form.name, *_display(first_frame, form.name), *size
            keys, checksums = keys if can_seek else keys[:0], packets[:, 3].astype(np.uint32)
            return Video(origin, *picture, stamps, tick, keys, checksums, max_pixels)
