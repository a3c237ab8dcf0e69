"""Decodes on the program's GPU, but hands the batches over on the host, as torch does."""

from typing import Any

import torch

from torchdali._engine.executor import Executor
from torchdali._engine.work import Outcome, Work
from torchdali._runtime.batch import Batch
from torchdali._runtime.cuda import streams
from torchdali._runtime.workspace import CPU
from torchdali._torch.loader.batches import UNMOVED
from torchdali._torch.loader.runtime import Runtime


def programs_device(needs_gpu: bool) -> torch.device:
    """The GPU that holds the program's model, which need not be the current one.

    A program that has put nothing on a GPU may never want one, or may still have to fork.
    """
    if not (torch.cuda.is_initialized() or (needs_gpu and torch.cuda.is_available())):
        return CPU
    used = [*map(torch.cuda.memory_allocated, range(torch.cuda.device_count()))]
    if any(used):
        return torch.device("cuda", used.index(max(used)))
    return torch.device("cuda", torch.cuda.current_device()) if needs_gpu else CPU


def _on_host(batch: Batch) -> Batch:
    if not batch.data.is_cuda:
        return batch
    data = (batch := batch.packed()).data
    pinned = torch.empty(data.shape, dtype=data.dtype, device=CPU, pin_memory=True)
    return batch.with_data(pinned.copy_(data, non_blocking=True))


class _Downloading(Executor):
    """A wave's own thread copies it, so the training loop does not wait for that."""

    def _run_planned(self, *arguments: Any) -> list[Outcome]:
        return self._downloaded(super()._run_planned(*arguments))

    def _run_in_order(self, work: Work, batches: int) -> list[Outcome]:
        return self._downloaded(super()._run_in_order(work, batches))

    def _downloaded(self, outcomes: list[Outcome]) -> list[Outcome]:
        sources = []  # They must outlive the copies, which are on another stream than theirs.
        with streams.borrowed(self._workspace.device, "download"):
            for outcome in outcomes:
                if isinstance(outcome.outputs, list):
                    sources.append(outcome.outputs)
                    outcome.outputs = [*map(_on_host, outcome.outputs)]
        return outcomes


class HostRuntime(Runtime):
    """Only the engine works on the device. What the dataset makes stays where it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.device, self.executor = UNMOVED, _Downloading(self.workspace, self.depth)

    @property
    def results_device(self) -> torch.device:
        return CPU

    def serves(self, device: Any = None, *settings: Any) -> bool:
        return device == self.workspace.device and super().serves(UNMOVED, *settings)
