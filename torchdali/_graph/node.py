"""The graph: operator calls, and the data that flows between them."""

from __future__ import annotations

import itertools
import linecache
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from torchdali._core.enums import DALIDataType
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.registry import OPERATORS

if TYPE_CHECKING:
    from torchdali._graph.operator import Operator

_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), torch.nn.__file__)
)
_serial_numbers = itertools.count()


def users_line() -> tuple[str, int]:
    """The file and line of the innermost caller outside this library."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


@dataclass(eq=False)
class Node:
    """One call of an operator.

    Attributes:
        arguments: the arguments that have a value for each sample.
        device: "cpu", "gpu" or "mixed".
        origin: the file and line of the user's call, if the user made it.
        serial: grows with every node, so a node's inputs always have smaller ones.
    """

    operator: Operator
    inputs: list[DataNode]
    arguments: dict[str, DataNode]
    device: str
    origin: tuple[str, int] | None
    serial: int = field(default_factory=_serial_numbers.__next__)

    @property
    def name(self) -> str:
        return self.operator.name or f"__{type(self.operator).__name__}_{self.serial}"

    @property
    def dependencies(self) -> list[DataNode]:
        return [*self.inputs, *self.arguments.values()]

    def location(self) -> str:
        if self.origin is None:
            return ""
        filename, line = self.origin
        code = linecache.getline(filename, line).strip()
        return f'File "{filename}", line {line}' + (f"\n    {code}" if code else "")


def _operand(value: Any) -> DataNode | ScalarConstant:
    if isinstance(value, DataNode | ScalarConstant):
        return value
    if isinstance(value, int | float | np.generic | np.ndarray) and np.ndim(value) == 0:
        return ScalarConstant(value)
    if value is None:
        raise TypeError("None cannot be combined with a DataNode; to test for None, use `is`")
    return constant_node(value)


def constant_node(value: Any, **arguments: Any) -> DataNode:
    return OPERATORS["_Constant"].create(value=value, **arguments).record()


def record_arithmetic(symbol: str, *values: Any) -> DataNode:
    operands = [_operand(value) for value in values]
    nodes = [operand for operand in operands if isinstance(operand, DataNode)]
    scalars = tuple(None if isinstance(operand, DataNode) else operand for operand in operands)
    return OPERATORS["_Arithmetic"].create(symbol=symbol, scalars=scalars).record(*nodes)


def _arithmetic(symbol: str, reflected: bool = False) -> Callable[..., DataNode]:
    return lambda *values: record_arithmetic(symbol, *(values[::-1] if reflected else values))


class DataNode:
    """A batch that does not exist yet: an output of an operator in a pipeline's graph.

    Attributes:
        device: "cpu" or "gpu".
    """

    def __init__(self, source: Node, index: int) -> None:
        self._source, self._index = source, index
        self.name = source.name + (f"[{index}]" if source.operator.output_count() > 1 else "")
        self.device = "cpu" if source.device == "cpu" else "gpu"

    def gpu(self) -> DataNode:
        """This data on the GPU."""
        return self._on("gpu")

    def cpu(self) -> DataNode:
        """This data on the host."""
        return self._on("cpu")

    def _on(self, device: str) -> DataNode:
        if self.device == device:
            return self
        return OPERATORS["_Transfer"].create(device=device).record(self)

    def shape(self, *, dtype: DALIDataType | None = None, device: str = "cpu") -> DataNode:
        """The shape of each sample."""
        return OPERATORS["_Shape"].create(dtype=dtype, device=device).record(self)

    def property(self, key: str, *, device: str = "cpu") -> DataNode:
        """The same as ``fn.get_property``."""
        return OPERATORS["GetProperty"].create(key=key, device=device).record(self)

    def source_info(self, *, device: str = "cpu") -> DataNode:
        """The name of each sample's file, as bytes."""
        return self.property("source_info", device=device)

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __and__, __rand__ = _arithmetic("&"), _arithmetic("&", True)
    __or__, __ror__ = _arithmetic("|"), _arithmetic("|", True)
    __xor__, __rxor__ = _arithmetic("^"), _arithmetic("^", True)
    __lshift__, __rlshift__ = _arithmetic("<<"), _arithmetic("<<", True)
    __rshift__, __rrshift__ = _arithmetic(">>"), _arithmetic(">>", True)
    __lt__, __le__ = _arithmetic("<"), _arithmetic("<=")
    __gt__, __ge__ = _arithmetic(">"), _arithmetic(">=")
    __eq__, __ne__ = _arithmetic("=="), _arithmetic("!=")  # type: ignore[assignment]
    __neg__, __invert__, __abs__ = _arithmetic("neg"), _arithmetic("~"), _arithmetic("abs")
    __hash__ = object.__hash__
    # Makes `array * node` come to __rmul__ instead of building an array of nodes.
    __array_ufunc__ = None

    def __pos__(self) -> DataNode:
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a DataNode has no value while the graph is defined, and `if`, `and`, `or` and `not` "
            "on nodes are not supported; combine masks with `&`, `|` and `*` instead"
        )

    def __getitem__(self, index: Any) -> DataNode:
        """Index each sample as in NumPy. Indices and the ends of ranges may be nodes."""
        subscript: Any = OPERATORS["_Subscript"]
        return subscript.record_index(self, index)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self._source.operator.title()} has one output, which cannot be unpacked")

    def __repr__(self) -> str:
        return f"DataNode(name={self.name!r}, device={self.device!r})"
