"""Pasting parts of several images together, as for mosaics and CutMix."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from torchdali._graph.arguments import DType, Ints
from torchdali._graph.call import Call
from torchdali._graph.frames import Frames, frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._ops.chained import ChainOperator
from torchdali._ops.image.multi_paste_kernel import Regions, paste_regions
from torchdali._ops.structure.axes import ragged
from torchdali._runtime.batch import Batch, owners_of, starts_of, unfold, volumes
from torchdali._runtime.dtypes import to_torch_type, type_name
from torchdali._runtime.errors import require, require_each
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.strings import StringTable

Pixels = Sequence[Sequence[int]] | np.ndarray | torch.Tensor | DataNode
Shares = Sequence[Sequence[float]] | np.ndarray | torch.Tensor | DataNode
_PAIRS = ("in_anchors", "shapes", "out_anchors")


def _joined_names(
    batches: Sequence[Batch], counts: np.ndarray, sources: np.ndarray
) -> StringTable | None:
    """For each canvas, the ``source_info`` of its regions' images."""
    if all(batch.sources is None for batch in batches):
        return None
    names = [batch.source(index) for batch in batches for index in range(len(batch))]
    pasted = (names[source] for source in sources.tolist())
    return StringTable.of(";".join(filter(None, islice(pasted, n))) for n in counts.tolist())


class MultiPaste(ChainOperator, path="MultiPaste"):
    """Pastes regions of images or sequences onto canvases of zeros, later ones on top.

    With ``in_ids`` the regions come from any samples of one input. Without it each input gives
    one region, from its sample of the same index. Anchors and shapes have one (y, x) row for each
    region, and may differ between frames. ``source_info`` lists the regions' files, joined by ";".

    Args:
        in_ids: the sample that each region comes from.
        output_size: the canvas's height and width. By default all images must have one size.
        in_anchors, out_anchors: a region's first corner in its image and on the canvas.
        shapes: a region's size. By default it reaches to the end of its image.
        in_anchors_rel, out_anchors_rel, shapes_rel: the same as shares of the image or the
            canvas. Anchors are rounded down, and sizes up.
        dtype: the output type; by default the input's.
    """

    in_ids: Ints | DataNode | None = None
    output_size: Ints | DataNode | None = None
    in_anchors: Pixels | None = None
    in_anchors_rel: Shares | None = None
    out_anchors: Pixels | None = None
    out_anchors_rel: Shares | None = None
    shapes: Pixels | None = None
    shapes_rel: Shares | None = None
    dtype: DType | None = None

    variadic = True
    extends_deferred = False
    layouts = ("HWC", "FHWC")
    at_most_one_of = tuple((name, f"{name}_rel") for name in _PAIRS)

    def is_samplewise(self, input_count: int) -> bool:
        # Without a size, each batch must agree on one, but need not with the next batch.
        return self.has("output_size") and not self.has("in_ids")

    def run(self, call: Call, *batches: Batch) -> Chain:
        layout, first = self.chain(call, batches[0]).layout, batches[0]
        for other in batches[1:]:
            found = self.chain(call, other).layout, other.dtype, len(other)
            if found != (layout, first.dtype, len(first)):
                raise ValueError(
                    f"the inputs differ: {len(first)} {type_name(first.dtype)} {layout} samples, "
                    f"and {len(other)} {type_name(other.dtype)} {found[0]} samples"
                )
        all_shapes = np.concatenate([batch.shapes for batch in batches])
        counts, sources = self._sources(call, len(batches))
        shapes = self._output_shapes(call, all_shapes, counts, sources)
        result = Batch(first.data[:0], shapes, layout, _joined_names(batches, counts, sources))
        with frames_of(call, result) as frames:
            require_int_offsets(frames.shapes)
            canvases, places = unfold(counts[frames.owners, None], 1)
            sources = sources[starts_of(counts)[frames.owners][canvases] + places]
            source_shapes = all_shapes[sources, -3:]
            offsets = np.concatenate([batch.offsets for batch in batches])[sources]
            if frames.outer:
                offsets += unfold(shapes, 1)[1][canvases] * volumes(source_shapes)
            counts = counts[frames.owners]
            windows = self._windows(frames, counts, canvases, source_shapes[:, :2])
        regions = Regions(counts, sources // len(first), offsets, source_shapes, *windows)
        dtype = first.dtype if self.dtype is None else to_torch_type(self.dtype)
        return paste_regions(batches, regions, frames, result, dtype)

    def _sources(self, call: Call, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's number of regions, and each region's index among all input samples."""
        count = call.batch_size
        if not self.has("in_ids"):
            return np.full(count, inputs), np.arange(inputs * count).reshape(inputs, -1).T.ravel()
        if inputs > 1:
            raise ValueError(f"with `in_ids` there must be one input, but there are {inputs}")
        sources, counts = ragged(call, "in_ids", np.int64)
        require_each(
            (sources >= 0) & (sources < count),
            owners_of(counts),
            lambda i: f"`in_ids` has {sources[i]}, but the batch has {count} samples",
        )
        return counts, sources

    def _output_shapes(
        self, call: Call, all_shapes: np.ndarray, counts: np.ndarray, sources: np.ndarray
    ) -> np.ndarray:
        count, owners = call.batch_size, owners_of(counts)
        shapes = all_shapes[:count].copy()
        shapes[counts > 0] = all_shapes[sources[starts_of(counts)[counts > 0]]]
        others = [-1, 0][: shapes.shape[1] - 2]
        require_each(
            (all_shapes[sources] == shapes[owners])[:, others],
            owners,
            lambda i: (
                "the regions differ in their channels or frames: their images have the shapes "
                f"{shapes[owners[i]].tolist()} and {all_shapes[sources[i]].tolist()}"
            ),
        )
        if self.has("output_size"):
            shapes[:, -3:-1] = size = call.vectors("output_size", 2, np.int64)
            require(size >= 0, lambda i: f"`output_size` is negative: {size[i].tolist()}")
        else:
            size = all_shapes[:, -3:-1]
            require_each(
                size == size[0],
                np.arange(len(size)) % count,
                lambda i: (
                    f"images of sizes {size[0].tolist()} and {size[i].tolist()} need `output_size`"
                ),
            )
        return shapes

    def _pairs(self, frames: Frames, name: str, counts: np.ndarray) -> np.ndarray:
        """An argument's row for each region of each frame."""
        if (given := frames.per_sample(name)) is not None:
            shapes, values = given.shapes, given.data.numpy()
        else:
            constant = as_tensor(getattr(self, name)).cpu().numpy()
            shapes = np.tile(np.array(constant.shape, np.int64), (len(counts), 1))
            values = np.tile(constant.ravel(), len(counts))
        fits = volumes(shapes) == 2 * counts
        require(
            fits & ((shapes[:, -1:] == 2).all(axis=1) | (counts == 0)),
            lambda i: f"`{name}` needs the shape [{counts[i]}, 2], but has {shapes[i].tolist()}",
        )
        if values.size and values.dtype.kind == "f" and not name.endswith("_rel"):
            raise TypeError(f"`{name}` takes integers; `{name}_rel` takes shares")
        return values.reshape(-1, 2)

    def _windows(
        self, frames: Frames, counts: np.ndarray, canvases: np.ndarray, extent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each region's corner in its image, its size, and its corner on the canvas."""

        def pixels(name: str, whole: np.ndarray, default: np.ndarray) -> np.ndarray:
            if self.has(name):
                return self._pairs(frames, name, counts).astype(np.int64)
            if not self.has(f"{name}_rel"):
                return default
            shares = self._pairs(frames, f"{name}_rel", counts).astype(np.float32)
            require_each(
                (shares >= 0) & (shares <= 1),
                canvases,
                lambda i: f"`{name}_rel` must be in [0, 1], but has {shares[i].tolist()}",
            )
            exact = shares * whole.astype(np.float32)
            return (np.ceil(exact) if name == "shapes" else exact).astype(np.int64)

        canvas, zeros = frames.shapes[canvases, :2], np.zeros_like(extent)
        start, corner = pixels("in_anchors", extent, zeros), pixels("out_anchors", canvas, zeros)
        size = pixels("shapes", extent, extent - start)

        def require_inside(at: np.ndarray, whole: np.ndarray, what: str) -> None:
            require_each(
                (at >= 0) & (size >= 0) & (size <= whole - at),
                canvases,
                lambda i: (
                    f"the region of size {size[i].tolist()} at {at[i].tolist()} is out of bounds "
                    f"for {what} of size {whole[i].tolist()}"
                ),
            )

        require_inside(start, extent, "an image")
        require_inside(corner, canvas, "a canvas")
        return start, size, corner
