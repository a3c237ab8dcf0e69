"""A batch as a worker sends it: with sources and steps in place of its images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from torchdali._runtime.batch import Batch
from torchdali._runtime.memory.pinned import staging
from torchdali._torch.capture.buffers import Buffer
from torchdali._torch.capture.lanes import Contents, sort_into_lanes
from torchdali._torch.capture.pillow.core import around
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.replay import Replayer
from torchdali._torch.capture.template import Hollowing, filled
from torchdali._torch.capture.tensors import expression

# torch sends each tensor as a file of its own, which takes longer than copying this much twice.
_SMALL_BYTES = 1 << 18
_CHECKED_IMAGES = 2
# Blurs and warps may differ in a few values. Other arithmetic shows in many more.
_MOST_DIFFERING = 0.05


class _Small(NamedTuple):
    """A tensor in the batch's buffer."""

    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    kind: type[torch.Tensor]
    attributes: dict[str, Any]

    def view(self, regions: dict[torch.dtype, torch.Tensor]) -> torch.Tensor:
        """``regions`` has the bytes, and keeps the other views of them."""
        if (region := regions.get(self.dtype)) is None:
            region = regions[self.dtype] = regions[torch.uint8].view(self.dtype)
        start = region.storage_offset() + self.offset // self.dtype.itemsize
        tensor = region.as_strided(self.shape, self.strides, start)
        tensor = tensor if self.kind is torch.Tensor else tensor.as_subclass(self.kind)
        vars(tensor).update(self.attributes)
        return tensor


def _expected(record: Record) -> np.ndarray:
    value = record.compute()
    if not isinstance(value, torch.Tensor):
        return np.atleast_3d(np.asarray(around(value), np.float32)).transpose(2, 0, 1)
    return value.float().numpy()


def expected_of(images: list[expression.Images]) -> list[np.ndarray]:
    """The first image of the first few stacks, as the libraries themselves compute it."""
    return [_expected(stack.records[0]) for stack in images[:_CHECKED_IMAGES]]


def are_as_expected(stacks: list[torch.Tensor], expected: list[np.ndarray]) -> bool:
    for stack, want in zip(stacks, expected, strict=False):
        got = stack[0].float().cpu().numpy()
        if (~np.isclose(got, want, 1e-3, 1e-4, equal_nan=True)).mean() > _MOST_DIFFERING:
            return False
    return True


class Packed:
    """It is made in the worker, and turned back into the batch in the training process.

    Args:
        template, hollowing: the batch, and the tensors that were taken out of it.
        contents: of its buffer, so far.
        allocate: gives a buffer of that many bytes.
        checks: whether to send some images as the libraries themselves compute them.

    Attributes:
        sources: how many different ones it has.
        large: the real tensors that are not in the buffer.
        checksum: identifies the first batch of a stream.
    """

    checksum: int | None = None
    _small: torch.Tensor | None = None

    def __init__(
        self,
        template: Any,
        hollowing: Hollowing,
        contents: Contents,
        allocate: Callable[[int], Buffer],
        checks: bool,
    ) -> None:
        self.template, self.has_others = template, hollowing.has_others
        images, constants, self._program = expression.plan(hollowing.deferred)
        self._constants, self._small_start = len(hollowing.real), contents.size
        self.large: list[torch.Tensor] = []
        self._real = [self._store(tensor, contents) for tensor in hollowing.real + constants]
        self._small_bytes = contents.size - self._small_start
        stacks = [(stack.records, stack.channels) for stack in images]
        self.lanes, self._stacks = sort_into_lanes(stacks, contents)
        self.sources = len({record.source for records, _ in stacks for record in records})
        self.buffer = allocate(contents.size)
        contents.write(self.buffer.array)
        self._expected = expected_of(images) if checks else []

    def _store(self, tensor: torch.Tensor, contents: Contents) -> _Small | int:
        if tensor.nbytes > _SMALL_BYTES and tensor.is_shared():
            self.large.append(tensor)
            return len(self.large) - 1
        plain = tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)
        plain = plain.resolve_conj().resolve_neg().contiguous()
        data = plain.as_strided((plain.numel(),), (1,)).view(torch.uint8).numpy().data
        form = plain.dtype, (*plain.shape,), plain.stride(), type(tensor), vars(tensor)
        return _Small(contents.add(data) - self._small_start, *form)

    def pin(self) -> Packed:
        self.large = [pin_memory(tensor) for tensor in self.large]
        self._small = self._copied_out(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        return self

    def pin_memory(self) -> Packed:
        """torch's loader calls it. Some of its versions also turn tuples into lists."""
        self.template = pin_memory(self.template)
        return self.pin()

    def arrive(self, device: torch.device) -> list[torch.Tensor]:
        """Call it once, in the training process. It returns what must be moved to the device."""
        for lane in self.lanes:
            lane.arrive(self.buffer.array)
        return [self._copied_out(device) if self._small is None else self._small, *self.large]

    def _copied_out(self, device: torch.device) -> torch.Tensor:
        small = staging(self._small_bytes, device)
        contents = self.buffer.array[self._small_start :][: self._small_bytes]
        small.numpy()[: len(contents)] = contents  # A dropped epoch's buffer is empty.
        return small

    def images(self, results: list[list[Batch]], replayer: Replayer) -> list[torch.Tensor]:
        return replayer.stacks(results, self._stacks)

    def is_as_expected(self, images: list[torch.Tensor]) -> bool:
        return are_as_expected(images, self._expected)

    def batch(self, images: list[torch.Tensor], moved: list[torch.Tensor]) -> Any:
        """``moved`` is what ``arrive`` gave, on the images' device."""
        small, large = {torch.uint8: moved[0]}, moved[1:]
        real = [large[own] if isinstance(own, int) else own.view(small) for own in self._real]
        made = self._program.run(images, real[self._constants :])
        return filled(self.template, real[: self._constants] + made[::-1])
