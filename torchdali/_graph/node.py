"""The graph: operator calls, and the data that flows between them."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from torchdali._graph import scope
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.registry import OPERATORS
from torchdali._graph.schema import Schema
from torchdali._runtime.batch import Batch
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.tensors import TensorList, as_batch, wrap_batch

_serial_numbers = itertools.count()


@dataclass(eq=False)
class Node:
    """One call of an operator.

    Attributes:
        arguments: the arguments that have a value for each sample.
        device: "cpu", "gpu" or "mixed".
        origin: the file and line of the user's call, if the user made it.
        branch: the part of a conditional that it is in, whose samples alone it sees.
        results: in debug mode, its outputs; each is ``None`` if the branch has no samples.
        serial: grows with every node, so a node's inputs always have smaller ones.
    """

    operator: Schema
    inputs: list[DataNode]
    arguments: dict[str, DataNode]
    device: str
    origin: tuple[str, int] | None
    branch: Branch | None = None
    results: list[Batch | None] | None = None
    serial: int = field(default_factory=_serial_numbers.__next__)

    @property
    def name(self) -> str:
        return self.operator.name or f"__{type(self.operator).__name__}_{self.serial}"

    @property
    def dependencies(self) -> list[DataNode]:
        return [
            *self.inputs,
            *self.arguments.values(),
            *([self.branch.rows] if self.branch else []),
        ]

    @property
    def uses_gpu(self) -> bool:
        return self.device != "cpu" or self.operator.wants_gpu()

    def location(self) -> str:
        if self.origin is None:
            return ""
        filename, line = self.origin
        code = linecache.getline(filename, line).strip()
        return f'File "{filename}", line {line}' + (f"\n    {code}" if code else "")


@dataclass(eq=False)
class Branch:
    """The samples that take one way.

    Attributes:
        rows: says which samples of the ``parent`` branch are in this one.
    """

    parent: Branch | None
    rows: DataNode
    _taken: dict[tuple[int, int], DataNode] = field(default_factory=dict)


def _operand(value: Any) -> DataNode | ScalarConstant:
    if isinstance(value, DataNode | ScalarConstant):
        return value
    if isinstance(value, int | float | np.generic | np.ndarray) and np.ndim(value) == 0:
        return ScalarConstant(value)
    if value is None:
        raise TypeError("None cannot be combined with a DataNode; to test for None, use `is`")
    return as_node(value)


def as_node(value: Any) -> DataNode:
    """A constant has the same value for every sample. Debug mode also takes whole batches."""
    if isinstance(value, DataNode):
        return value
    if isinstance(value, Unusable):
        value.fail()
    if isinstance(value, ShapeList):
        return value.node
    if scope.is_debugging():
        is_list = isinstance(value, list) and value and hasattr(value[0], "shape")
        if is_list or isinstance(value, TensorList | Batch):
            batch = as_batch(value)
            device = "cpu" if batch.data.is_cpu else "gpu"
            return OPERATORS["_Given"].create(batch=[batch], device=device).record()
    return constant_node(value)


def holds_node(value: Any) -> bool:
    """Whether it is a node, or a container that has one near its start."""
    if isinstance(value, dict):
        value = [*itertools.islice(value.values(), 64)]
    if isinstance(value, list | tuple):
        return any(map(holds_node, value[:64]))
    return isinstance(value, DataNode)


class ShapeList(list[tuple[int, ...]]):
    """What ``DataNode.shape`` gives in debug mode. To operators it is a node."""

    def __init__(self, data: DataNode) -> None:
        super().__init__([] if (batch := data.get()) is None else batch.shape())
        self.node = data.shape(dtype=DALIDataType.INT64)


class Unusable:
    """What a variable holds after an ``if`` whose branches do not agree on it."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def fail(self, *unused: Any) -> NoReturn:
        raise self._error

    def __repr__(self) -> str:
        return f"<no value: {self._error}>"

    __getattr__ = __getitem__ = __iter__ = __call__ = __bool__ = __neg__ = fail
    __add__ = __sub__ = __mul__ = __truediv__ = __lt__ = __le__ = __gt__ = __ge__ = fail
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __ne__ = fail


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

    def get(self) -> Any:
        """In debug mode, the data as a tensor list; ``None`` in a branch that no sample takes."""
        if self._source.results is None:
            raise TypeError("a DataNode only has data in a pipeline with debug=True")
        batch = self._source.results[self._index]
        return None if batch is None else wrap_batch(batch)

    def shape(self, *, dtype: DALIDataType | None = None, device: str = "cpu") -> Any:
        """The shape of each sample. In debug mode, without arguments, a list of tuples."""
        if self._source.results is not None and dtype is None and device == "cpu":
            return ShapeList(self)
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
            "a DataNode has a value for each sample, so it is neither true nor false. `if`, `and`, "
            "`or` and `not` on nodes need @pipeline_def(enable_conditionals=True), and a function "
            "whose source can be read; `while` is not supported"
        )

    @classmethod
    def __torch_function__(cls, function: Any, *unused: Any, **more: Any) -> NoReturn:
        # For `tensor * node`, Python then goes on to __rmul__.
        raise TypeError(
            f"torch's {getattr(function, '__name__', function)} needs tensors, but got a DataNode; "
            "use fn.torch_module(node, module=...) or fn.torch_python_function"
        )

    def __getitem__(self, index: Any) -> DataNode:
        """Index each sample as in NumPy. Indices and the ends of ranges may be nodes."""
        return OPERATORS["_Subscript"].record_index(self, index)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self._source.operator.title()} has one output, which cannot be unpacked")

    def __repr__(self) -> str:
        data = "" if self._source.results is None else f", data={self.get()!r}"
        return f"DataNode(name={self.name!r}, device={self.device!r}{data})"
