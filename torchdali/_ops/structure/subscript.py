"""Indexing nodes with square brackets."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._ops.structure.base import Structural, fused_crop, with_new_axes
from torchdali._ops.structure.copying.strided import copy_strided
from torchdali._runtime.batch import Batch, dense_strides
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import type_name
from torchdali._runtime.errors import ArgumentError, require

# Beyond any extent, and small enough to add.
_FAR = 1 << 61


@dataclass(frozen=True)
class _NewAxis:
    """In a subscript, an axis of extent 1. ``newaxis("C")`` also gives it a name in the layout."""

    name: str | None = None

    def __call__(self, name: str | None = None) -> _NewAxis:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"the name of a new axis must be a string, but is {name!r}")
        if name is not None and len(name) != 1:
            raise ValueError(f"the name of a new axis must be one character, but is {name!r}")
        return _NewAxis(name)


newaxis = _NewAxis()


@dataclass(frozen=True)
class _Input:
    """Stands for a node, by its place among the inputs after the first."""

    place: int


def _number(value: Any, nodes: list[DataNode]) -> int | _Input:
    if isinstance(value, DataNode):
        nodes.append(value)
        return _Input(len(nodes) - 1)
    if isinstance(value, ScalarConstant):
        return _number(value.value, nodes)
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(
            f"a subscript takes integers, DataNodes and ranges of them, but got {value!r:.200}"
        ) from None
    return max(-_FAR, min(number, _FAR))


def _integers(batch: Batch) -> np.ndarray:
    if batch.dtype.is_floating_point or batch.dtype == torch.bool:
        raise TypeError(f"an index must be an integer, but is {type_name(batch.dtype)}")
    require(
        batch.sizes == 1,
        lambda i: f"an index must be a scalar, but has the shape {batch.shapes[i].tolist()}",
    )
    values = batch.elements()
    if values.itemsize == 8:
        values = np.minimum(values, values.dtype.type(_FAR))
    return np.maximum(values.astype(np.int64), -_FAR)


def _position(index: Any, extent: np.ndarray, axis: int) -> np.ndarray:
    place = index + extent * (index < 0)
    require(
        (place >= 0) & (place < extent),
        lambda i: (
            f"the index {np.broadcast_to(index, extent.shape)[i]} is out of range "
            f"for axis {axis} of length {extent[i]}"
        ),
    )
    return place


def _span(start: Any, stop: Any, step: Any, extent: np.ndarray) -> tuple[Any, np.ndarray]:
    """The first index and the length of a range, by Python's rules."""
    backwards = step < 0
    low, high = -1 * backwards, extent - backwards

    def bound(index: Any, forwards: Any, in_reverse: Any) -> Any:
        if index is None:
            return np.where(backwards, in_reverse, forwards)
        return np.minimum(np.maximum(index + extent * (index < 0), low), high)

    first = bound(start, low, high)
    return first, np.maximum(-((first - bound(stop, high, low)) // step), 0)


class Subscript(Structural, path="_Subscript"):
    """``DataNode.__getitem__``. Its entries are numbers, slices, new axes and one ``...``."""

    entries: Any

    variadic = True
    data_inputs = 1
    known_as = "the subscript"

    @classmethod
    def record_index(cls, node: DataNode, index: Any) -> DataNode:
        nodes: list[DataNode] = []
        entries: list[Any] = []
        for entry in index if isinstance(index, tuple) else (index,):
            if isinstance(entry, slice):
                ends = entry.start, entry.stop, entry.step
                entries.append(slice(*(e if e is None else _number(e, nodes) for e in ends)))
            elif entry is None or entry is ... or isinstance(entry, _NewAxis):
                entries.append(entry or newaxis)
            else:
                entries.append(_number(entry, nodes))
        if entries.count(...) > 1:
            raise ArgumentError("a subscript can have only one `...`")
        if len({e.name is None for e in entries if isinstance(e, _NewAxis)}) > 1:
            raise ArgumentError("name all the new axes of a subscript, or none")
        return cls.create(entries=tuple(entries)).record(node, *nodes)

    def _spelled_out(self, rank: int) -> list[Any]:
        """The entries, with one for each axis of the input."""
        entries = [*self.entries] if ... in self.entries else [*self.entries, ...]
        given = sum(not isinstance(entry, _NewAxis) for entry in entries) - 1
        if given > rank:
            raise ValueError(f"there are too many indices ({given}) for {rank}-D samples")
        rest = entries.index(...)
        return [*entries[:rest], *[slice(None)] * (rank - given), *entries[rest + 1 :]]

    def run(self, call: Call, data: Batch | Deferred, *inputs: Batch) -> Deferred:
        numbers = [_integers(batch) for batch in inputs]

        def value(entry: Any) -> Any:
            return numbers[entry.place] if isinstance(entry, _Input) else entry

        entries, extents = self._spelled_out(data.ndim), data.shapes
        rank = sum(isinstance(entry, slice | _NewAxis) for entry in entries)
        shapes, strides = np.ones((2, len(data), rank), np.int64)
        start, source_strides = np.zeros_like(extents), dense_strides(extents)
        layout, names, new_axes, place, axis = "", "", [], 0, 0
        is_window = rank == len(entries) == data.ndim
        for entry in entries:
            if isinstance(entry, _NewAxis):
                names += entry.name or ""
                new_axes.append(place)
                place += 1
                continue
            extent = extents[:, axis]
            if isinstance(entry, slice):
                size, stride = extent, source_strides[:, axis]
                step = 1 if entry.step is None else value(entry.step)
                if entry.step is not None:
                    require(np.broadcast_to(step != 0, len(data)), lambda i: "a step cannot be 0")
                    stride, is_window = stride * np.clip(step, -extent, extent), False
                if entry != slice(None):
                    start[:, axis], size = _span(
                        value(entry.start), value(entry.stop), step, extent
                    )
                shapes[:, place], strides[:, place] = size, stride
                layout += data.layout[axis : axis + 1]
                place += 1
            else:
                start[:, axis] = _position(value(entry), extent, axis)
            axis += 1
        if is_window and (view := fused_crop(data, start, shapes)) is not None:
            return view
        layout = with_new_axes(layout, rank - len(new_axes), new_axes, names)
        offsets = np.einsum("na,na->n", start, source_strides)
        chain = copy_strided(Chain.of(data, call.workspace), shapes, strides, offsets)
        return chain.reshape(shapes, layout)
