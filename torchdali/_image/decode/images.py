"""Decodes a window of each image of a batch, sharing each wave's arena between the decoders."""

from collections.abc import Iterator

import numpy as np
import torch

from torchdali._image.decode import router
from torchdali._image.decode.host import HostDecoder, HostDecoding
from torchdali._image.decode.interface import DecodeJob, Decoder, Regions
from torchdali._image.decode.orientation import BACKWARDS
from torchdali._image.sampler.sampling_plan import Raster
from torchdali._kernels import cuda
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.workspace import CPU

# The GPU's decoders count in 32 bits.
_MOST_GPU_PIXELS = 1 << 28
_ARENA_ALIGNMENT = 256


def decode_windows(job: DecodeJob, start: np.ndarray, size: np.ndarray) -> Raster:
    """The pixels of a window of each upright image, as bytes. YCbCr is left as RGB.

    Decoders write windows as they are stored. The raster's strides turn them upright. For a GPU
    without our kernels it stays on the host, where the helper samples it faster than torch could.
    """
    if job.device.type != "cpu" and not cuda.is_available(job.device):
        job.workspace.fallbacks.add("no kernels for this GPU", len(start))
        job = job._replace(device=CPU)
    orientation = job.images.orientation
    upright = (orientation == 1).all()
    if not upright:
        turned, backwards = (orientation > 4)[:, None], BACKWARDS[orientation]
        start, size = job.images.stored_windows(start, size)
    raster = _Decoding(job, start, size).raster(start)
    if not upright:
        raster = raster.flipped(backwards, size)
        raster.strides = np.where(turned, raster.strides[:, ::-1], raster.strides)
    if job.image_type == DALIImageType.BGR:
        raster.offsets, raster.channel_stride, raster.word_pixels = raster.offsets + 2, -1, False
    return raster


def _share_out(job: DecodeJob) -> dict[type[Decoder], np.ndarray]:
    """The decoders that have work, in the order in which they run, and the images of each."""
    height, width = job.images.stored_size.T
    shares, rest = router.route(job, height * width <= _MOST_GPU_PIXELS), HostDecoder.takes(job)
    for taken in shares.values():
        rest &= ~taken
    if cuda.is_available(job.device):
        job.workspace.fallbacks.add("not suited to the GPU", int(np.count_nonzero(rest)))
    return shares | {HostDecoder: rest} if rest.any() else shares


class _Decoding:
    """A batch on its way through the decoders.

    Their regions lie in a wave's arena in the order in which they run. So each can use all that
    follows its own start as scratch memory.
    """

    def __init__(self, job: DecodeJob, start: np.ndarray, size: np.ndarray) -> None:
        self.job, shares = job, _share_out(job)
        self.regions = regions = Regions(start.copy(), size.copy(), np.full(len(start), 4))
        regions.corner[:, 1] &= -4
        regions.size[:, 1] = (start[:, 1] + size[:, 1] + 3 & -4) - regions.corner[:, 1]
        for kind, taken in shares.items():
            kind.widen(job, taken, regions)
        # For each wave: the decoders that have work, where each begins, and how many images it has.
        self.steps: list[list[tuple[Decoder, int, int]]] = [[] for _ in range(job.waves)]
        self.offsets, begins = np.zeros(len(start), np.int64), np.zeros(job.waves, np.int64)
        for kind, taken in shares.items():
            decoder = kind(job, taken, regions)
            self.offsets += (decoder.offsets + begins.repeat(len(start) // job.waves)) * taken
            counts = decoder.taken.sum(axis=1).tolist()
            for steps, begin, count in zip(self.steps, begins.tolist(), counts, strict=True):
                if count:
                    steps.append((decoder, begin, count))
            begins = begins + decoder.region_bytes + _ARENA_ALIGNMENT - 1 & -_ARENA_ALIGNMENT

    def raster(self, start: np.ndarray) -> Raster:
        corner, size, pixel_bytes = self.regions
        pitch, (rows, columns) = size[:, 1] * pixel_bytes, (start - corner).T
        offsets = self.offsets + rows * pitch + columns * pixel_bytes
        strides, word_pixels = np.stack([pitch, pixel_bytes], axis=1), bool(pixel_bytes.min() == 4)
        return Raster(self._load, torch.uint8, self.job.device, offsets, strides, 1, 0, word_pixels)

    def _load(self, wave: int) -> Iterator[torch.Tensor]:
        steps, workspace = self.steps[wave], self.job.workspace
        # Waiting for the host first keeps GPU memory from being held in vain.
        staged = [decoder.stage(wave) for decoder, _, _ in steps]
        is_in_place = self.job.device.type == "cpu" and isinstance(steps[0][0], HostDecoder)
        try:
            if not is_in_place or (pixels := staged[0]) is None:
                size = max(at + each.arena_bytes[wave] for each, at, _ in steps)
                pixels = workspace.memory.arena(size)
                for (decoder, begin, _), data in zip(steps, staged, strict=True):
                    decoder.decode(wave, pixels[begin:] if begin else pixels, data)
            # Damage is rare, so the consumer's work is queued before we know of any.
            yield pixels
        except BaseException:
            synchronize(self.job.device)  # The files must not be freed while they are uploaded.
            raise
        rejected: list[int] = []
        for decoder, _, count in steps:
            rejected += (own := decoder.rejected(wave))
            workspace.paths.add(decoder.path, count - len(own))
        # A file that a decoder has doubts about gets the host's verdict.
        retries = {i: HostDecoding(self.job, np.array([i]), self.regions) for i in sorted(rejected)}
        for index, decoding in retries.items():
            workspace.fallbacks.add("damaged or unusual data", 1)
            window = decoding.result()
            workspace.paths.add(HostDecoder.path, 1)
            pixels[int(self.offsets[index]) :][: len(window)].copy_(window, non_blocking=True)
        if retries:
            yield pixels
