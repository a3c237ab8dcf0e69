"""Copies rectangles from several images onto canvases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._graph.frames import Frames
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._runtime.batch import Batch, starts_of
from torchdali._runtime.dtypes import convert

_KERNEL = Kernel("multi_paste.cu", (Entry("paste_regions", 24576),))
# Region in multi_paste.cu.
_REGION = np.dtype([("start", "i4", 2), ("end", "i4", 2), ("source", "i8"), ("pitch", "i8")])


@dataclass
class Regions:
    """One row for each region, in the order of the canvases and then of the pasting.

    Attributes:
        counts: how many regions each canvas has.
        inputs, offsets: the batch that the source image is in, and where it starts there.
        source_shapes: its height, width and channels.
    """

    counts: np.ndarray
    inputs: np.ndarray
    offsets: np.ndarray
    source_shapes: np.ndarray
    source_corners: np.ndarray
    sizes: np.ndarray
    corners: np.ndarray


def paste_regions(
    batches: Sequence[Batch], regions: Regions, frames: Frames, result: Batch, dtype: torch.dtype
) -> Chain:
    """Samples with the shapes, layout and sources of ``result``. Each frame is a canvas."""
    first, outer, canvases, shapes = batches[0], frames.outer, frames.shapes, result.shapes
    _, width, channels = regions.source_shapes.T
    pitch, (top, left) = width * channels, regions.source_corners.T
    offsets = regions.offsets + top * pitch + left * channels
    table, starts = np.empty(len(offsets), _REGION), starts_of(regions.counts)
    table["start"], table["end"] = regions.corners, regions.corners + regions.sizes
    table["start"][:, 1] *= channels
    table["end"][:, 1] *= channels
    bases = np.array([batch.data.data_ptr() for batch in batches])
    table["source"], table["pitch"] = bases[regions.inputs] + offsets * first.dtype.itemsize, pitch
    jobs = _KERNEL.jobs(len(canvases))
    jobs["rows"], jobs["columns"] = canvases[:, 0], canvases[:, 1] * canvases[:, 2]
    jobs["regions"], jobs["table"] = regions.counts, starts * _REGION.itemsize

    def reference(index: int, unused: torch.Tensor) -> torch.Tensor:
        rows, columns = int(jobs["rows"][index]), int(jobs["columns"][index])
        canvas = torch.zeros(rows, columns, dtype=dtype, device=first.device)
        for k in range(starts[index], starts[index] + regions.counts[index]):
            (y, x), (bottom, right) = table["start"][k], table["end"][k]
            if (target := canvas[y:bottom, x:right]).numel():
                data = batches[regions.inputs[k]].data[offsets[k] :]
                target.copy_(convert(data.as_strided(target.shape, (int(pitch[k]), 1)), dtype))
        return canvas

    # The canvases have no one source, so they start as frames without pixels.
    blank = result.reshape(shapes * ([1] * outer + [0] * 3), result.layout)
    return Chain.of(blank, frames.workspace).then(
        _KERNEL, jobs, reference, shapes=shapes, dtype=dtype, outer=outer, table=table, keep=batches
    )
