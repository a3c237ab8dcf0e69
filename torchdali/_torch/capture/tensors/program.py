"""The calls that make a batch's tensors out of the engine's images, on any device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torchvision import tv_tensors

from torchdali._torch.capture.tensors.layout import Layout


class Read(NamedTuple):
    """A value of the program, as memory that is laid out as ``base``, or a view of that."""

    slot: int
    base: Layout
    view: Layout | None

    def whole(self, values: list[Any]) -> torch.Tensor:
        value = values[self.slot]
        if value.shape != self.base.shape:
            value = value.view(self.base.shape)
        if self.view is not None:
            value = values[self.slot] = self.base.arrange(value)
        return value

    def part(self, whole: torch.Tensor) -> torch.Tensor:
        return whole if self.view is None else self.view.view_of(whole)


class Instruction(NamedTuple):
    """Attributes:

    mutates: the function changes its first argument, all of whose memory is then the result.
    finished: the slots that nothing reads afterwards.
    copies: the old value of the first argument is still needed.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    mutates: bool
    finished: tuple[int, ...]
    copies: bool

    def run(self, values: list[Any]) -> torch.Tensor:
        given = [a.part(a.whole(values)) if type(a) is Read else a for a in self.arguments]
        if not self.mutates:
            return self.function(*given)
        target = self.arguments[0]
        whole = target.whole(values)
        if self.copies:
            whole = whole.clone()
            given[0] = target.part(whole)
        self.function(*given)
        return whole


class Output(NamedTuple):
    read: Read
    is_image: bool
    copies: bool


@dataclass
class Program:
    """Its slots hold the images, then the pieces of the constants, then each call's result.

    Attributes:
        pieces: which constant each one is in, and where.
    """

    pieces: list[tuple[int, Layout]]
    instructions: list[Instruction]
    outputs: list[Output]

    def run(self, images: list[torch.Tensor], constants: list[torch.Tensor]) -> list[torch.Tensor]:
        """It may change the images and the constants, and return views of them."""
        values: list[Any] = [*images, *(at.view_of(constants[i]) for i, at in self.pieces)]
        for instruction in self.instructions:
            values.append(instruction.run(values))
            for slot in instruction.finished:
                values[slot] = None
        results = []
        for read, is_image, copies in self.outputs:
            result = read.part(read.whole(values))
            if copies:
                result = result.clone()
            results.append(result.as_subclass(tv_tensors.Image) if is_image else result)
        return results
