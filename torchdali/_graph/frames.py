"""Lets an operator on images treat each frame of a sequence as a sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchdali._graph.call import Call
from torchdali._runtime.batch import Batch, owners_of, starts_of, unfold, volumes
from torchdali._runtime.deferred import Deferred, computed
from torchdali._runtime.errors import SampleError, require


@dataclass(kw_only=True)
class Frames(Call):
    """A call whose samples are frames. Arguments marked by ``fn.per_frame`` differ between them.

    Attributes:
        outer: how many leading axes of a sample number its frames.
        shapes: of each frame.
        owners: the sample that each frame belongs to.
    """

    outer: int
    shapes: np.ndarray
    owners: np.ndarray
    _whole: Call = field(repr=False)
    _images: Batch | Deferred = field(repr=False)

    def uniform(self, count: int) -> np.ndarray:
        """The frames of a sample all get the same numbers."""
        return self._whole.uniform(count)[self.owners]

    def per_sample(self, name: str) -> Batch | None:
        batch = self._whole.per_sample(name)
        return None if batch is None else self.spread(batch, name).packed()

    def spread(self, batch: Batch, name: str) -> Batch:
        """An argument or a further input, with one sample for each frame. It is not packed."""
        shapes, axis = self._images.shapes, self._images.layout.find("F", 0, self.outer)
        if axis < 0 or not batch.layout.startswith("F"):
            return batch.take(self.owners) if self.outer else batch
        given, lengths = batch.shapes[:, 0], shapes[:, axis]
        wrong = (given != lengths) & (given != 1)
        require(
            ~wrong[self.owners],
            lambda i: (
                f"`{name}` has {given[self.owners[i]]} frames, "
                f"but the sequence has {lengths[self.owners[i]]}"
            ),
        )
        per_frame = volumes(shapes[:, axis + 1 : self.outer])[self.owners]
        frame = unfold(shapes, self.outer)[1] // per_frame % given[self.owners]
        return batch.frames(1).take(starts_of(given)[self.owners] + frame)


def as_sequences(images: Batch | Deferred, values: Batch | None) -> Batch | Deferred:
    """If only ``values`` have frames, each image is repeated for the frames of its sample."""
    if values is None or not values.layout.startswith("F") or "F" in images.layout:
        return images
    lengths = values.shapes[:, 0]
    data = computed(images).take(owners_of(lengths)).packed().data
    layout = "F" + (images.layout or "*" * images.ndim)
    return Batch(data, np.column_stack([lengths, images.shapes]), layout, images.sources)


@contextmanager
def frames_of(call: Call, images: Batch | Deferred, outer: int | None = None) -> Iterator[Frames]:
    """Unfold ``outer`` leading axes; by default a leading F. Errors within name the sample."""
    outer = int(images.layout.startswith("F")) if outer is None else outer
    owners = unfold(images.shapes, outer)[0] if outer else np.arange(len(images))
    shapes = images.shapes[owners, outer:] if outer else images.shapes
    shared: dict[str, Any] = vars(call) | {"batch_size": len(owners)}
    try:
        yield Frames(
            **shared, outer=outer, shapes=shapes, owners=owners, _whole=call, _images=images
        )
    except SampleError as error:
        error.index = int(owners[error.index])
        raise
