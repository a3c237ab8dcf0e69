"""Plans and launches the PNG decoder of ``png.cu``."""

from typing import NamedTuple

import numpy as np
import torch

from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.interface import DecodeJob, Decoder, Regions
from torchdali._image.decode.png import costs
from torchdali._image.decode.resident import ResidentFiles
from torchdali._kernels import cuda
from torchdali._kernels.kernel import struct_type
from torchdali._runtime import profile
from torchdali._runtime.batch import starts_of
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.memory import scratch
from torchdali._runtime.memory.pinned import staging, upload

# All as in png_batch.cuh.
_THREADS, _TILE_BYTES, _COLOURS_BYTES = 256, 4096, 1040
_AS_RGB, _AS_GRAY, _AS_STORED, _AS_INDICES = range(4)
_IMAGE = struct_type("png_batch.cuh", "Image")
_OUTPUTS = {DALIImageType.GRAY: _AS_GRAY, DALIImageType.ANY_DATA: _AS_STORED}
_KERNELS = "join_chunks", "inflate_symbols", "copy_matches", "undo_filters"
# These bound the time and the memory that one file can take on the GPU.
_MOST_STREAM_BYTES, _MOST_INFLATED_BYTES, _LONGEST_SIDE = 32 << 20, 64 << 20, 1 << 15
# Deflate needs two bits for 258 bytes, so a shorter stream cannot fill the image.
_HIGHEST_RATIO = 4 * 258
# To upload this much between two files takes less time than to start another copy.
_SHORT_GAP_BYTES = 256 << 10


class _Wave(NamedTuple):
    first: int  # among all the files that the decoder has
    files: int
    copies: list[list[int]]  # the start and the end on the host, and the place in the arena


def _row_bytes(images: EncodedImages) -> np.ndarray:
    return 1 + (images.stored_size[:, 1] * images.headers["PNG"]["pixel_bits"] + 7) // 8


def _sizes(job: DecodeJob) -> np.ndarray:
    """Rows for the compressed and the inflated bytes, with 0 where the kernels cannot be used."""
    images = job.images
    stream = images.headers["PNG"]["stream_bytes"].astype(np.int64)
    inflated = images.stored_size[:, 0] * _row_bytes(images)
    can = (stream <= _MOST_STREAM_BYTES) & (images.stored_size.max(axis=1) <= _LONGEST_SIDE)
    can &= inflated <= np.minimum(stream * _HIGHEST_RATIO, _MOST_INFLATED_BYTES)
    return np.stack([stream, inflated]) * (
        can & ~images.needs_pillow & cuda.is_available(job.device)
    )


def _are_early(job: DecodeJob, sizes: np.ndarray) -> np.ndarray:
    room, threads = profile.of(job.device).early_png_bytes, job.workspace.workers.count
    # The group keeps four bytes for each pixel, which for packed ones is up to 32 times the room.
    stream, inflated = sizes * (job.images.headers["PNG"]["pixel_bits"] >= 8)
    return costs.are_early(stream, inflated, threads, room) & (job.waves > 1)


def _plan_copies(starts: np.ndarray, sizes: np.ndarray, at: int) -> tuple[np.ndarray, np.ndarray]:
    """The copies that upload some files to the arena from ``at`` on, and where each file lands."""
    order = np.argsort(starts)
    begins, ends = starts[order], np.maximum.accumulate((starts + sizes)[order])
    breaks = np.flatnonzero(begins[1:] > ends[:-1] + _SHORT_GAP_BYTES)
    begins, ends = begins[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
    places = at + starts_of(ends - begins)
    own = np.searchsorted(begins, starts, "right") - 1
    return np.column_stack([begins, ends, places]), starts + (places - begins)[own]


class PngDecoder(Decoder):
    """Our kernels, for files that are not interlaced.

    Only the last kernel writes pixels, so the streams lie under them. Only the first reads the
    files, so these lie under the inflated rows.
    """

    path = "decode.cuda"

    @staticmethod
    def takes(job: DecodeJob) -> np.ndarray:
        sizes = _sizes(job)
        stream, inflated = (sizes * ~_are_early(job, sizes)).reshape(2, job.waves, -1)
        threads, room = job.workspace.workers.count, profile.of(job.device).most_wave_bytes
        return costs.suits_the_gpu(stream, inflated, threads, room).ravel()

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        super().__init__(job, taken, regions)
        encoded, self._own = job.images, np.flatnonzero(taken)
        own, self._files = self._own, encoded.files
        headers, images = encoded.headers["PNG"][own], np.zeros(len(own), _IMAGE)
        images["pixels_at"], images["file_bytes"] = self.offsets[own], encoded.file_sizes[own]
        images["height"], images["row_bytes"] = (
            encoded.stored_size[own, 0],
            _row_bytes(encoded)[own],
        )
        images["corner"], images["size"] = regions.corner[own], regions.size[own]
        images["tiles"] = (images["height"] * images["row_bytes"] - 1) // _TILE_BYTES + 1
        if isinstance(self._files, ResidentFiles):
            images["file_at"] = self._files.addresses[own]
        counts = self.taken.sum(axis=1)
        self._waves, self.arena_bytes = [], [0] * job.waves
        for wave, (first, count) in enumerate(
            np.column_stack([starts_of(counts), counts]).tolist()
        ):
            part = slice(first, first + count)
            copies = self._lay_out(wave, own[part], headers[part], images[part]) if count else []
            self._waves.append(_Wave(first, count, copies))
        self._tables, (self._headers_at, self._images_at) = upload([headers, images], job.device)
        self._header_bytes = headers.itemsize
        # The kernels write straight to this host memory, which saves a copy for every wave.
        self._report = staging(len(own), job.device)
        self._flags = self._report.numpy()
        self._flags[:] = 0
        self._output = _AS_INDICES if encoded.as_indices else _OUTPUTS.get(job.image_type, _AS_RGB)
        self._module = cuda.load("png.cu", (), job.device)

    def _lay_out(
        self, wave: int, own: np.ndarray, headers: np.ndarray, images: np.ndarray
    ) -> list[list[int]]:
        """Note the places of a wave's files in ``images``. Returns the copies that upload them."""
        streams = headers["stream_bytes"].astype(np.int64) + 15 & -16
        rows = images["tiles"].astype(np.int64) * (_TILE_BYTES * 9 // 8)
        colours_at = max(self.region_bytes[wave], int(streams.sum()))
        images["colours_at"] = colours_at + _COLOURS_BYTES * np.arange(len(own))
        at = colours_at + _COLOURS_BYTES * len(own)
        images["stream_at"], images["inflated_at"] = starts_of(streams), at + starts_of(rows)
        self.arena_bytes[wave] = at + int(rows.sum())
        if isinstance(self._files, ResidentFiles):
            return []
        copies, images["file_at"] = _plan_copies(self._files.offsets[own], images["file_bytes"], at)
        begin, end, place = copies[-1].tolist()
        self.arena_bytes[wave] = max(self.arena_bytes[wave], place + end - begin)
        return copies.tolist()

    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        first, count, copies = self._waves[wave]
        base, files = arena.data_ptr(), self._files.data.data_ptr() if copies else 0
        self._module.launch(
            [(name, count, _THREADS, 0) for name in _KERNELS],
            [
                self._output,
                base if copies else 0,
                base,
                self._headers_at + first * self._header_bytes,
                self._images_at + first * _IMAGE.itemsize,
                self._report.data_ptr() + first,
            ],
            [(base + at, files + begin, end - begin) for begin, end, at in copies],
        )

    def rejected(self, wave: int) -> list[int]:
        synchronize(self.job.device)
        first, count, _ = self._waves[wave]
        return self._own[first + self._flags[first : first + count].nonzero()[0]].tolist()


class EarlyPngDecoder(Decoder):
    """Decodes files while their group is planned, so that no wave waits for them."""

    path = "decode.cuda"

    @staticmethod
    def takes(job: DecodeJob) -> np.ndarray:
        return _are_early(job, _sizes(job))

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        super().__init__(job, taken, regions)
        self._as_one_wave = decoder = PngDecoder(job._replace(waves=1), taken, regions)
        arena = scratch.claim(scratch.for_group(decoder.arena_bytes[0], job.device))
        decoder.decode(0, arena, None)
        pixels = scratch.claim(scratch.for_group(decoder.region_bytes[0], job.device))
        self._pixels = pixels.copy_(arena[: len(pixels)]).split(self.region_bytes)

    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        arena[: self.region_bytes[wave]].copy_(scratch.claim(self._pixels[wave]))

    def rejected(self, wave: int) -> list[int]:
        own = [i for i in self._as_one_wave.rejected(0) if i // self.taken.shape[1] == wave]
        self.job.workspace.paths.add("decode.cuda_early", int(self.taken[wave].sum()) - len(own))
        return own
