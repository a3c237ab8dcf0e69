"""Batches that are described but not yet computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._runtime import parts
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.errors import blaming_rows_of
from torchdali._runtime.memory import budget, empty
from torchdali._runtime.parts import Allocate
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import CPU, Workspace

# Computes one of several equal runs of a batch's samples.
Waves = Callable[[int], Batch]


class Deferred(ABC):
    """A batch whose structure is known and whose values are not, so the next step can add to it."""

    shapes: np.ndarray
    layout: str
    dtype: torch.dtype
    device: torch.device
    workspace: Workspace
    sources: StringTable | None
    result: Batch | None = None

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """Roughly the memory that computing it takes."""

    @abstractmethod
    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        """Do all the planning for computing it in that many waves, each packed on its own."""

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def ndim(self) -> int:
        return self.shapes.shape[1]

    @property
    def sizes(self) -> np.ndarray:
        return volumes(self.shapes)

    @property
    def sample_bytes(self) -> np.ndarray:
        """Roughly each sample's share of ``nbytes``."""
        return np.full(len(self), self.nbytes // len(self))

    def compute(self) -> Batch:
        """The whole batch. It is computed once."""
        if self.result is None:
            if budget.current() is not None and self.device.type == "cpu":
                budget.require(int(self.sizes.sum()) * self.dtype.itemsize)
            count, _ = parts.choose(self, nbytes := self.nbytes, 1)
            compute = self.prepare(count, empty)
            place = self.device, empty, self.workspace
            (self.result,) = parts.compute(lambda part: [compute(part)], 0, count, *place)
            self.result.sources = self.sources
            self.workspace.memory.observe(self.device, nbytes // len(self))
        return self.result

    def mapped(
        self,
        change: Callable[[Batch, int], Batch],
        shapes: np.ndarray,
        layout: str,
        dtype: torch.dtype,
    ) -> "Lazy":
        """``change`` is given some samples when they are due, and the number of the first."""

        def plan(waves: int) -> Waves:
            compute, count = self.prepare(waves, empty), len(self) // waves
            return lambda wave: change(compute(wave), wave * count)

        structure = shapes, layout, dtype, self.device
        return Lazy(plan, *structure, self.workspace, self.sources, source_bytes=self.sample_bytes)


@dataclass(eq=False, repr=False)
class Lazy(Deferred):
    """Samples that no later step can be fused with, but which can be made a few at a time.

    Attributes:
        plan: is given the number of waves.
        reporting: a context that turns errors into those of the operator that they belong to.
        source_bytes: what it takes to compute the inputs of each sample.
    """

    plan: Callable[[int], Waves]
    shapes: np.ndarray
    layout: str
    dtype: torch.dtype
    device: torch.device
    workspace: Workspace
    sources: StringTable | None
    reporting: Callable[[], AbstractContextManager[None]] = nullcontext
    source_bytes: np.ndarray | int = 0

    @property
    def sample_bytes(self) -> np.ndarray:
        return np.maximum(self.sizes * self.dtype.itemsize, self.source_bytes)

    @property
    def nbytes(self) -> int:
        return int(self.sample_bytes.sum())

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        make, reporting = self.plan(waves), self.reporting

        def compute(wave: int) -> Batch:
            with reporting():
                return make(wave)

        return compute


def by_rows(
    make: Callable[[np.ndarray], Batch],
    shapes: np.ndarray,
    layout: str,
    dtype: torch.dtype,
    workspace: Workspace,
    reporting: Callable[[], AbstractContextManager[None]],
) -> Lazy:
    """Samples on the CPU that ``make`` gives when they are due. Its errors count within them."""
    everything = np.arange(len(shapes))

    def compute(rows: np.ndarray) -> Batch:
        with blaming_rows_of(everything, rows):
            return make(rows)

    def plan(waves: int) -> Waves:
        return lambda wave: compute(everything.reshape(waves, -1)[wave])

    return Lazy(plan, shapes, layout, dtype, CPU, workspace, None, reporting)


def computed(value: Batch | Deferred) -> Batch:
    return value if isinstance(value, Batch) else value.compute()


def picked(values: Sequence[Deferred], rows: np.ndarray) -> Lazy:
    """Some samples of batches that are laid end to end, each computed only when it is due."""
    first, workspace = values[0], values[0].workspace

    def plan(waves: int) -> Waves:
        singles = [value.prepare(len(value), empty) for value in values]
        places = [(number, row) for number, value in enumerate(values) for row in range(len(value))]

        def compute_sample(row: int) -> Batch:
            number, own_row = places[row]
            return singles[number](own_row)

        runs = rows.reshape(waves, -1).tolist()
        return lambda wave: Batch.concatenate(workspace.workers.map(compute_sample, runs[wave]))

    shapes = np.concatenate([value.shapes for value in values])[rows]
    needs = np.concatenate([value.sample_bytes for value in values])[rows]
    structure = shapes, first.layout, first.dtype, first.device
    return Lazy(plan, *structure, workspace, None, source_bytes=needs)
