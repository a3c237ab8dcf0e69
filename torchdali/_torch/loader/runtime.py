"""What a loader keeps from one epoch to the next."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torchdali._engine.executor import Executor
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._torch.capture.tally import Tally
from torchdali._torch.loader.cache import FileCache
from torchdali._torch.loader.datasets import Leaf


@dataclass
class Runtime:
    """It is not pickled, nor used after a fork.

    Attributes:
        caching: the loader's ``cache`` and ``cache_bytes``.
        collate_is_tried: the user's ``collate_fn`` has had a batch of tensors on the device.
        collates_on_host: it failed on those, and worked with tensors on the CPU.
        has_decoded: the dataset has given an ``EncodedImage``.
        tally: of the samples that the dataset has given with capture on.
        obstacle: why capture has been given up, if it has.
        leaves: of the dataset, in the last epoch.
    """

    device: torch.device
    threads: int
    depth: int
    limits: Limits
    caching: tuple[str | None, int | None] = None, None
    process: int = field(default_factory=os.getpid)
    collate_is_tried: bool = False
    collates_on_host: bool = False
    has_decoded: bool = False
    tally: Tally = field(default_factory=Tally)
    obstacle: str = ""
    leaves: list[Leaf] = field(default_factory=list)
    suspects: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Any other kind of device gets batches that were made on the CPU.
        device = self.device if self.device.type == "cuda" else CPU
        self.workspace = Workspace(device, self.threads, self.limits)
        self.executor = Executor(self.workspace, self.depth)
        place, budget = self.caching
        self.cache = FileCache(place, budget, self.workspace) if place else None

    @property
    def results_device(self) -> torch.device:
        """Where the executor leaves what it has made."""
        return self.workspace.device

    def __del__(self) -> None:
        self.workspace.workers.abandon()

    def cached(self, read: Callable[[Any, Workspace], Batch]) -> Callable[[Any, Workspace], Batch]:
        """A function that reads files, through the cache if there is one."""
        return read if self.cache is None else partial(self.cache.read, read)

    def serves(self, *settings: Any) -> bool:
        """The settings are the first fields, in their order."""
        own = self.device, self.threads, self.depth, self.limits, self.caching
        return own[: len(settings)] == settings and self.process == os.getpid()
