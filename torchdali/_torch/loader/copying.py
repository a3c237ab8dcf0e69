"""Executors whose results are wanted on another device than the one that makes them."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from torchdali._engine.executor import Executor
from torchdali._engine.work import Outcome, Work
from torchdali._runtime import process
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda import driver, streams
from torchdali._runtime.workspace import CPU, Workspace


class _Copying(Executor, ABC):
    """A wave's own thread copies it, so the training loop does not wait for that."""

    def __init__(self, workspace: Workspace, lanes: int, gpu: torch.device) -> None:
        super().__init__(workspace, lanes)
        self._gpu = gpu

    @abstractmethod
    def _copy(self, batch: Batch) -> Batch: ...

    def _run_planned(self, *arguments: Any) -> list[Outcome]:
        return self._copied(super()._run_planned(*arguments))

    def _run_in_order(self, work: Work, batches: int) -> list[Outcome]:
        return self._copied(super()._run_in_order(work, batches))

    def _copied(self, outcomes: list[Outcome]) -> list[Outcome]:
        sources = []  # They must outlive the copies, which are on another stream than theirs.
        with streams.borrowed(self._gpu, "copy"):
            for outcome in outcomes:
                if isinstance(outcome.outputs, list):
                    sources.append(outcome.outputs)
                    outcome.outputs = [*map(self._copy, outcome.outputs)]
        return outcomes


class Downloading(_Copying):
    def _copy(self, batch: Batch) -> Batch:
        if not batch.data.is_cuda:
            return batch
        data = (batch := batch.packed()).data
        pinned = torch.empty(data.shape, dtype=data.dtype, device=CPU, pin_memory=True)
        return batch.with_data(pinned.copy_(data, non_blocking=True))


class Uploading(_Copying):
    """Its workspace is the CPU's, so that has prepared neither process nor threads for a GPU."""

    def __init__(self, workspace: Workspace, lanes: int, gpu: torch.device) -> None:
        super().__init__(workspace, lanes, gpu)
        process.protect_children()

    def _copied(self, outcomes: list[Outcome]) -> list[Outcome]:
        driver.ignore_captures()
        return super()._copied(outcomes)

    def _copy(self, batch: Batch) -> Batch:
        return batch.to(self._gpu)
