"""What the iterators of all routes share."""

import copy
import os
from abc import ABC, abstractmethod
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, default_collate

from torchdali._core.workspace import CPU, Workspace
from torchdali._engine.executor import Executor, hand_over
from torchdali._engine.work import Outcome
from torchdali._loader.batches import as_collated, in_memory_format, to_device, transform_batch
from torchdali._loader.datasets import Leaf
from torchdali._loader.order import Order
from torchdali._transforms.form import Form
from torchdali._transforms.structure import map_columns


@dataclass
class Runtime:
    """What a loader keeps from one epoch to the next. It is not pickled, nor used after a fork.

    Attributes:
        collate_is_tried: the user's ``collate_fn`` has had a batch of tensors on the device.
        collates_on_host: it failed on those, and worked with tensors on the CPU.
        has_decoded: the dataset has given an ``EncodedImage``.
        leaves: of the dataset, in the last epoch.
    """

    device: torch.device
    threads: int
    depth: int
    process: int = field(default_factory=os.getpid)
    collate_is_tried: bool = False
    collates_on_host: bool = False
    has_decoded: bool = False
    leaves: list[Leaf] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Any other kind of device gets batches that were made on the CPU.
        self.workspace = Workspace(self.device if self.device.type == "cuda" else CPU, self.threads)
        self.executor = Executor(self.workspace, self.depth)

    def serves(self, device: torch.device, threads: int, depth: int) -> bool:
        settings = self.device, self.threads, self.depth
        return settings == (device, threads, depth) and self.process == os.getpid()


class Epoch(ABC):
    """One pass over a loader. After a batch has failed, the next call gives the next batch."""

    def __init__(self, loader: Any, runtime: Runtime, order: Order) -> None:
        self._loader: DataLoader[Any] = loader
        self._runtime, self._order = runtime, order
        self._memory_format = loader.memory_format
        self._layout = "HWC" if loader.memory_format == torch.channels_last else "CHW"

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        try:
            return self._next_batch()
        except StopIteration:
            self._order.is_over = True
            raise

    @abstractmethod
    def _next_batch(self) -> Any: ...

    def _wait(self, wave: Future[list[Outcome]]) -> list[Outcome]:
        try:
            return wave.result(self._loader.timeout or None)
        except TimeoutError:
            raise RuntimeError(
                f"DataLoader timed out after {self._loader.timeout} seconds"
            ) from None

    def _images(self, outcome: Outcome, form: Form, stack: bool = True) -> Any:
        """The first output as NCHW, or as a list of CHW if it is ragged or not to be stacked."""
        hand_over(outputs := outcome.deliver())
        images = outputs[0]
        if stack and images.is_uniform:
            dense = images.dense()
            return dense.permute(0, 3, 1, 2) if self._layout == "HWC" else dense
        return [
            form.wrap(s.permute(2, 0, 1) if self._layout == "HWC" else s) for s in images.samples()
        ]

    def _collate(self, samples: list[Any]) -> Any:
        """Give the user's function tensors on the device, unless it fails on the first of those."""
        collate, runtime = self._loader.collate_fn, self._runtime
        if runtime.collates_on_host:
            return collate(to_device(samples, CPU))
        if collate is default_collate or runtime.device.type == "cpu" or runtime.collate_is_tried:
            return collate(samples)
        on_host = to_device(copy.deepcopy(samples), CPU)  # It may change its input, then fail.
        try:
            batch = collate(samples)
        except Exception:
            batch = collate(on_host)
            runtime.collates_on_host = True
        runtime.collate_is_tried = True
        return batch

    def _finish(self, batch: Any, steps: list[Any], is_marked: bool = False) -> Any:
        """``is_marked`` means that we, and not the user, gave the batch its ``tv_tensors``."""
        if steps:
            batch = transform_batch(batch, steps, self._runtime.workspace.device)
            batch = as_collated(batch) if is_marked else map_columns(list, batch)
            batch = to_device(batch, self._runtime.device)
        return in_memory_format(batch, self._memory_format)
