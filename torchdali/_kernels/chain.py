"""Batches with kernels pending, where each sample may have had kernels of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from torchdali._kernels import cuda, rounds
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._kernels.rounds import Pass, Producer, Root
from torchdali._runtime.batch import Batch, unfold, volumes
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.dtypes import convert
from torchdali._runtime.memory import empty
from torchdali._runtime.parts import is_large
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace

# What a kernel does, in torch: from a job's index and its source to its target, of any type.
Reference = Callable[[int, torch.Tensor], torch.Tensor]

_COPY = Kernel("copy.cu", (Entry("copy_bytes", 32768),))


@dataclass(eq=False, repr=False)
class Chain(Deferred):
    """Its methods return new chains. Nothing runs until the last one is computed.

    Taking and joining samples only moves their names, so the branches of a conditional cost no
    copies, and those that use the same kernel share its launch.

    Attributes:
        values: names the present value of each sample, which is an output of one of ``steps``.
    """

    values: np.ndarray
    steps: dict[int, Producer]
    shapes: np.ndarray
    layout: str
    dtype: torch.dtype
    device: torch.device
    workspace: Workspace
    sources: StringTable | None
    result: Batch | None = field(default=None, init=False)

    @classmethod
    def of(cls, value: Batch | Deferred, workspace: Workspace) -> Chain:
        if isinstance(value, Chain):
            return value
        root = Root(value)
        structure = value.shapes, value.layout, value.dtype, value.device
        chain = cls(root.values, {root.serial: root}, *structure, workspace, value.sources)
        if isinstance(value, Batch):
            chain.result = value
        return chain

    @classmethod
    def concatenate(cls, parts: Sequence[Chain]) -> Chain:
        """The samples of all the parts, without their sources. Needs ``has_kernels``."""
        return replace(
            parts[0],
            values=np.concatenate([part.values for part in parts]),
            steps={serial: step for part in parts for serial, step in part.steps.items()},
            shapes=np.concatenate([part.shapes for part in parts]),
            sources=None,
        )

    @property
    def nbytes(self) -> int:
        return max(step.bytes_per_sample for step in self.steps.values()) * len(self)

    @property
    def has_kernels(self) -> bool:
        return cuda.is_available(self.device)

    def take(self, rows: np.ndarray) -> Chain:
        """Some of the samples, each at most once. Needs ``has_kernels``."""
        sources = self.sources and self.sources.take(rows)
        structure = self.shapes.take(rows, axis=0), self.layout, self.dtype, self.device
        return Chain(self.values[rows], self.steps, *structure, self.workspace, sources)

    def reshape(self, shapes: np.ndarray, layout: str) -> Chain:
        """The same elements in the same order."""
        chain = replace(self, shapes=shapes, layout=layout)
        if (batch := self.result) is not None:
            chain.result = batch.reshape(shapes, layout)
        return chain

    def then(
        self,
        kernel: Kernel | None,
        jobs: np.ndarray,
        reference: Reference | None = None,
        *,
        shapes: np.ndarray | None = None,
        dtype: torch.dtype | None = None,
        layout: str | None = None,
        outer: int = 0,
        work: np.ndarray | None = None,
        table: np.ndarray | None = None,
        keep: Any = None,
    ) -> Chain:
        """Add a kernel that makes new samples, or run ``reference`` if it cannot or is ``None``.

        The kernel gets ``SOURCE`` and ``TARGET`` as macros, unless it has a ``SOURCE`` already.

        Args:
            reference: needless if the caller has seen to it that ``has_kernels`` is true.
            jobs: one for each frame. Their ``table`` is a byte offset into ``table``, and their
                ``scratch`` a number of bytes. ``source`` and ``target`` are filled in.
            shapes, dtype, layout: of the new samples; by default those of the present ones.
            outer: how many leading axes number a sample's frames. With 0 it is one frame.
            work: of each job, in the unit of ``work_per_block``; by default its target's size.
            keep: whatever owns other device memory that the jobs have addresses in.
        """
        shapes = self.shapes if shapes is None else shapes
        dtype, layout = dtype or self.dtype, self.layout if layout is None else layout
        if kernel is None or not self.has_kernels:
            assert reference is not None
            self.workspace.paths.add(f"{kernel.name if kernel else 'other'}.torch", len(self))
            return self._run_reference(reference, shapes, dtype, layout, outer)
        if "SOURCE" not in dict(kernel.defines):
            kernel = kernel.variant(SOURCE=C_TYPES[self.dtype], TARGET=C_TYPES[dtype])
        owners, sizes = None, volumes(shapes)
        frame_sizes = sizes
        if outer:
            owners, indices = unfold(shapes, outer)
            frame_sizes = volumes(shapes[:, outer:])[owners]
            jobs["source"] = indices * volumes(self.shapes[:, outer:])[owners] * self.dtype.itemsize
            jobs["target"] = indices * frame_sizes * dtype.itemsize
        work = frame_sizes if work is None else work
        step = Pass(kernel, jobs, owners, self.values, sizes * dtype.itemsize, work, table, keep)
        steps = self.steps | {step.serial: step}
        structure = shapes, layout, dtype, self.device
        return Chain(step.values, steps, *structure, self.workspace, self.sources)

    def _run_reference(
        self, reference: Reference, shapes: np.ndarray, dtype: torch.dtype, layout: str, outer: int
    ) -> Chain:
        def run_rows(batch: Batch, start: int) -> Batch:
            own = shapes[start:][: len(batch)]
            first_job = int(volumes(shapes[:start, :outer]).sum())
            data = empty(int(volumes(own).sum()), dtype, self.device)
            result = Batch(data, own, layout)
            sources, targets = batch.frames(outer).samples(), result.frames(outer).samples()

            def run(index: int) -> None:
                if (target := targets[index]).numel():
                    values = reference(first_job + index, sources[index])
                    target.copy_(convert(values, dtype).reshape(target.shape))

            # Only this thread is on the right stream, and small tensors would fight for the GIL.
            is_worth_threads = self.device.type == "cpu" and len(data) > 4096 * len(targets)
            self.workspace.workers.run_shared(
                run, range(len(targets)), len(targets) * is_worth_threads
            )
            return result

        return self.then_map(run_rows, shapes, layout, dtype)

    def then_map(
        self,
        change: Callable[[Batch, int], Batch],
        shapes: np.ndarray,
        layout: str,
        dtype: torch.dtype,
    ) -> Chain:
        """Add a step that is no kernel; see ``mapped``. It runs now, unless the batch is large."""
        if self.result is None and is_large(self.nbytes, self.device):
            return Chain.of(self.mapped(change, shapes, layout, dtype), self.workspace)
        result = change(self.compute(), 0)
        result.sources = self.sources
        return Chain.of(result, self.workspace)

    def copy(self) -> Chain:
        """The same values in memory of their own."""
        jobs = _COPY.jobs(len(self))
        jobs["bytes"] = sizes = self.sizes * self.dtype.itemsize
        kernel = _COPY.variant(SOURCE="u8", TARGET="u8")
        return self.then(kernel, jobs, lambda index, sample: sample, work=sizes)

    def _without_roots(self) -> Chain:
        """Samples that no kernel has touched must be copied to get into the output."""
        untouched = rounds.is_root(self.values, self.steps)
        if not untouched.any():
            return self
        copies, values = self.take(np.flatnonzero(untouched)).copy(), self.values.copy()
        values[untouched] = copies.values
        return replace(self, values=values, steps=copies.steps)

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        if self.result is not None:
            return self.result.packed().split(waves).__getitem__
        chain, shapes, count = self, self.shapes, len(self) // waves
        last = self.steps[max(self.steps)]
        if self.values is last.values and isinstance(last, Root):  # It was only reshaped.
            assert isinstance(last.value, Deferred)
            whole = last.value.prepare(waves, allocate)
            return lambda i: whole(i).reshape(shapes[i * count : (i + 1) * count], self.layout)
        if self.values is not last.values:
            chain = self._without_roots()
        sizes = volumes(shapes).reshape(waves, count)
        totals = sizes.sum(axis=1).tolist()
        offsets = (sizes.cumsum(axis=1) - sizes).ravel() * self.dtype.itemsize
        run = rounds.prepare(chain.values, chain.steps, offsets, waves, self.device, self.workspace)

        def compute(wave: int) -> Batch:
            target = allocate(totals[wave], self.dtype, self.device)
            run(wave, target)
            return Batch(target, shapes[wave * count : (wave + 1) * count], self.layout)

        return compute
