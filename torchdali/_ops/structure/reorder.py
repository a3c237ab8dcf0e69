"""Reordering axes, frames and samples."""

import numpy as np
import torch

from torchdali._graph.arguments import Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._image.view import ImageView
from torchdali._kernels import host
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.axes import ragged
from torchdali._ops.structure.base import Structural, relabel
from torchdali._ops.structure.copying.common import copied
from torchdali._ops.structure.copying.pieces import take_frames
from torchdali._ops.structure.copying.strided import copy_strided
from torchdali._runtime.batch import Batch, dense_strides, owners_of, volumes
from torchdali._runtime.deferred import Deferred, computed
from torchdali._runtime.errors import require, require_each


class Copy(Structural, path="Copy"):
    """The same values in memory of their own."""

    def run(self, call: Call, data: Batch | Deferred) -> Deferred:
        return copied(data, call.workspace)


class Transpose(Structural, path="Transpose"):
    """Reorders the axes: axis ``i`` of the output is axis ``perm[i]`` of the input.

    Args:
        perm: by default the reverse order.
        transpose_layout: whether the letters of the layout move with their axes.
        output_layout: the layout to give the output instead.
    """

    perm: Ints | None = None
    transpose_layout: bool = True
    output_layout: str | None = None

    def check(self) -> None:
        if self.has("perm") and sorted(perm := as_tuple(self.perm)) != list(range(len(perm))):
            raise ValueError(f"`perm` must have each of 0 to {len(perm) - 1} once, but is {perm}")

    def run(self, call: Call, data: Batch | Deferred) -> Batch | Deferred:
        perm = list(as_tuple(self.perm) if self.has("perm") else reversed(range(data.ndim)))
        if len(perm) != data.ndim:
            raise ValueError(f"`perm` has {len(perm)} values for {data.ndim}-D samples")
        moved = "".join(data.layout[axis : axis + 1] for axis in perm)
        layout = moved if self.transpose_layout else data.layout
        layout = layout if self.output_layout is None else self.output_layout
        shapes = data.shapes.take(perm, axis=1)
        if moved in ("CHW", "HWC") and _is_plain_rgb(data):
            data = ImageView.of(data, data.layout, call.workspace)
        if isinstance(data, ImageView) and moved in ("CHW", "HWC") and data.result is None:
            view = data.copy()
            view.transpose(moved)
            return relabel(view, shapes, layout, call.workspace)
        strides, offsets = dense_strides(data.shapes)[:, perm], np.zeros(len(data), np.int64)
        chain = copy_strided(Chain.of(data, call.workspace), shapes, strides, offsets)
        return relabel(chain, shapes, layout, call.workspace)


def _is_plain_rgb(data: Batch | Deferred) -> bool:
    """On the CPU, the image sampler is the fastest way to regroup such images' channels."""
    if isinstance(data, ImageView) or data.dtype != torch.uint8 or not host.suits(data):
        return False
    return bool((data.shapes[:, data.layout.index("C")] == 3).all())


def _lengths(sequences: Batch | Deferred) -> np.ndarray:
    if not sequences.ndim or sequences.layout[:1] not in ("", "F"):
        found = f"the layout {sequences.layout!r}" if sequences.ndim else "scalars"
        raise ValueError(f"expected sequences, whose first axis is F, but got {found}")
    return sequences.shapes[:, 0]


class ElementExtract(Structural, path="ElementExtract"):
    """Takes frames out of sequences. There is one output for each index in ``element_map``."""

    element_map: Ints

    def check(self) -> None:
        if min(as_tuple(self.element_map), default=-1) < 0:
            raise ValueError(
                f"`element_map` needs indices that are not negative, but is {self.element_map}"
            )

    def output_count(self) -> int:
        return len(as_tuple(self.element_map))

    def run(self, call: Call, data: Batch | Deferred) -> tuple[Chain, ...]:
        frames, lengths = as_tuple(self.element_map), _lengths(data)
        require(
            lengths > max(frames),
            lambda i: f"there is no frame {max(frames)} in a sequence of {lengths[i]}",
        )
        shapes = data.shapes[:, 1:].copy()
        chain = Chain.of(data if len(frames) == 1 else computed(data), call.workspace)
        sizes = volumes(shapes)
        runs = sizes[:, None], np.ones((len(sizes), 1), np.int64)
        return tuple(
            copy_strided(chain, *runs, frame * sizes).reshape(shapes, data.layout[1:])
            for frame in frames
        )


class SequenceRearrange(Structural, path="SequenceRearrange"):
    """Makes frame ``i`` of each sequence its frame ``new_order[i]``. Frames may repeat or go."""

    new_order: Ints | DataNode

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        lengths = _lengths(data)
        frames, counts = ragged(call, "new_order", np.int64)
        require(counts > 0, lambda i: "`new_order` must not be empty")
        owners = owners_of(counts)
        require_each(
            (frames >= 0) & (frames < lengths[owners]),
            owners,
            lambda i: (
                f"`new_order` {frames[owners == owners[i]].tolist()} is out of range "
                f"for a sequence of {lengths[owners[i]]}"
            ),
        )
        return take_frames(Chain.of(data, call.workspace), counts, frames)


class PermuteBatch(Operator, path="PermuteBatch"):
    """Makes sample ``i`` of the batch its sample ``indices[i]``. Samples may repeat or go.

    Args:
        indices: a list as long as the batch, or a node with one number for each sample.
    """

    indices: Ints | DataNode

    keeps_batches_apart = True

    def _indices_of(self, call: Call) -> np.ndarray:
        count = call.batch_size
        if "indices" in call.arguments:
            indices = call.scalars("indices", np.int64)
        elif len(indices := np.array(as_tuple(self.indices), np.int64)) != count:
            raise ValueError(f"`indices` has {len(indices)} values for a batch of {count}")
        require(
            (indices >= 0) & (indices < count),
            lambda i: f"the index {indices[i]} is out of range for a batch of {count}",
        )
        return indices

    def run(self, call: Call, data: Batch) -> Chain:
        indices = [self._indices_of(batch) + rows.start for rows, batch in call.batches()]
        return copied(data.take(np.concatenate(indices)), call.workspace)
