"""Plans and launches the JPEG decoder of ``jpeg.cu``."""

import itertools

import numpy as np
import torch

from torchdali._image.decode.interface import DecodeJob, Decoder, Regions
from torchdali._image.decode.jpeg.gpu_scans import GpuScans
from torchdali._image.decode.jpeg.header import CUDA, PROGRESSIVE
from torchdali._image.decode.jpeg.host_scans import BLOCK_BYTES, Coefficients
from torchdali._image.decode.lookahead import Lookahead
from torchdali._image.decode.resident import ResidentFiles
from torchdali._kernels import cuda
from torchdali._kernels.kernel import struct_type
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.memory.pinned import staging, upload
from torchdali._runtime.workspace import CPU
from torchdali._storage.files import ALIGNMENT

# All as in jpeg_batch.cuh.
_PIECE_BYTES, _SPAN_BYTES, _CHUNK_SPANS, _OWN_SPANS = 8192, 128, 256, 240
_IDCT_TILE, _COLOUR_TILE = 128, 2048
_PAIR_BYTES, _TABLES_BYTES = 4 * 2048, 3 * 6 * 2048 + 16
_SHARED_CHUNK_BYTES = _CHUNK_SPANS * 4 * 35
_PART_ALIGNMENT = 256
# About what the walk notes for one block of a progressive file.
_NOTE_BYTES = 20
_IDCT_TILES, _HOST_BLOCKS, _SCAN_TILES = 5, 8, 9
_IMAGE, _STATUS = struct_type("jpeg_batch.cuh", "Image"), struct_type("jpeg_batch.cuh", "Status")


def _describe(
    headers: np.ndarray, corner: np.ndarray, window: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """Complete ``images``. Returns what each needs of everything in the ``Share`` enumeration."""
    # One row per axis, because NumPy is slow on rows of two.
    luma, chroma, size, corner, window = (
        np.maximum(pairs.T, least, order="C")
        for pairs, least in [
            (headers["luma_blocks"], 1),
            (headers["chroma_blocks"], 1),
            (headers["size"], 1),
            (corner, 0),
            (window, 0),
        ]
    )
    mcu_size = 8 * luma
    # Upsampling a pixel's chroma looks at its neighbours'.
    margin = luma != chroma
    mcus = (size - 1) // mcu_size + 1
    first = np.maximum(corner - margin, 0) // mcu_size
    count = (np.minimum(corner + window + margin, size) - 1) // mcu_size + 1 - first
    interval = headers["restart_interval"]
    segments = (mcus[0] * mcus[1] - 1) // np.where(interval, interval, 1 << 30) + 1
    images["mcus"], images["first_mcu"], images["mcu_count"] = mcus.T, first.T, count.T
    images["corner"], images["size"], images["segments"] = corner.T, window.T, segments

    scan_bytes = images["file_size"] - headers["scan_at"]
    cells = scan_bytes // _SPAN_BYTES
    chroma_planes = headers["components"] - 1
    luma_blocks, chroma_blocks = luma[0] * luma[1], chroma[0] * chroma[1]
    mcu_blocks = luma_blocks + chroma_planes * chroma_blocks
    window_mcus = count[0] * count[1]
    luma_tiles = (window_mcus * luma_blocks - 1) // _IDCT_TILE + 1
    chroma_tiles = (window_mcus * chroma_blocks - 1) // _IDCT_TILE + 1
    blocks = window_mcus * mcu_blocks
    shares = np.array(
        [
            (scan_bytes + 15) // _PIECE_BYTES + 1,
            (cells + segments - 1) // _OWN_SPANS + 1,
            segments + 1,
            # Bit readers look a few words past the end.
            (cells + 2) * _SPAN_BYTES,
            count[0] * mcus[1] * mcu_blocks,
            luma_tiles + chroma_planes * chroma_tiles,
            (window[0] * window[1] - 1) // (4 * _COLOUR_TILE) + 1,
            blocks,
            blocks * (headers["kind"] == PROGRESSIVE),
            np.zeros_like(blocks),
        ],
        np.int64,
    )
    shares[:5] *= headers["kind"] == CUDA
    return shares


def _windows(images: np.ndarray) -> np.ndarray:
    return np.hstack([images["first_mcu"], images["mcu_count"]])


def _aligned(size: int) -> int:
    return size + _PART_ALIGNMENT - 1 & -_PART_ALIGNMENT


def _lay_out(count: int, totals: list[int], file_bytes: int, pixel_bytes: int) -> list[int]:
    """Where a wave's files, scratch regions, host blocks and planes begin, and where they end.

    Only the last kernel writes pixels, and it only reads planes: the rest lies under the pixels.
    """
    pieces, chunks, segments, clean, starts, _, _, blocks, host_blocks, _ = totals
    span_bytes = 4 * _CHUNK_SPANS * chunks
    # In the order of the fields of Batch.
    sizes = [file_bytes + ALIGNMENT, _TABLES_BYTES * count, 8 * pieces, 4 * segments, clean]
    sizes += [span_bytes, 4 * chunks, span_bytes, 3 * span_bytes, 8 * starts]
    *places, end = 0, *itertools.accumulate(map(_aligned, [*sizes, BLOCK_BYTES * host_blocks]))
    planes_at = max(end, _aligned(pixel_bytes))
    return [*places, planes_at, planes_at + 64 * blocks]


def _carve(arena: torch.Tensor, places: list[int]) -> list[int]:
    """The address of each part."""
    base = arena.data_ptr()
    return [base + at for at in places[:-1]]


class CudaDecoder(Decoder):
    """Our kernels. The scans of some progressive files are decoded for them on the host."""

    path = "decode.cuda"

    @staticmethod
    def takes(job: DecodeJob) -> np.ndarray:
        kinds = job.images.headers["JPEG"]["kind"]
        return ((kinds == CUDA) | (kinds == PROGRESSIVE)) & cuda.has_large_blocks(job.device)

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        super().__init__(job, taken, regions)
        encoded, waves, workspace = job.images, job.waves, job.workspace
        self._files, headers = encoded.files, encoded.headers["JPEG"]
        self._count = count = len(encoded) // waves
        self._images = images = np.zeros(len(encoded), _IMAGE)
        images["pixels_at"], images["file_size"] = self.offsets, encoded.file_sizes
        begins = ends = np.zeros(waves, np.int64)
        if isinstance(self._files, ResidentFiles):
            images["file_at"] = self._files.addresses
        else:
            offsets = self._files.offsets.reshape(waves, count)
            begins = offsets.min(axis=1)
            ends = (offsets + encoded.file_sizes.reshape(waves, count)).max(axis=1)
            images["file_at"] = (offsets - begins[:, None]).ravel()
        self._uploads = np.stack([begins, ends], axis=1).tolist()
        shares = _describe(headers, regions.corner, regions.size, images) * taken
        self._scans = self._share_scans(shares) if shares[_HOST_BLOCKS].any() else None
        self._host_blocks = blocks = shares[_HOST_BLOCKS].reshape(waves, count)
        self._per_task = min(int(np.count_nonzero(blocks)) // (2 * workspace.workers.count) + 1, 8)
        host_bytes = (BLOCK_BYTES * blocks.sum(axis=1)).tolist()
        self._on_host = Lookahead[Coefficients](host_bytes, workspace.device)
        self._on_host.fill(self._start_on_host)
        shares = shares.reshape(-1, waves, count).transpose(1, 0, 2)
        ends = shares.cumsum(axis=2)
        self._totals = ends[:, :, -1].tolist()
        needs = zip(self._totals, self._uploads, self.region_bytes, strict=True)
        self._places = [
            _lay_out(count, totals, end - begin, pixels) for totals, (begin, end), pixels in needs
        ]
        self.arena_bytes = [places[-1] for places in self._places]
        # To the kernels, the images of other decoders look damaged from the start.
        statuses = np.zeros(len(encoded), _STATUS)
        statuses["bad_markers"] = ~taken
        tables = [headers, images, np.ascontiguousarray(ends - shares), statuses]
        self._tables, addresses = upload(tables, workspace.device)
        self._table_rows = [(a, t.nbytes // waves) for a, t in zip(addresses, tables, strict=True)]
        self._table_bytes = (int(headers["pair"].max()) + 1) * _PAIR_BYTES
        # The last kernel writes straight to this host memory, which saves a copy for every wave.
        self._report = staging(len(encoded), workspace.device)
        self._flags = self._report.numpy().reshape(waves, count)
        self._flags[:] = 0
        self._module = cuda.load("jpeg.cu", (), workspace.device)
        if self._scans is not None:
            self._scans.walk(self._module, addresses[0], addresses[1], addresses[3])

    def _share_scans(self, shares: np.ndarray) -> GpuScans | None:
        """Move the shares of the progressive images whose scans the GPU takes, if there are any."""
        scans = GpuScans(self.job, np.flatnonzero(shares[_HOST_BLOCKS]), _windows(self._images))
        # Images that the host only gets because the group is small must not keep it small.
        host_bytes = BLOCK_BYTES * (shares[_HOST_BLOCKS] * scans.unfit).mean()
        self.job.workspace.memory.observe(CPU, int(host_bytes))
        # Nor must they let it grow so large that the next one keeps too much on the GPU.
        blocks, sizes = shares[_HOST_BLOCKS], self.job.images.file_sizes
        self.job.workspace.memory.observe_kept(
            int((sizes * (blocks > 0) + _NOTE_BYTES * blocks).mean())
        )
        shares[_SCAN_TILES] = shares[_IDCT_TILES] * scans.taken
        shares[[_IDCT_TILES, _HOST_BLOCKS]] *= ~scans.taken
        return scans if scans.taken.any() else None

    def _start_on_host(self, wave: int) -> Coefficients:
        own = np.flatnonzero(self._host_blocks[wave])
        indices, blocks = own + wave * self._count, self._host_blocks[wave, own]
        windows = _windows(self._images[indices])
        return Coefficients(self.job, indices, windows, blocks, self._per_task)

    def stage(self, wave: int) -> torch.Tensor | None:
        if (on_host := self._on_host.take(wave, self._start_on_host)) is None:
            return None
        coefficients, failed = on_host.result()
        self._flags.reshape(-1)[failed] = 1
        return coefficients

    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        count, (begin, end) = self._count, self._uploads[wave]
        pieces, chunks, _, _, _, idct_tiles, colour_tiles, _, _, scan_tiles = self._totals[wave]
        files, *addresses = _carve(arena, self._places[wave])
        # `rejected` waits for the stream, and until then the caller keeps what is staged.
        uploads = [(files, self._files.data.data_ptr() + begin, end - begin)] if end else []
        if staged is not None:
            uploads.append((addresses[-2], staged.data_ptr(), len(staged)))
        chunk_bytes = self._table_bytes + _SHARED_CHUNK_BYTES
        self._module.launch(
            [
                ("build_tables", 3 * count, 256, 0),
                ("count_markers", pieces, 256, 0),
                ("unstuff", pieces, 256, 0),
                ("synchronise", 2 * chunks, _CHUNK_SPANS, chunk_bytes),
                ("stitch", count, 256, self._table_bytes),
                ("find_blocks", chunks, _CHUNK_SPANS, chunk_bytes),
                ("accumulate_dc", 3 * count, 256, 0),
                ("transform_blocks", idct_tiles, _IDCT_TILE, 0),
                ("transform_scans", scan_tiles, _IDCT_TILE, 0),
                ("convert_colour", colour_tiles, 256, 0),
            ],
            [
                count,
                self.job.image_type == DALIImageType.GRAY,
                files if end else 0,
                *(address + wave * row_bytes for address, row_bytes in self._table_rows),
                *addresses,
                arena.data_ptr(),
                self._report.data_ptr() + wave * count,
                *(() if self._scans is None else self._scans.fields(wave * count)),
            ],
            uploads,
        )

    def rejected(self, wave: int) -> list[int]:
        synchronize(self.job.device)
        if self._scans is not None:
            decoded = self._scans.taken.reshape(self._flags.shape)[wave] & (self._flags[wave] == 0)
            self.job.workspace.paths.add("decode.cuda_scans", int(np.count_nonzero(decoded)))
        return [wave * self._count + index for index in self._flags[wave].nonzero()[0].tolist()]
