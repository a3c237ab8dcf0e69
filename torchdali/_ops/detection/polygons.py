"""Masks that are given as polygons."""

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._ops.detection.base import HostOperator, deliver
from torchdali._runtime.batch import Batch, indices_of, owners_of, ragged_batch, starts_of
from torchdali._runtime.errors import require, require_each


class SelectMasks(HostOperator, path="segmentation.SelectMasks"):
    """Keeps the polygons of some masks, in the order of ``mask_ids``, and their vertices.

    A polygon is a row [mask, first vertex, end vertex], as ``readers.coco`` gives it. With
    ``reindex_masks`` a mask's number becomes its place in ``mask_ids``.
    """

    reindex_masks: bool = False

    inputs = ("mask_ids", "polygons", "vertices")
    sample_rank = 1
    outputs = ("polygons", "vertices")

    def run(
        self, call: Call, mask_ids: Batch, polygons: Batch, vertices: Batch
    ) -> tuple[Batch, ...]:
        if (mask_ids.ndim, polygons.ndim, vertices.ndim) != (1, 2, 2):
            raise ValueError("`mask_ids` must be 1-D, and `polygons` and `vertices` 2-D")
        if mask_ids.dtype.is_floating_point or polygons.dtype.is_floating_point:
            raise TypeError("`mask_ids` and `polygons` must hold integers")
        require(
            (polygons.shapes[:, 1] == 3) | (polygons.shapes[:, 0] == 0),
            lambda i: f"a polygon has 3 columns, but these have {polygons.shapes[i, 1]}",
        )
        ids, rows = mask_ids.elements(), polygons.elements().reshape(-1, 3)
        askers, owners = owners_of(mask_ids.sizes), owners_of(polygons.shapes[:, 0])
        # Numbers that are equal just for the same mask of the same sample.
        known, ranks = np.unique(np.append(ids, rows[:, 0]), return_inverse=True)
        wanted, keys = np.split(np.append(askers, owners) * len(known) + ranks, [len(ids)])
        order = keys.argsort(kind="stable")
        firsts = keys.searchsorted(wanted, sorter=order)
        counts = keys.searchsorted(wanted, "right", order) - firsts
        require_each(counts > 0, askers, lambda i: f"mask {ids[i]} has no polygon")
        require_each(~_are_repeats(wanted), askers, lambda i: f"mask {ids[i]} is selected twice")

        chosen = order[indices_of(firsts, counts)]
        rows, owners = rows[chosen], owners[chosen]
        starts, ends = rows[:, 1:].T.astype(np.int64)
        available, widths = vertices.shapes[owners].T
        require_each(
            (starts >= 0) & (starts <= ends) & (ends <= available),
            owners,
            lambda i: f"the polygon {rows[i].tolist()} does not fit {available[i]} vertices",
        )
        lengths, shapes = ends - starts, vertices.shapes.copy()
        shapes[:, 0] = np.bincount(owners, lengths, len(shapes))
        places = indices_of(starts_of(vertices.sizes)[owners] + starts * widths, lengths * widths)
        points = Batch(torch.from_numpy(vertices.elements()[places]), shapes, vertices.layout)
        rows[:, 1] = starts = starts_of(lengths) - starts_of(shapes[:, 0])[owners]
        rows[:, 2] = starts + lengths
        if self.reindex_masks:
            rows[:, 0] = (np.arange(len(ids)) - starts_of(mask_ids.sizes)[askers]).repeat(counts)
        return deliver(call, ragged_batch(rows, np.bincount(owners, minlength=len(shapes))), points)


def _are_repeats(values: np.ndarray) -> np.ndarray:
    repeats = np.ones(len(values), bool)
    repeats[np.unique(values, return_index=True)[1]] = False
    return repeats
