"""An open video that gives exactly the frames that a decode from the start would."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from torchdali._ops.video.index import Video, checksum_of, library, open_stream, packets_of

# FFmpeg's type for a picture that depends on no other.
_INTRA = 1
_CHANGED = "it has changed since it was indexed"


class Cursor:
    """One decoder, for one thread at a time.

    Attributes:
        position: the first frame that it can give without going back.
        decoded: how many frames it has decoded.
    """

    def __init__(self, video: Video, hwaccel: Any = None) -> None:
        self.video, self.hwaccel = video, hwaccel
        self.position = self.decoded = 0
        self._resources = ExitStack()
        self._stream: Any = None
        self._frames: Iterator[Any] = iter(())
        self._has_sought, self._can_seek = False, True
        # After a seek, the stamp of the key frame until the decoder has given it.
        self._awaited_key: int | None = None
        self._wanted: set[int] = set()
        self._last_wanted = 0

    def close(self) -> None:
        self._frames, self._stream = iter(()), None
        self._resources.close()

    def reaches(self, frame: int) -> bool:
        """Whether decoding on is the shortest way to that frame."""
        if self._stream is None or frame < self.position:
            return False
        here, there = self.video.keys_of(np.array([self.position, frame]))
        return frame == self.position or here == there or not self._can_seek

    def read(self, frames: list[int]) -> Iterator[Any]:
        """PyAV's frames with these numbers, which must increase."""
        stamps = self.video.stamps[frames].tolist()
        self._wanted, self._last_wanted = set(stamps), stamps[-1]
        for frame in frames:
            if (self._stream is None or frame != self.position) and not self.reaches(frame):
                self._go_to(int(self.video.keys_of(np.array(frame))) if self._can_seek else -1)
            found = self._advance(frame)
            if found is None and self._has_sought:
                self._can_seek = False
                self._go_to(-1)
                found = self._advance(frame)
            if found is None:
                raise ValueError(f"it is damaged: frame {frame} cannot be decoded")
            yield found

    def _advance(self, number: int) -> Any:
        stamp, is_counting = self.video.stamps[number], not len(self.video.keys)
        for frame in self._frames:
            self.decoded += 1
            if is_counting:
                self.position += 1
                if self.position > number:
                    return frame
                continue
            if frame.pts is None:
                continue
            if self._awaited_key is not None and frame.pts >= self._awaited_key:
                # What a file calls a key frame may only begin to refresh the picture.
                if frame.pts != self._awaited_key or frame.pict_type != _INTRA:
                    return None
                self._awaited_key = None
            if frame.pts >= stamp:
                self.position = number + 1
                return frame if frame.pts == stamp else None
        return None

    def _open(self) -> None:
        self.close()
        opening = open_stream(self.video.origin, self.video.max_pixels, self.hwaccel)
        self._stream = self._resources.enter_context(opening)

    def _go_to(self, key: int) -> None:
        self._has_sought, self.position = key > 0, 0
        self._awaited_key = int(self.video.keys[key, 0]) if key > 0 else None
        if self._stream is None or key <= 0:
            self._open()
        packets = self._seek(key) if key > 0 else packets_of(self._stream)
        first = int(self.video.keys[key, 2]) if key > 0 else 0
        self._frames = self._decode(self._verified(packets, first))

    def _seek(self, key: int) -> Iterator[Any]:
        """The packets from that key frame on."""
        shown_at, decoded_at = self.video.keys[key, :2].tolist()
        # Containers differ in which stamp they seek by, and some only land nearby.
        for target in (shown_at, decoded_at, int(self.video.keys[key - 1, 1]), None):
            if target is None:
                self._open()
            else:
                try:
                    self._stream.container.seek(target, stream=self._stream)
                except library().FFmpegError:
                    continue
            packets = packets_of(self._stream)
            for packet in packets:
                if packet.is_keyframe and packet.pts is not None and packet.pts >= shown_at:
                    if packet.pts == shown_at:
                        return itertools.chain([packet], packets)
                    break
        raise ValueError(_CHANGED)

    def _verified(self, packets: Iterator[Any], first: int) -> Iterator[Any]:
        """The packets that were indexed, from that number on, and then ``None`` for the end."""
        for checksum in self.video.checksums[first:]:
            if (packet := next(packets, None)) is None or checksum_of(packet) != checksum:
                if self._has_sought:  # That can move a packet's bounds, so a second pass decides.
                    return
                raise ValueError(_CHANGED)
            yield packet
        yield None

    def _decode(self, packets: Iterator[Any]) -> Iterator[Any]:
        context = self._stream.codec_context
        # Only in H.264 is a frame that is not marked as a reference certain to be needless.
        may_skip = self.video.codec == "h264" and len(self.video.keys) and self.hwaccel is None
        for packet in packets:
            if may_skip and packet is not None:
                stamp = packet.pts
                is_passed = stamp is not None and stamp < self._last_wanted
                needless = is_passed and stamp not in self._wanted
                context.skip_frame = "NONREF" if needless else "DEFAULT"
            yield from context.decode(packet)
