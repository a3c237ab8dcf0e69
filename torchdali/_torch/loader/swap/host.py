"""Decodes on the program's GPU, but hands the batches over on the host, as torch does."""

from typing import Any

import torch

from torchdali._runtime.workspace import CPU
from torchdali._torch.loader.batches import UNMOVED
from torchdali._torch.loader.copying import Downloading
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


class HostRuntime(Runtime):
    """Only the engine works on the device. What the dataset makes stays where it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._programs_device, self.device = self.device, UNMOVED
        self.executor = Downloading(self.workspace, self.depth, self.workspace.device)
        self.results_device, self.steps_device = CPU, self.workspace.device

    def serves(self, device: Any = None, *settings: Any) -> bool:
        return device == self._programs_device and super().serves(UNMOVED, *settings)
