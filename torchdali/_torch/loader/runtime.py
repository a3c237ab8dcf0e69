"""What a loader keeps from one epoch to the next."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torchdali._engine.executor import Executor
from torchdali._runtime import profile
from torchdali._runtime.batch import Batch
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import Workspace
from torchdali._torch.capture.tally import Tally
from torchdali._torch.loader.cache import FileCache
from torchdali._torch.loader.copying import Uploading
from torchdali._torch.loader.datasets import Leaf
from torchdali._torch.transforms.operator import exact_device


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
        self.workspace = Workspace(exact_device(self.device), self.threads, self.limits)
        self.executor = Executor(self.workspace, self.depth)
        # Where the executor leaves what it has made, and where the loader's steps leave theirs.
        self.results_device, self.steps_device = self.workspace.device, self.device
        if profile.of(self.device).route is profile.Route.TORCH:
            self.executor = Uploading(self.workspace, self.depth, self.device)
            self.results_device = self.device
        place, budget = self.caching
        self.cache = FileCache(place, budget, self.workspace) if place else None

    def __del__(self) -> None:
        self.workspace.workers.abandon()

    def cached(self, read: Callable[[Any, Workspace], Batch]) -> Callable[[Any, Workspace], Batch]:
        """A function that reads files, through the cache if there is one."""
        return read if self.cache is None else partial(self.cache.read, read)

    def serves(self, *settings: Any) -> bool:
        """The settings are the first fields, in their order."""
        own = self.device, self.threads, self.depth, self.limits, self.caching
        return own[: len(settings)] == settings and self.process == os.getpid()
