"""Python's operators and subscripts, as calls that can be noted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from torchdali._dynamic.lazy.expression import Recording
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode, record_arithmetic
from torchdali._runtime.dtypes import to_dali_type


def _binary(symbol: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Arithmetic, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return self._arithmetic(symbol, *((other, self) if is_reflected else (self, other)))

    return method


def _unary(symbol: str) -> Callable[..., Any]:
    return lambda self: self._arithmetic(symbol, self)


class Arithmetic:
    """Gives tensors and batches Python's operators."""

    def _arithmetic(self, symbol: str, *terms: Any) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)
    __pow__, __rpow__ = _binary("**"), _binary("**", True)
    __and__, __rand__ = _binary("&"), _binary("&", True)
    __or__, __ror__ = _binary("|"), _binary("|", True)
    __xor__, __rxor__ = _binary("^"), _binary("^", True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")
    __neg__, __invert__, __abs__ = _unary("neg"), _unary("~"), _unary("abs")
    __hash__ = object.__hash__

    def __pos__(self) -> Self:
        return self


def _constant(term: Any) -> ScalarConstant | None:
    if isinstance(term, np.generic):
        return ScalarConstant(term.item(), to_dali_type(term.dtype))
    if isinstance(term, float) or (isinstance(term, int) and abs(term) < 2**31):
        return ScalarConstant(term)
    return term if isinstance(term, ScalarConstant) else None


def arithmetic(symbol: str, terms: Sequence[Any]) -> tuple[Recording, list[Any]]:
    """The call, and the terms that it takes as data. At least one has to be."""
    constants, data = [*map(_constant, terms)], [*terms]
    if all(constant is not None for constant in constants):
        data[0], constants[0] = constants[0], None

    def record(*nodes: DataNode) -> DataNode:
        remaining = iter(nodes)
        return record_arithmetic(symbol, *(next(remaining) if c is None else c for c in constants))

    operands = [term for term, constant in zip(data, constants, strict=True) if constant is None]
    return Recording((symbol, repr(constants)), record), operands


def _placed(index: Any, operands: list[Any]) -> Any:
    """An operand is added to ``operands``, and replaced by a list that holds its place."""
    if isinstance(index, slice):
        return slice(*(_placed(end, operands) for end in (index.start, index.stop, index.step)))
    if isinstance(index, Arithmetic | np.ndarray | torch.Tensor):
        operands.append(index)
        return [len(operands)]
    if isinstance(index, list):
        raise TypeError(f"a subscript takes integers and ranges, but got {index!r:.80}")
    return index


def _filled(index: Any, nodes: Sequence[DataNode]) -> Any:
    if isinstance(index, slice):
        return slice(*(_filled(end, nodes) for end in (index.start, index.stop, index.step)))
    return nodes[index[0]] if isinstance(index, list) else index


def subscript(entries: tuple[Any, ...]) -> tuple[Recording, list[Any]]:
    """The call, and the indices that it takes as data, after what is indexed."""
    operands: list[Any] = []
    places = [_placed(entry, operands) for entry in entries]

    def record(*nodes: DataNode) -> DataNode:
        return nodes[0][tuple(_filled(place, nodes) for place in places)]

    return Recording(("[]", repr(places)), record), operands
