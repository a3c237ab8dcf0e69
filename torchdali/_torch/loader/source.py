"""What a loader's two sources of work share: their tickets, and the last steps of a batch."""

import copy
import traceback
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torchvision import tv_tensors

from torchdali._engine.scheduler import Group, WorkSource
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import BadSample, OperatorError, add_note
from torchdali._runtime.workspace import CPU
from torchdali._torch.loader.batches import as_collated, collate_column, in_memory_format, to_device
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.loader.state.order import Order
from torchdali._torch.transforms.dispatch import TransformList
from torchdali._torch.transforms.own.postponed import PostponedBatch
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.structure import map_columns


@dataclass
class Pending:
    """A batch in the making.

    Attributes:
        position: of its first sample, which keys the engine's random numbers.
        rest: all of it but the images that the engine makes, as its source keeps that.
        failures: the samples that were replaced before the engine got them.
    """

    position: int
    size: int
    rest: Any = None
    failures: list[BadSample] = field(default_factory=list)


class LoaderSource(WorkSource[Pending]):
    """A loader's newest epoch. It turns samples into work, and the results into the user's batch.

    Attributes:
        draws: whether making a batch may draw from the global generators.
    """

    draws = True
    # Whether the loader's steps may get stacks of anything, and not only of images with channels.
    _has_plain_stacks = False

    def __init__(self, loader: Any) -> None:
        self.loader, self.policy = loader, loader._skip_policy()
        self.order: Order = loader._order
        self._runtime: Runtime = loader._runtime
        self.executor, self.policy.suspects = self._runtime.executor, self._runtime.suspects
        self._number = self.order.delivered  # of the next batch that it gives
        self._lists: dict[tuple[int, ...], TransformList] = {}
        self._memory_format = loader.memory_format
        self._layout = "HWC" if loader.memory_format == torch.channels_last else "CHW"

    @abstractmethod
    def check(self) -> None:
        """Called when the user asks for a batch. It raises if the epoch cannot go on."""

    @abstractmethod
    def assemble(self, outputs: list[Batch], pending: Pending, rows: np.ndarray | None) -> Any:
        """The user's batch. If some samples are bad, ``rows`` says which one is in each place."""

    def spares(self, pending: Pending, later: Iterable[Pending]) -> Iterable[list[Any]]:
        """What could take the place of a batch that has no good sample."""
        return self.order.spares(pending.size)

    @abstractmethod
    def instead_of(self, pending: Pending, spare: list[Any]) -> Group[Pending]:
        """The batch of one of those."""

    def blame(
        self, error: OperatorError, pending: Pending, rows: np.ndarray | None
    ) -> BadSample | None:
        """The sample that an error is about, unless the engine has dealt with it."""
        return None

    def close(self) -> None:
        """The user has seen the epoch end, or has dropped it."""

    def failed(self, error: Exception, is_awaited: bool) -> Pending:
        if not is_awaited:  # Its frames would hold the epoch in which it waits.
            add_note(error, "".join(traceback.format_tb(error.__traceback__)))
            link: BaseException | None = error
            while link:
                link = link.with_traceback(None).__cause__ or link.__context__
        self._number += 1
        return Pending(0, 0)

    def deliver(self, ticket: Pending) -> None:
        self.order.deliver()

    def _images(self, images: Batch, spec: ImageSpec, stack: bool) -> Any:
        """As NCHW, or as a list of CHW if they are ragged or not to be stacked."""
        if isinstance(images, PostponedBatch):
            return images.images(spec if spec.is_pillow else spec._replace(kind=tv_tensors.Image))
        if stack and images.is_uniform:
            dense = images.dense()
            return dense.permute(0, 3, 1, 2) if self._layout == "HWC" else dense
        return [
            spec.wrap(s.permute(2, 0, 1) if self._layout == "HWC" else s) for s in images.samples()
        ]

    def _collate(self, samples: list[Any]) -> Any:
        """Give the user's function tensors on the device, unless it fails on the first of those."""
        collate, runtime = self.loader.collate_fn, self._runtime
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
        if (key := tuple(map(id, steps))) not in self._lists:
            self._lists[key] = TransformList(
                steps, images_alone=True, is_collated=self._has_plain_stacks
            )
        return self._lists[key](batch, False, self._runtime.steps_device)

    def _last_steps(self, batch: Any, steps: list[Any], is_marked: bool = False) -> Any:
        """``is_marked`` means that we, and not the user, gave the batch its ``tv_tensors``."""
        if steps:
            batch = self._transform(batch, steps)
            batch = as_collated(batch) if is_marked else map_columns(collate_column, batch)
            batch = to_device(batch, self._runtime.device)
        return in_memory_format(batch, self._memory_format)
