"""Picks pixels and objects from segmentation masks."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from torchdali._graph.arguments import Count, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._ops.detection.base import HostOperator, deliver
from torchdali._ops.detection.blobs import Blobs, find_blobs
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.workspace import CPU

# Smaller masks would just fight for the GIL.
_PIXELS_WORTH_THREADS = 1 << 16


class _MaskSampler(HostOperator):
    is_random = True
    sample_rank = None

    def visit(
        self, call: Call, masks: Batch, rows: np.ndarray, task: Callable[[int, np.ndarray], None]
    ) -> None:
        """Do ``task(row, mask)`` for some samples. Only these leave the GPU."""
        if not masks.ndim:
            raise ValueError("a mask needs at least one axis, but the samples are scalars")
        if not len(rows):
            return
        chosen = masks.take(rows).to(CPU)
        samples = [*zip(rows.tolist(), chosen.samples(), strict=True)]
        is_large = chosen.sizes.mean() > _PIXELS_WORTH_THREADS
        call.workspace.workers.run_shared(
            lambda pair: task(pair[0], pair[1].numpy()), samples, len(rows) * is_large
        )


class RandomMaskPixel(_MaskSampler, path="segmentation.RandomMaskPixel"):
    """Gives the int64 coordinates of a random pixel.

    Args:
        foreground: choose among the foreground, if there is any, not among all pixels.
        threshold: the foreground is what lies above it.
        value: instead, the foreground is what equals it.
    """

    foreground: int | DataNode = 0
    threshold: float | DataNode = 0.0
    value: int | DataNode | None = None

    at_most_one_of = (("value", "threshold"),)

    def run(self, call: Call, masks: Batch) -> tuple[Batch, ...]:
        sizes, fractions = masks.sizes, call.uniform(1)[:, 0]
        require(sizes > 0, lambda i: "the mask has no pixels")
        places = (fractions * sizes).astype(np.int64)
        by_value = self.has("value")
        levels = call.scalars("value", np.int64) if by_value else call.scalars("threshold")

        def choose(row: int, mask: np.ndarray) -> None:
            level = levels[row].item()
            if mask.dtype.kind != "f" and abs(level) < 2**62:
                level = int(level // 1)  # Spares converting the mask to floats.
            if len(found := np.flatnonzero(mask == level if by_value else mask > level)):
                places[row] = found[int(fractions[row] * len(found))]

        self.visit(call, masks, np.flatnonzero(call.scalars("foreground")), choose)
        coordinates = np.empty_like(masks.shapes)
        for axis in reversed(range(masks.ndim)):
            places, coordinates[:, axis] = np.divmod(places, masks.shapes[:, axis])
        return deliver(call, Batch.from_numpy(coordinates))


class RandomObjectBBox(_MaskSampler, path="segmentation.RandomObjectBBox"):
    """Gives the int32 bounding box of a random object: a connected region of one label.

    A class is drawn among those that have an object, and then one of its objects. Without any,
    the box is the whole mask. Pixels are connected if they share a side.

    Args:
        format: two outputs for "anchor_shape" and "start_end", or one "box" of start and end.
        output_class: also give the object's label, or the background's.
        foreground_prob: how often an object is sought at all.
        classes: the labels of objects; by default all but ``background``.
        class_weights: how likely each class is. Without ``classes`` they are for the labels from
            0 on, leaving out ``background``.
        ignore_class: draw among the objects of all classes at once.
        threshold: the least extents of an object's box.
        k_largest: draw only among that many objects, those with the largest boxes.
    """

    format: Literal["anchor_shape", "start_end", "box"] = "anchor_shape"
    output_class: bool = False
    foreground_prob: float | DataNode = 1.0
    background: int | DataNode = 0
    classes: Ints | DataNode | None = None
    class_weights: Floats | DataNode | None = None
    ignore_class: bool = False
    threshold: Ints | DataNode | None = None
    k_largest: Count | None = None

    # Finding the objects takes one pass over the mask, as the hash for a cache would.
    ignored_arguments = ("cache_objects",)

    def output_count(self) -> int:
        return 1 + (self.format != "box") + self.output_class

    def check(self) -> None:
        if self.ignore_class and (self.has("classes", "class_weights") or self.output_class):
            raise ValueError(
                "`ignore_class` excludes `classes`, `class_weights` and `output_class`"
            )

    def _lists(self, call: Call, name: str) -> list[np.ndarray] | None:
        """An argument whose length may differ between samples."""
        if (batch := call.per_sample(name)) is not None:
            return [sample.numpy().ravel() for sample in batch.samples()]
        value = getattr(self, name)
        return None if value is None else [np.array(as_tuple(value))] * call.batch_size

    def _weights(self, call: Call, backgrounds: np.ndarray) -> list[dict[int, float]] | None:
        """Of each sample's classes, if given. Moves a default background out of their way."""
        all_classes, all_weights = self._lists(call, "classes"), self._lists(call, "class_weights")
        if all_classes is None and all_weights is None:
            return None
        tables: list[dict[int, float]] = []
        for row, background in enumerate(backgrounds.tolist()):
            weights = all_weights[row].tolist() if all_weights else []
            if all_classes:
                classes = all_classes[row].tolist()
            else:
                classes = [c for c in range(len(weights) + 1) if c != background][: len(weights)]
            weights = weights if all_weights else [1.0] * len(classes)
            if len(weights) != len(classes):
                raise SampleError(row, f"{len(weights)} `class_weights` for {len(classes)} classes")
            if not all(0 <= weight < np.inf for weight in weights):
                raise SampleError(row, f"`class_weights` must be 0 or more, but are {weights}")
            if background in classes:
                if self.has("background"):
                    raise SampleError(row, f"the background {background} is one of the `classes`")
                backgrounds[row] = min(classes) - 1
            tables.append(dict.fromkeys(classes, 0.0))
            for label, weight in zip(classes, weights, strict=True):
                tables[-1][label] += weight
        return tables

    def _choose(
        self, blobs: Blobs, least: np.ndarray, weights: dict[int, float] | None, draws: np.ndarray
    ) -> int | None:
        extents = blobs.ends - blobs.starts
        fitting = np.flatnonzero((extents >= least).all(axis=1))
        if len(fitting) and not self.ignore_class:
            labels = np.unique(blobs.labels[fitting])
            sums = np.cumsum([1 if weights is None else weights.get(c, 0) for c in labels.tolist()])
            if not sums[-1]:
                return None
            label = labels[sums.searchsorted(draws[0] * sums[-1], "right")]
            fitting = fitting[blobs.labels[fitting] == label]
        if self.k_largest is not None:
            order = np.argsort(-extents[fitting].prod(axis=1), kind="stable")
            fitting = fitting[order[: self.k_largest]]
        return int(fitting[int(draws[1] * len(fitting))]) if len(fitting) else None

    def run(self, call: Call, masks: Batch) -> tuple[Batch, ...]:
        if masks.dtype.is_floating_point:
            raise TypeError(f"the mask must hold integers, but is {type_name(masks.dtype)}")
        draws, labels = call.uniform(3), call.scalars("background", np.int64)
        weights = self._weights(call, labels)
        starts, ends = np.zeros_like(masks.shapes), masks.shapes.copy()
        least = call.vectors("threshold", masks.ndim) if self.has("threshold") else starts.copy()

        def choose(row: int, mask: np.ndarray) -> None:
            blobs = find_blobs(mask, labels[row])
            own = None if weights is None else weights[row]
            if (blob := self._choose(blobs, least[row], own, draws[row])) is not None:
                labels[row], starts[row], ends[row] = (column[blob] for column in blobs)

        seeking = np.flatnonzero(draws[:, 2] < call.scalars("foreground_prob"))
        self.visit(call, masks, seeking, choose)
        outputs = [starts, ends - starts if self.format == "anchor_shape" else ends]
        outputs = [np.hstack(outputs)] if self.format == "box" else outputs
        outputs += [labels] * self.output_class
        return deliver(call, *(Batch.from_numpy(values.astype(np.int32)) for values in outputs))
