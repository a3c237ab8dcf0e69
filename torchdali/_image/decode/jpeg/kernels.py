"""Plans and launches the JPEG decoder of ``jpeg.cu``."""

import itertools
from typing import NamedTuple

import numpy as np
import torch

from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.jpeg import header as jpeg_header
from torchdali._image.decode.jpeg.progressive import BLOCK_BYTES, Coefficients
from torchdali._image.decode.lookahead import Lookahead
from torchdali._image.decode.resident import ResidentFiles
from torchdali._kernels import cuda
from torchdali._runtime.workspace import CPU, Workspace, staging, upload
from torchdali._storage.files import ALIGNMENT

# All as in jpeg_batch.cuh.
_PIECE_BYTES, _SPAN_BYTES, _CHUNK_SPANS, _OWN_SPANS = 8192, 128, 256, 224
_IDCT_TILE, _COLOUR_TILE = 128, 1024
_PAIR_BYTES = 2 * 2048 * 2
_SHARED_CHUNK_BYTES = (_CHUNK_SPANS + 1) * (_SPAN_BYTES + 4)
_STATUS = np.dtype(
    [(name, "i4") for name in ("bytes_after_end", "bad_markers", "bad_codes", "out_of_range")]
)
_IMAGE = np.dtype(
    [
        *[("file_at", "i8"), ("pixels_at", "i8"), ("file_size", "i4"), ("segments", "i4")],
        *[(name, "i4", 2) for name in ("mcus", "first_mcu", "mcu_count", "corner", "size")],
    ]
)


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
            blocks * (headers["kind"] == jpeg_header.PROGRESSIVE),
        ],
        np.int64,
    )
    shares[:5] *= headers["kind"] == jpeg_header.CUDA
    return shares


class Memory(NamedTuple):
    """One wave's device memory. ``pixels`` keeps all of it alive."""

    pixels: torch.Tensor
    files: torch.Tensor
    host_blocks: torch.Tensor
    scratch: list[int]
    planes: int


def _allocate(pixel_bytes: int, early: list[int], plane_bytes: int, workspace: Workspace) -> Memory:
    """Only the last kernel writes pixels, and it only reads planes: the rest lies under them.

    ``early`` has the sizes of the files, the host's blocks and each scratch region.
    """
    starts = [0, *itertools.accumulate(-(-size // 256) * 256 for size in early)]
    planes_at = max(starts.pop(), -(-pixel_bytes // 256) * 256)
    arena = workspace.arena(planes_at + plane_bytes)
    base = arena.data_ptr()
    host_blocks = arena[starts[1] :] if early[1] else arena
    return Memory(arena, arena, host_blocks, [base + at for at in starts[2:]], base + planes_at)


class CudaDecoder:
    """Decodes windows of the ``chosen`` images to RGBX, in equal ``waves`` of images.

    All waves are planned at once, so that launching one takes almost no Python.

    Args:
        corner, size: each window. Their x values are multiples of four.
        regions: where each window goes in its wave's pixels.
    """

    def __init__(
        self,
        encoded: EncodedImages,
        chosen: np.ndarray,
        corner: np.ndarray,
        size: np.ndarray,
        regions: np.ndarray,
        luma_only: bool,
        waves: int,
        workspace: Workspace,
    ) -> None:
        self._files, self._luma_only, self._workspace = encoded.files, luma_only, workspace
        self._count = count = len(encoded) // waves
        images = np.zeros(len(encoded), _IMAGE)
        images["pixels_at"], images["file_size"] = regions, encoded.file_sizes
        self._uploads: list[list[int]] = []
        if isinstance(self._files, ResidentFiles):
            images["file_at"] = self._files.addresses
        else:
            offsets = self._files.offsets.reshape(waves, count)
            begins = offsets.min(axis=1)
            ends = (offsets + encoded.file_sizes.reshape(waves, count)).max(axis=1)
            images["file_at"] = (offsets - begins[:, None]).ravel()
            self._uploads = np.stack([begins, ends], axis=1).tolist()
        shares = _describe(encoded.headers, corner, size, images) * chosen
        self._encoded, self._images = encoded, images
        self._host_blocks = blocks = shares[-1].reshape(waves, count)
        workspace.observe(CPU, BLOCK_BYTES * int(blocks.mean()))
        self._per_task = min(int(np.count_nonzero(blocks)) // (2 * workspace.num_threads) + 1, 8)
        host_bytes = (BLOCK_BYTES * blocks.sum(axis=1)).tolist()
        self._on_host = Lookahead[Coefficients](host_bytes, workspace.device)
        self._on_host.fill(self._start_on_host)
        shares = shares.reshape(-1, waves, count).transpose(1, 0, 2)
        ends = shares.cumsum(axis=2)
        self._totals = ends[:, :, -1].tolist()
        # To the kernels, the images of other decoders look damaged from the start.
        statuses = np.zeros(len(encoded), _STATUS)
        statuses["bad_markers"] = ~chosen
        tables = [encoded.headers, images, np.ascontiguousarray(ends - shares), statuses]
        self._tables, addresses = upload(tables, workspace.device)
        self._table_rows = [(a, t.nbytes // waves) for a, t in zip(addresses, tables, strict=True)]
        self._table_bytes = (int(encoded.headers["pair"].max()) + 1) * _PAIR_BYTES
        # The last kernel writes straight to this host memory, which saves a copy for every wave.
        self._report = staging(len(encoded), workspace.device)
        self._flags = self._report.numpy().reshape(waves, count)
        self._flags[:] = 0
        self._module = cuda.load("jpeg.cu", (), workspace.device)

    def _start_on_host(self, wave: int) -> Coefficients:
        own = np.flatnonzero(self._host_blocks[wave])
        indices, blocks = own + wave * self._count, self._host_blocks[wave, own]
        images = self._images[indices]
        windows = np.hstack([images["first_mcu"], images["mcu_count"]])
        return Coefficients(
            self._encoded, indices, windows, blocks, self._per_task, self._workspace
        )

    def launch(self, wave: int, pixel_bytes: int) -> torch.Tensor:
        """Queue one wave. Returns the tensor that will hold its pixels."""
        count, totals = self._count, self._totals[wave]
        pieces, chunks, segments, clean, starts, idct_tiles, colour_tiles, blocks, host_blocks = (
            totals
        )
        if (on_host := self._on_host.take(wave, self._start_on_host)) is not None:
            from_host, failed = on_host.result()
            self._flags.reshape(-1)[failed] = 1
        span_bytes = 4 * _CHUNK_SPANS * chunks
        # In the order of the fields of Batch.
        scratch = [3 * _PAIR_BYTES * count, 8 * pieces, 4 * segments, clean, span_bytes, 4 * chunks]
        scratch += [span_bytes, 3 * span_bytes, 8 * starts]
        begin, end = self._uploads[wave] if self._uploads else (0, 0)
        early = [end - begin + ALIGNMENT, BLOCK_BYTES * host_blocks, *scratch]
        memory = _allocate(pixel_bytes, early, 64 * blocks, self._workspace)
        if host_blocks:
            memory.host_blocks[: len(from_host)].copy_(from_host, non_blocking=True)
        if self._uploads:
            memory.files[: end - begin].copy_(self._files.data[begin:end], non_blocking=True)
        chunk_bytes = self._table_bytes + _SHARED_CHUNK_BYTES
        self._module.launch(
            [
                ("build_tables", 6 * count, 256, 0),
                ("count_markers", pieces, 256, 0),
                ("unstuff", pieces, 256, 0),
                ("synchronise", chunks, _CHUNK_SPANS, chunk_bytes),
                ("stitch", count, 256, self._table_bytes),
                ("find_blocks", chunks, _CHUNK_SPANS, chunk_bytes),
                ("accumulate_dc", 3 * count, 256, 0),
                ("transform_blocks", idct_tiles, _IDCT_TILE, 0),
                ("convert_colour", colour_tiles, 256, 0),
            ],
            [
                count,
                self._luma_only,
                memory.files.data_ptr() if self._uploads else 0,
                *(address + wave * row_bytes for address, row_bytes in self._table_rows),
                *memory.scratch,
                memory.host_blocks.data_ptr(),
                memory.planes,
                memory.pixels.data_ptr(),
                self._report.data_ptr() + wave * count,
            ],
        )
        return memory.pixels

    def rejected(self, wave: int) -> list[int]:
        """The images of a finished wave that are damaged. Their windows hold nothing of use."""
        return [wave * self._count + index for index in self._flags[wave].nonzero()[0].tolist()]
