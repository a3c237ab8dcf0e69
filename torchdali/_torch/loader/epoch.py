"""What the iterators of all routes share."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from numbers import Integral
from traceback import walk_tb
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, default_collate

from torchdali._engine.executor import Executor, hand_over
from torchdali._engine.work import Outcome
from torchdali._runtime.errors import OperatorError
from torchdali._runtime.limits import Limits
from torchdali._runtime.redaction import safe_line
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._torch.loader.batches import as_collated, collate_column, in_memory_format, to_device
from torchdali._torch.loader.datasets import Leaf
from torchdali._torch.loader.state.order import Order
from torchdali._torch.transforms.dispatch import Chain
from torchdali._torch.transforms.form import Form
from torchdali._torch.transforms.structure import map_columns

# In place of a batch that has no good sample.
ALL_BAD = object()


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
    limits: Limits
    process: int = field(default_factory=os.getpid)
    collate_is_tried: bool = False
    collates_on_host: bool = False
    has_decoded: bool = False
    leaves: list[Leaf] = field(default_factory=list)
    suspects: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Any other kind of device gets batches that were made on the CPU.
        device = self.device if self.device.type == "cuda" else CPU
        self.workspace = Workspace(device, self.threads, self.limits)
        self.executor = Executor(self.workspace, self.depth)

    def __del__(self) -> None:
        self.workspace.abandon()

    def serves(self, *settings: Any) -> bool:
        own = self.device, self.threads, self.depth, self.limits
        return own == settings and self.process == os.getpid()


def _release_frames(error: BaseException) -> None:
    """A kept error must not keep the epoch's workers."""
    for frame, _ in [*walk_tb(error.__traceback__)][1:]:
        if frame.f_globals.get("__package__") == __package__:
            frame.clear()


class Epoch(ABC):
    """One pass over a loader. After a batch has failed, the next call gives the next batch."""

    # Whether making a batch may draw from the global generators.
    _draws = True
    # Whether the loader's steps may get stacks of anything, and not only of images with channels.
    _has_plain_stacks = False

    def __init__(self, loader: Any, runtime: Runtime, order: Order) -> None:
        self._loader: DataLoader[Any] = loader
        self._runtime, self._order = runtime, order
        self._policy = loader._skip_policy()
        self._policy.suspects = runtime.suspects
        self._continuation = loader._continuation
        self._due: Any = None
        self._bad_spares: set[Integral] = set()
        self._chains: dict[tuple[int, ...], Chain] = {}
        self._memory_format, self._timeout = loader.memory_format, loader.timeout
        self._layout = "HWC" if loader.memory_format == torch.channels_last else "CHW"

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        own = self._continuation
        draws = own and own.states and (self._draws or not self._order.delivered)
        try:
            try:
                self._require_no_loss()
                with own.drawing() if own and draws else nullcontext():
                    self._due = self._due or self._take()
                    batch = self._make(self._due)
            except Exception as error:
                if self._due is not None and not self._order.loss:
                    self._deliver()
                elif isinstance(error, StopIteration):
                    self._order.is_over = True
                raise
            # This comes last, so that after Ctrl-C the batch is still due.
            self._deliver()
            return batch
        except BaseException as error:
            _release_frames(error)
            del self
            raise

    def _require_no_loss(self) -> None:
        if self._order.loss:
            raise RuntimeError(f"{self._order.loss}; resume from the loader's state_dict()")

    def _deliver(self) -> None:
        self._due = None
        self._order.deliver()

    @abstractmethod
    def _take(self) -> Any:
        """An error in here does not use up a batch."""

    @abstractmethod
    def _make(self, due: Any) -> Any: ...

    def _from_spares(self, groups: Iterable[list[Any]], attempt: Callable[[Any], Any]) -> Any:
        for group in groups:
            keys = {index for index in group if isinstance(index, Integral)}
            if not keys or keys - self._bad_spares:
                if (result := attempt(group)) is not ALL_BAD:
                    return result
                self._bad_spares |= keys
        source, reason = next(reversed(self._policy.skipped.items()))
        raise OperatorError(
            "no good sample was found to replace a bad one. "
            f"The last is {safe_line(source)}: {reason}"
        )

    def _wait(self, wave: Future[list[Outcome]]) -> list[Outcome]:
        try:
            return wave.result(self._timeout or None)
        except TimeoutError:
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds") from None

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

    def _transform(self, batch: Any, steps: list[Any]) -> Any:
        if (key := tuple(map(id, steps))) not in self._chains:
            self._chains[key] = Chain(steps, images_alone=True, is_collated=self._has_plain_stacks)
        return self._chains[key](batch, False, self._runtime.workspace.device)

    def _finish(self, batch: Any, steps: list[Any], is_marked: bool = False) -> Any:
        """``is_marked`` means that we, and not the user, gave the batch its ``tv_tensors``."""
        if steps:
            batch = self._transform(batch, steps)
            batch = as_collated(batch) if is_marked else map_columns(collate_column, batch)
            batch = to_device(batch, self._runtime.device)
        return in_memory_format(batch, self._memory_format)
