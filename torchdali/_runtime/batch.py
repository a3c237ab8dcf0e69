"""The ragged batch that flows between operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from torchdali._runtime import profile
from torchdali._runtime.strings import StringTable


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of ``sizes`` begins when they are laid end to end."""
    return sizes.cumsum() - sizes


def owners_of(counts: np.ndarray) -> np.ndarray:
    """For each item of runs of these ``counts``, laid end to end, the number of its run."""
    return np.arange(len(counts)).repeat(counts)


def volumes(shapes: np.ndarray) -> np.ndarray:
    """The product of each row. For rows this short it is much faster than ``prod``."""
    rank = shapes.shape[1]
    if rank < 2:
        return shapes[:, 0].astype(np.int64) if rank else np.ones(len(shapes), np.int64)
    product = np.multiply(shapes[:, 0], shapes[:, 1], dtype=np.int64)
    for axis in range(2, rank):
        product *= shapes[:, axis]
    return product


def unfold(shapes: np.ndarray, outer: int) -> tuple[np.ndarray, np.ndarray]:
    """For each index into the ``outer`` leading axes of all samples: its sample, and its number."""
    counts = volumes(shapes[:, :outer])
    owners = owners_of(counts)
    return owners, np.arange(len(owners)) - starts_of(counts)[owners]


class Batch:
    """Samples of one type and rank in one flat tensor. Operators never modify a batch.

    Shapes and offsets stay on the host, so planning never waits for the GPU.

    Args:
        data: the elements, one-dimensional.
        shapes: one row per sample.
        layout: one letter per axis of a sample, or empty.
        sources: where each sample came from.
        offsets: where each sample starts in ``data``. By default they lie end to end.
    """

    def __init__(
        self,
        data: torch.Tensor,
        shapes: np.ndarray,
        layout: str = "",
        sources: StringTable | None = None,
        offsets: np.ndarray | None = None,
    ) -> None:
        if layout and len(layout) != shapes.shape[1]:
            raise ValueError(
                f"the layout {layout!r} does not fit samples with {shapes.shape[1]} dimensions"
            )
        self.data = data
        self.shapes = shapes
        self.layout = layout
        self.sources = sources
        self._offsets = offsets

    @classmethod
    def from_dense(
        cls, tensor: torch.Tensor, layout: str = "", sources: StringTable | None = None
    ) -> Batch:
        """A batch whose samples lie along the first axis of ``tensor``."""
        if tensor.ndim == 0:
            raise ValueError("a batch needs an outer dimension, but got a scalar")
        shapes = np.empty((tensor.shape[0], tensor.ndim - 1), np.int64)
        shapes[:] = tensor.shape[1:]
        return cls(tensor.contiguous().view(-1), shapes, layout, sources)

    @classmethod
    def from_numpy(cls, array: np.ndarray, layout: str = "") -> Batch:
        """The same for an array."""
        return cls.from_dense(torch.from_numpy(np.ascontiguousarray(array)), layout)

    @classmethod
    def from_samples(
        cls, samples: Sequence[torch.Tensor], layout: str = "", sources: StringTable | None = None
    ) -> Batch:
        """A batch that holds copies of ``samples``."""
        if not samples:
            raise ValueError("a batch needs at least one sample")
        first = samples[0]
        kind = first.dtype, first.ndim, first.device
        for index, sample in enumerate(samples):
            if (sample.dtype, sample.ndim, sample.device) != kind:
                raise ValueError(
                    "the samples of a batch need the same type, rank and device, but sample 0 is "
                    f"{first.ndim}-D {first.dtype} on {first.device} and sample {index} is "
                    f"{sample.ndim}-D {sample.dtype} on {sample.device}"
                )
        shapes = np.array([sample.shape for sample in samples], np.int64)
        return cls(torch.cat([sample.reshape(-1) for sample in samples]), shapes, layout, sources)

    @classmethod
    def concatenate(cls, parts: Sequence[Batch]) -> Batch:
        """A batch that holds copies of the samples of all the parts, without their sources."""
        data = torch.cat([part.packed().data for part in parts])
        return cls(data, np.concatenate([part.shapes for part in parts]), parts[0].layout)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        return self.data.dtype

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def sizes(self) -> np.ndarray:
        """The number of elements in each sample."""
        return volumes(self.shapes)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def offsets(self) -> np.ndarray:
        return starts_of(self.sizes) if self._offsets is None else self._offsets

    @property
    def addresses(self) -> np.ndarray:
        return self.data.data_ptr() + self.offsets * self.data.itemsize

    @property
    def is_packed(self) -> bool:
        return self._offsets is None

    @property
    def is_uniform(self) -> bool:
        # For a batch of usual size this is several times faster than comparing arrays.
        return self.shapes.tobytes() == self.shapes[:1].tobytes() * len(self)

    def source(self, index: int) -> str:
        return self.sources[index] if self.sources is not None else ""

    def samples(self) -> list[torch.Tensor]:
        """A view of each sample."""
        return [
            self.data[offset : offset + math.prod(shape)].view(shape)
            for offset, shape in zip(self.offsets.tolist(), self.shapes.tolist(), strict=True)
        ]

    def packed(self) -> Batch:
        """This batch with its samples end to end and nothing else in ``data``."""
        if self._offsets is None:
            return self
        sizes = self.sizes
        if self.device.type == "cpu" and (total := int(sizes.sum())) <= 256 * len(self):
            indices = np.arange(total) + (self._offsets - starts_of(sizes)).repeat(sizes)
            data = torch.from_numpy(self.data.numpy()[indices])
        else:
            runs = zip(self._offsets.tolist(), (self._offsets + sizes).tolist(), strict=True)
            data = torch.cat([self.data[start:end] for start, end in runs] or [self.data[:0]])
        return Batch(data, self.shapes, self.layout, self.sources)

    def elements(self) -> np.ndarray:
        """Those of all the samples, end to end, on the host."""
        return self.to(torch.device("cpu")).packed().data.numpy()

    def take(self, rows: np.ndarray | slice) -> Batch:
        """Some of the samples, in any order, as views."""
        sources = self.sources and self.sources.take(rows)
        return Batch(self.data, self.shapes[rows], self.layout, sources, self.offsets[rows])

    def frames(self, outer: int) -> Batch:
        """A sample for each index into the ``outer`` leading axes of each sample, as views."""
        if not outer:
            return self
        owners, indices = unfold(self.shapes, outer)
        shapes = self.shapes[owners, outer:]
        offsets = None if self.is_packed else self.offsets[owners] + indices * volumes(shapes)
        return Batch(self.data, shapes, self.layout[outer:], None, offsets)

    def reshape(self, shapes: np.ndarray, layout: str) -> Batch:
        """The same elements in the same order."""
        return Batch(self.data, shapes, layout, self.sources, self._offsets)

    def dense(self) -> torch.Tensor:
        """The samples as one ``[N, ...]`` tensor; a view if the batch is packed."""
        if not self.is_uniform:
            other = int(np.argmax((self.shapes != self.shapes[0]).any(axis=1)))
            raise RuntimeError(
                f"the batch is not dense: sample 0 has shape {self.shapes[0].tolist()} and "
                f"sample {other} has shape {self.shapes[other].tolist()}"
            )
        shape = self.shapes[0].tolist() if len(self) else [0] * self.ndim
        return self.packed().data.view(len(self), *shape)

    def split(self, count: int) -> list[Batch]:
        """``count`` equal runs of the samples of a packed batch, as views."""
        if count == 1:
            return [self]
        size = len(self) // count
        parts = self.data.split(self.sizes.reshape(count, size).sum(axis=1).tolist())
        runs = [slice(index * size, (index + 1) * size) for index in range(count)]
        return [
            Batch(data, self.shapes[run], self.layout, self.sources and self.sources.take(run))
            for data, run in zip(parts, runs, strict=True)
        ]

    def with_data(self, data: torch.Tensor) -> Batch:
        """A batch of the same structure over other elements."""
        return Batch(data, self.shapes, self.layout, self.sources, self._offsets)

    def with_layout(self, layout: str) -> Batch:
        return Batch(self.data, self.shapes, layout, self.sources, self._offsets)

    def to(self, device: torch.device) -> Batch:
        """This batch on ``device``, if that has its type. Uploads are in the stream's order."""
        if self.device == device:
            return self
        if not self.is_packed and self.sizes.sum() < len(self.data) // 2:
            return self.packed().to(device)
        if self.device.type != "cpu":
            return self.with_data(self.data.to(device))
        if not (target := profile.of(device)).is_nvidia:
            stays = self.dtype in target.lacking_types
            return self if stays else self.with_data(self.data.to(device))
        # An upload from pageable memory could wait for everything queued on the stream.
        return self.with_data(self.data.pin_memory().to(device, non_blocking=True))


def dense_strides(shapes: np.ndarray) -> np.ndarray:
    strides = np.ones_like(shapes)
    for axis in range(shapes.shape[1] - 2, -1, -1):
        strides[:, axis] = strides[:, axis + 1] * shapes[:, axis + 1]
    return strides


def wave_offsets(shapes: np.ndarray, waves: int) -> np.ndarray:
    """Where each sample starts when each of ``waves`` equal runs is packed on its own."""
    sizes = volumes(shapes).reshape(waves, -1)
    return (sizes.cumsum(axis=1) - sizes).ravel()


def indices_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The indices of all the runs, end to end."""
    shifts = (starts - starts_of(counts)).repeat(counts)
    return shifts + np.arange(len(shifts))


def ragged_batch(rows: np.ndarray, counts: np.ndarray) -> Batch:
    """A batch whose samples have ``counts`` of the rows each."""
    shapes = np.empty((len(counts), rows.ndim), np.int64)
    shapes[:, 0], shapes[:, 1:] = counts, rows.shape[1:]
    return Batch(torch.from_numpy(rows.ravel()), shapes)
