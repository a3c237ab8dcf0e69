"""Where plans get their pixels: from a window of a source, which several plans may share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchdali._image.sampler.sampling_plan import Raster
from torchdali._runtime.batch import Batch, wave_offsets
from torchdali._runtime.deferred import Deferred, Waves
from torchdali._runtime.memory import empty

# Produces the source pixels of a window of each image, given its start and size, in waves.
Fetch = Callable[[np.ndarray, np.ndarray, int], Raster]


def raster_of(images: Batch | Deferred, layout: str, start: np.ndarray, waves: int) -> Raster:
    """The part of each image from ``start`` on."""
    kind = images.dtype, images.device, images.shapes
    if isinstance(images, Batch):
        return Raster.packed(lambda wave: [images.data], *kind, images.offsets, layout, start)
    compute, offsets = images.prepare(waves, empty), wave_offsets(images.shapes, waves)
    return Raster.packed(lambda wave: [compute(wave).data], *kind, offsets, layout, start)


def swap_pairs(pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """With the two columns swapped in the rows that are marked true."""
    return np.where(rows[:, None], pairs[..., ::-1], pairs)


@dataclass(frozen=True)
class Window:
    """The part of a source that a plan takes for its whole image. It costs only strides.

    Attributes:
        first: the source pixel that is the window's first.
        backwards: the axes along which it runs against the source, if there are any.
        swapped: the images whose rows are the source's columns, if there are any. The other
            attributes have their axes in the window's order.
        spreads: whether every channel shows the source's first.
    """

    first: np.ndarray | int = 0
    backwards: np.ndarray | None = None
    first_frame: np.ndarray | None = None
    swapped: np.ndarray | None = None
    spreads: bool = False

    def narrowed(self, first: np.ndarray, backwards: np.ndarray) -> Window:
        """A window of this window."""
        if self.backwards is not None:
            first, backwards = np.where(self.backwards, -first, first), backwards ^ self.backwards
        turned = backwards if backwards.any() else None
        return replace(self, first=self.first + first, backwards=turned)

    def with_axes_swapped(self, images: np.ndarray) -> Window:
        first = self.first if isinstance(self.first, int) else swap_pairs(self.first, images)
        backwards = None if self.backwards is None else swap_pairs(self.backwards, images)
        swapped = images if self.swapped is None else images ^ self.swapped
        return replace(self, first=first, backwards=backwards, swapped=swapped)

    def in_source(self, start: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and the size that a part of the window has in the source."""
        if self.backwards is not None:
            start = np.where(self.backwards, 1 - start - size, start)
        if self.swapped is None:
            return self.first + start, size
        return swap_pairs(self.first + start, self.swapped), swap_pairs(size, self.swapped)

    def seen(self, raster: Raster, size: np.ndarray) -> Raster:
        """That part, given the source's pixels from its start on."""
        if self.swapped is not None:
            raster = replace(raster, strides=swap_pairs(raster.strides, self.swapped))
        if self.backwards is not None:
            raster = raster.flipped(self.backwards, size)
        if self.first_frame is not None:
            offsets = raster.offsets + self.first_frame * raster.frame_stride
            raster = replace(raster, offsets=offsets)
        return replace(raster, channel_stride=0, word_pixels=False) if self.spreads else raster


@dataclass
class _Request:
    start: np.ndarray
    size: np.ndarray
    waves: int
    prepare: Callable[[Raster], Waves]
    compute: Waves | None = None


class SharedSource:
    """Images that are fetched once, for the bounding window of what several plans need.

    The plans are prepared between ``open`` and ``close``. They then compute a wave one after the
    other, and ``release`` frees its pixels. If a plan needs pixels before all the windows are
    known, the whole images are computed and kept for all.

    Args:
        images: the whole images, which ``fetch`` gives windows of.
    """

    def __init__(self, images: Deferred, fetch: Fetch) -> None:
        self.images, self._fetch = images, fetch
        self._requests: list[_Request] | None = None
        self._held: dict[int, torch.Tensor] = {}
        self._waves = 0
        self._lock = threading.Lock()

    def open(self) -> None:
        if self.images.result is None:
            self._requests = []

    def request(
        self, start: np.ndarray, size: np.ndarray, waves: int, prepare: Callable[[Raster], Waves]
    ) -> Waves:
        """``prepare`` of the pixels of these windows. It is called once they have their places."""
        if self._requests is None:
            return prepare(self._from_whole(start))
        self._requests.append(request := _Request(start, size, waves, prepare))

        def compute(wave: int) -> Batch:
            if request.compute is None:
                self._answer_from_whole()
            assert request.compute is not None
            return request.compute(wave)

        return compute

    def _from_whole(self, start: np.ndarray) -> Raster:
        return raster_of(self.images.compute(), self.images.layout, start, 1)

    def _answer_from_whole(self) -> None:
        with self._lock:  # The parts of a plan may ask on several threads.
            for request in self._requests or []:
                request.compute = request.prepare(self._from_whole(request.start))
            self._requests = None  # Only now, so that each part reports a bad file.

    def close(self) -> None:
        requests = self._requests or []
        if self.images.result is not None or len({request.waves for request in requests}) != 1:
            return self._answer_from_whole()
        self._requests, self._waves = None, requests[0].waves
        corner = np.minimum.reduce([request.start for request in requests])
        end = np.maximum.reduce([request.start + request.size for request in requests])
        raster = _holding(self._fetch(corner, end - corner, self._waves), self._held)
        for request in requests:
            offsets = raster.offsets + ((request.start - corner) * raster.strides).sum(axis=1)
            request.compute = request.prepare(replace(raster, offsets=offsets))
        self.images.workspace.paths.add("decode.shared", len(corner))

    def release(self, part: int, parts: int) -> None:
        """Free the pixels of one of that many equal runs of the images."""
        for wave in range(part * self._waves // parts, (part + 1) * self._waves // parts):
            self._held.pop(wave, None)


def _holding(raster: Raster, held: dict[int, torch.Tensor]) -> Raster:
    """The first plan sees the decoder correct a wave, if it has to. The others see the result."""

    def load(wave: int) -> Iterator[torch.Tensor]:
        if wave in held:
            yield held[wave]
            return
        for pixels in raster.load(wave):
            yield pixels
        held[wave] = pixels

    return replace(raster, load=load)
