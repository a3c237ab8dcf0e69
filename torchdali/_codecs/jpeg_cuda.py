"""Plans and launches the JPEG decoder of ``_kernels/csrc/jpeg.cu``."""

import numpy as np
import torch

from torchdali._core.workspace import scratch, staging, synchronize, upload
from torchdali._kernels import cuda

# All as in csrc/jpeg_batch.cuh.
_PIECE_BYTES, _SPAN_BYTES, _CHUNK_SPANS = 8192, 128, 256
_IDCT_TILE, _COLOUR_TILE = 128, 1024
_PAIR_BYTES = 2 * 2048 * 2
_SHARED_CHUNK_BYTES = (_CHUNK_SPANS + 1) * (_SPAN_BYTES + 4)
_STATUS_BYTES = 16
IMAGE = np.dtype(
    [
        *[("file", "i8"), ("pixels_at", "i8"), ("file_size", "i4"), ("segments", "i4")],
        *[(name, "i4", 2) for name in ("mcus", "first_mcu", "mcu_count", "corner", "size")],
    ]
)


def _plan(headers: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Complete ``images``. Returns what each needs of everything in the ``Share`` enumeration."""
    luma, chroma, size = headers["luma_blocks"], headers["chroma_blocks"], headers["size"]
    corner, window = images["corner"], images["size"]
    mcu_size = 8 * luma
    # Upsampling a pixel's chroma looks at its neighbours'.
    margin = luma != chroma
    mcus = (size - 1) // mcu_size + 1
    first = np.maximum(corner - margin, 0) // mcu_size
    count = (np.minimum(corner + window + margin, size) - 1) // mcu_size + 1 - first
    interval = headers["restart_interval"]
    segments = (mcus[:, 0] * mcus[:, 1] - 1) // np.where(interval, interval, 1 << 30) + 1
    images["mcus"], images["first_mcu"], images["mcu_count"] = mcus, first, count
    images["segments"] = segments

    scan_bytes = images["file_size"] - headers["scan_at"]
    cells = scan_bytes // _SPAN_BYTES
    chroma_planes = headers["components"] - 1
    luma_blocks, chroma_blocks = luma[:, 0] * luma[:, 1], chroma[:, 0] * chroma[:, 1]
    mcu_blocks = luma_blocks + chroma_planes * chroma_blocks
    window_mcus = count[:, 0] * count[:, 1]
    luma_tiles = (window_mcus * luma_blocks - 1) // _IDCT_TILE + 1
    chroma_tiles = (window_mcus * chroma_blocks - 1) // _IDCT_TILE + 1
    return np.array(
        [
            (scan_bytes + 15) // _PIECE_BYTES + 1,
            (cells + segments - 1) // _CHUNK_SPANS + 1,
            luma_tiles + chroma_planes * chroma_tiles,
            (window[:, 0] * window[:, 1] - 1) // (4 * _COLOUR_TILE) + 1,
            segments + 1,
            # Bit readers look a few words past the end.
            (cells + 2) * _SPAN_BYTES,
            count[:, 0] * mcus[:, 1] * mcu_blocks,
            window_mcus * mcu_blocks,
        ],
        np.int64,
    )


def decode(
    headers: np.ndarray, images: np.ndarray, pixels: torch.Tensor, luma_only: bool
) -> np.ndarray:
    """Decode a window of each image into ``pixels`` as RGBX, and wait for the result.

    Args:
        headers: of files of kind ``CUDA``.
        images: ``IMAGE`` records with the file, the window and its place in ``pixels`` set.

    Returns:
        Which images are damaged. Their windows hold nothing of use.
    """
    device, count = pixels.device, len(images)
    shares = _plan(headers, images)
    ends = shares.cumsum(axis=1)
    pieces, chunks, idct_tiles, colour_tiles, segments, clean, starts, blocks = ends[:, -1].tolist()
    statuses = np.zeros(count * _STATUS_BYTES, np.uint8)
    sent, (status_address, *tables) = upload([statuses, headers, images, ends - shares], device)

    span_bytes = 4 * _CHUNK_SPANS * chunks
    # In the order of the fields of Batch.
    regions = [3 * _PAIR_BYTES * count, 8 * pieces, 4 * segments, clean, span_bytes, 4 * chunks]
    regions += [span_bytes, 3 * span_bytes, 8 * starts, 64 * blocks]
    _memory, addresses = _allocate(regions, device)
    table_bytes = (int(headers["pair"].max()) + 1) * _PAIR_BYTES
    cuda.load("jpeg.cu", (), device).launch(
        [
            ("build_tables", 6 * count, 256, 0),
            ("count_markers", pieces, 256, 0),
            ("unstuff", pieces, 256, 0),
            ("synchronise", chunks, _CHUNK_SPANS, table_bytes + _SHARED_CHUNK_BYTES),
            ("stitch", count, 256, table_bytes),
            ("find_blocks", chunks, _CHUNK_SPANS, table_bytes + _SHARED_CHUNK_BYTES),
            ("accumulate_dc", 3 * count, 256, 0),
            ("transform_blocks", idct_tiles, _IDCT_TILE, 0),
            ("convert_colour", colour_tiles, 256, 0),
        ],
        [count, luma_only, *tables, status_address, *addresses, pixels.data_ptr()],
    )
    report = staging(len(statuses), device).copy_(sent[: len(statuses)], non_blocking=True)
    synchronize(device)
    _, bad_markers, bad_codes, out_of_range = report.numpy().view(np.int32).reshape(count, -1).T
    return bad_markers | bad_codes | out_of_range != 0


def _allocate(sizes: list[int], device: torch.device) -> tuple[object, list[int]]:
    """Scratch regions of ``sizes`` bytes. Returns what keeps them alive, and their addresses."""
    starts, total = [], 0
    for size in sizes:
        starts.append(total)
        total += -(-size // 256) * 256
    memory = scratch(total, device)
    return memory, [memory.data_ptr() + start for start in starts]
