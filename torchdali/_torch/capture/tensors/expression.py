"""What the memory of a deferred tensor holds, and how that becomes a program.

An expression's value never changes. A call in place gives the memory a new one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torchvision import tv_tensors

from torchdali._torch.capture.record import Record, Source
from torchdali._torch.capture.tensors.layout import Layout
from torchdali._torch.capture.tensors.program import Instruction, Output, Program, Read

_calls = itertools.count()


@dataclass(slots=True, eq=False)
class Images:
    """Images of one size. The value of each record is a CHW tensor."""

    records: tuple[Record, ...]
    channels: int
    dtype: torch.dtype


@dataclass(slots=True, eq=False)
class Constant:
    """Nothing else holds its tensor, which is contiguous."""

    value: torch.Tensor


@dataclass(slots=True, eq=False)
class Call:
    """Attributes:

    arguments: each is an ``Operand``, or a plain value that never changes.
    mutates: it changes its first argument, and stands for all of that one's memory afterwards.
    depth: the length of the longest chain of calls that ends here.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    mutates: bool = False
    depth: int = 0
    order: int = field(default_factory=_calls.__next__)


Expression: TypeAlias = Images | Constant | Call


class Operand(NamedTuple):
    """An expression as memory that is laid out as ``base``, or a view of that."""

    expression: Expression
    base: Layout
    view: Layout | None = None

    @classmethod
    def snapshot(cls, tensor: torch.Tensor) -> Operand:
        own = tensor.as_subclass(torch.Tensor).clone(memory_format=torch.contiguous_format)
        return cls(Constant(own), Layout.of(own))


class Known(Record):
    """An image that has no need of the engine. A ``value`` of no dimensions fills it."""

    __slots__ = ("value",)

    def __init__(self, value: torch.Tensor, shape: Sequence[int]) -> None:
        def make() -> torch.Tensor:
            return value.expand(shape).clone()

        size = shape[1], shape[2]
        super().__init__(Source(make, size, is_counted=False), None, make, None, size)
        self.value = value

    @property
    def is_blank(self) -> bool:
        return not self.value.ndim


def _assemble(shape: tuple[int, ...], *parts: torch.Tensor) -> torch.Tensor:
    result = parts[1].new_empty(shape)
    if len(parts) == 2:
        return result.copy_(parts[1])
    for places, values in zip(parts[::2], parts[1::2], strict=True):
        result[places] = values
    return result


def _by_parts(images: Images) -> Call:
    """For images of which the engine can only make some."""
    groups: dict[Any, list[int]] = {}
    for place, record in enumerate(records := images.records):
        is_blank = isinstance(record, Known) and record.is_blank
        groups.setdefault(record if is_blank else record.steps is None, []).append(place)
    parts, shape = [], (images.channels, *records[0].size)
    for kind, places in groups.items():
        parts.append(Operand.snapshot(torch.tensor(places, device="cpu")))
        own = tuple([records[place] for place in places])
        if kind is False:
            layout = Layout((len(own), *shape), ())
            parts.append(Operand(Images(own, images.channels, images.dtype), layout))
        elif kind is True:
            value = torch.stack([r.value if isinstance(r, Known) else r.compute() for r in own])
            parts.append(Operand(Constant(value), Layout.of(value)))
        else:
            parts.append(Operand.snapshot(kind.value))
    return Call(_assemble, ((len(records), *shape), *parts), order=-1)


def _gather(operands: list[Operand]) -> tuple[dict[Expression, Expression], dict[Expression, int]]:
    """What computes each expression that is needed, and how often it is read."""
    nodes: dict[Expression, Expression] = {}
    reads: dict[Expression, int] = {}
    waiting = [operand.expression for operand in reversed(operands)]
    while waiting:
        node = key = waiting.pop()
        reads[key] = reads.get(key, 0) + 1
        if key in nodes:
            continue
        if type(node) is Images and None in [record.steps for record in node.records]:
            node = _by_parts(node)
        nodes[key] = node
        if type(node) is Call:
            waiting += [a.expression for a in reversed(node.arguments) if type(a) is Operand]
    return nodes, reads


def _join(values: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[tuple[int, Layout]]]:
    """One tensor for each type, because each costs a file descriptor and an upload."""
    groups: dict[torch.dtype, list[torch.Tensor]] = {value.dtype: [] for value in values}
    ends, pieces = dict.fromkeys(groups, 0), []
    for value in values:
        dtype = value.dtype
        pieces.append(([*groups].index(dtype), Layout(value.shape, value.stride(), ends[dtype])))
        groups[dtype].append(value.reshape(-1))
        ends[dtype] += value.numel()
    return [torch.cat(group) for group in groups.values()], pieces


def _plan(
    operands: list[Operand], are_images: list[bool]
) -> tuple[list[Images], list[torch.Tensor], Program]:
    nodes, reads = _gather(operands)
    images = [node for node in nodes.values() if type(node) is Images]
    constants = [node for node in nodes.values() if type(node) is Constant]
    calls = [(key, node) for key, node in nodes.items() if type(node) is Call]
    calls.sort(key=lambda pair: pair[1].order)
    slots = {key: slot for slot, key in enumerate([*images, *constants, *(k for k, _ in calls)])}

    def read(operand: Operand) -> Read:
        reads[operand.expression] -= 1
        return Read(slots[operand.expression], operand.base, operand.view)

    instructions = []
    for _, call in calls:
        copies = call.mutates and reads[call.arguments[0].expression] > 1
        arguments = tuple([read(a) if type(a) is Operand else a for a in call.arguments])
        inputs = [a.expression for a in call.arguments if type(a) is Operand]
        finished = tuple([slots[node] for node in inputs if not reads[node]])
        instructions.append(Instruction(call.function, arguments, call.mutates, finished, copies))
    outputs = [
        Output(read(operand), is_image, reads[operand.expression] > 0)
        for operand, is_image in zip(operands, are_images, strict=True)
    ]
    joined, pieces = _join([constant.value for constant in constants])
    return images, joined, Program(pieces, instructions, outputs)


def plan(tensors: Sequence[Any]) -> tuple[list[Images], list[torch.Tensor], Program]:
    """What the engine must make for some deferred tensors, and what gives them from that.

    Returns:
        The images, which all have steps; constant tensors; and the program that takes both.
    """
    operands = [tensor.operand(is_output=True) for tensor in tensors]
    return _plan(operands, [isinstance(tensor, tv_tensors.Image) for tensor in tensors])


def evaluate(expression: Expression, base: Layout, blames: bool) -> torch.Tensor:
    """The memory that torch's loader would have had."""

    def pixels(images: Images) -> torch.Tensor:
        values = [record.force() if blames else record.compute() for record in images.records]
        return values[0][None] if len(values) == 1 else torch.stack(values)

    if type(expression) is Images:
        return base.arrange(pixels(expression).view(base.shape))
    images, constants, program = _plan([Operand(expression, base)], [False])
    return base.arrange(program.run([pixels(own) for own in images], constants)[0])
