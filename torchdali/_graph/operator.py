"""The base class of all operators."""

import copy
import inspect
from typing import Any, ClassVar

import numpy as np
from typing_extensions import Self, dataclass_transform

from torchdali._graph import branches, eager, scope
from torchdali._graph.arguments import REQUIRED, ArrayArgument, Field, collect_fields, suggestion
from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import Branch, DataNode, Node, as_node
from torchdali._graph.registry import OPERATORS
from torchdali._graph.schema import Schema
from torchdali._runtime.batch import Batch
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import ArgumentError, users_line
from torchdali._runtime.redaction import redact


@dataclass_transform(kw_only_default=True, eq_default=False)
class Operator(Schema):
    """An operator is declared once: annotated attributes are its arguments, ``run`` is its body.

    Called with graph nodes or constants, it adds a node to the graph. Called with tensors, it runs
    at once. Arguments may be given to the constructor or to the call. ``Schema`` lists the traits
    that a subclass may set.
    """

    fields: ClassVar[dict[str, Field]]

    def __init_subclass__(cls, path: str = "", aliases: tuple[str, ...] = ()) -> None:
        """Register the class as ``ops.<path>`` and, in snake case, in ``fn``."""
        super().__init_subclass__()
        cls.fields = collect_fields(cls)
        for trait in ("at_most_one_of", "exactly_one_of", "all_or_none_of"):
            groups = (group for base in cls.__mro__ for group in vars(base).get(trait, ()))
            setattr(cls, trait, tuple(dict.fromkeys(groups)))
        former = dict.fromkeys(cls.ignored_arguments)
        for base in reversed(cls.__mro__):
            former |= vars(base).get("former_arguments", {})
        cls.former_arguments = {old: new for old, new in former.items() if old not in cls.fields}
        cls.__signature__ = inspect.Signature(cls.parameters_of_signature())  # type: ignore[attr-defined]
        if path:
            cls.registered_as = path
            OPERATORS.update(dict.fromkeys((path, *aliases), cls))

    def __init__(self, *values: Any, **arguments: Any) -> None:
        super().__init__()
        if len(values) > len(self.positional):
            raise TypeError(f"{self.title()} takes its arguments by keyword")
        self._assign(dict(zip(self.positional, values, strict=False), **arguments))

    @classmethod
    def create(cls, *values: Any, **arguments: Any) -> Self:
        """The constructor, for code that does not know the class's arguments."""
        return cls(*values, **arguments)

    @classmethod
    def parameters_of_signature(cls) -> list[inspect.Parameter]:
        kinds = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [
            inspect.Parameter(
                name,
                kinds[name in cls.positional],
                default=field.default,
                annotation=field.annotation,
            )
            for name, field in cls.fields.items()
        ]

    def _assign(self, arguments: dict[str, Any]) -> None:
        for given, value in arguments.items():
            name = self.former_arguments.get(given, given)
            if name is None:
                continue
            if name not in self.fields:
                hint = suggestion(name, self.fields)
                raise TypeError(f"{self.title()} has no argument {name!r}. {hint}")
            if name != given and arguments.get(name) is not None and value is not None:
                raise ArgumentError(
                    f"{self.title()}: `{given}` is the old name of `{name}`; give one"
                )
            if value is not None and value is not DALIDataType.NO_TYPE:
                # Not setattr: an argument that is a module is not part of this one.
                vars(self)[name] = self.fields[name].accept(value, self.title())

    def extra_repr(self) -> str:
        given = ((name, repr(getattr(self, name))) for name in self.fields if self.has(name))
        return ", ".join(f"{name}={redact(text[:2000]):.80}" for name, text in given)

    def run(self, call: Call, *inputs: Any, **unused: Any) -> Any:
        """Compute the output batch, or a tuple of them. Must not change the operator."""
        raise NotImplementedError

    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        operator = copy.copy(self)
        operator._assign(arguments)
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        # DALI applies an operator to each of a list of nodes.
        sets = [i for i in inputs if isinstance(i, list) and i and isinstance(i[0], DataNode)]
        if len(lengths := {len(nodes) for nodes in sets}) > 1:
            raise ArgumentError(f"{self.title()}: the lists of inputs differ in length: {lengths}")
        if sets:
            columns = [i if any(i is s for s in sets) else [i] * len(sets[0]) for i in inputs]
            return [operator.record(*row) for row in zip(*columns, strict=True)]
        has_node = any(isinstance(value, DataNode) for value in (*inputs, *vars(operator).values()))
        if has_node or scope.current() or all(map(self._is_constant, inputs)):
            return operator.record(*inputs)
        operator._validate(len(inputs))
        return eager.run(operator, inputs, counter=self)

    def _is_constant(self, value: Any) -> bool:
        """Whether an input is one value for every sample of a pipeline, not data to run on."""
        if isinstance(value, list | tuple):
            return all(map(self._is_constant, value))
        is_number = isinstance(value, int | float | np.generic | ScalarConstant)
        return is_number or (self.generates and isinstance(value, np.ndarray))

    def record(self, *inputs: Any) -> Any:
        """Add a call of this operator to the graph. Returns its output nodes."""
        self._validate(len(inputs))
        nodes = [*map(as_node, inputs)]
        on_gpu = any(node.device == "gpu" for node in nodes[: self.data_inputs])
        device = self.device or ("gpu" if on_gpu and "gpu" in self.devices else "cpu")
        if on_gpu and device == "cpu" and self.moves_inputs:
            raise ArgumentError(
                f"{self.title()} runs on the CPU here, but its input is on the GPU; "
                "call .cpu() on the input, or leave `device` out"
            )
        arguments = {}
        for name, value in vars(self).items():
            if isinstance(value, ArrayArgument):
                arguments[name] = as_node(value.dense().cpu().numpy())
            elif isinstance(value, Batch) and not scope.is_debugging():
                raise TypeError(f"{self.title()}: `{name}` must be one constant or a DataNode")
            elif isinstance(value, Batch | DataNode):
                arguments[name] = as_node(value)
        # A node without dependencies, such as a reader, serves all samples wherever it is made.
        branch = scope.branch() if nodes or arguments or self.counts_samples else None
        nodes = [branches.narrow(node, branch) for node in nodes]
        arguments = {name: branches.narrow(node, branch) for name, node in arguments.items()}
        return self.add_node(nodes, device, branch, arguments)

    def add_node(
        self,
        inputs: list[DataNode],
        device: str,
        branch: Branch | None,
        arguments: dict[str, DataNode] | None = None,
    ) -> Any:
        node = Node(self, inputs, arguments or {}, device, users_line(), branch)
        if (pipeline := scope.current()) is not None:
            pipeline._record(node)
        outputs = [DataNode(node, index) for index in range(self.output_count())]
        return outputs if self.returns_list() else outputs[0] if outputs else None

    def _validate(self, input_count: int) -> None:
        least, most = len(self.inputs), len(self.inputs) + len(self.optional_inputs)
        if input_count < least or (input_count > most and not self.variadic):
            expected = str(least) if least == most else f"{least} to {most}"
            expected = f"{least} or more" if self.variadic else expected
            raise TypeError(f"{self.title()} takes {expected} input(s), but got {input_count}")
        for name, field in self.fields.items():
            if field.default is REQUIRED and not self.has(name):
                raise TypeError(f"{self.title()} needs the argument `{name}`")
        try:
            if self.device is not None and self.device not in self.devices:
                raise ValueError(f"`device` must be one of {self.devices}, but is {self.device!r}")
            self._check_groups()
            self.check()
        except ValueError as error:
            raise ArgumentError(f"{self.title()}: {error}") from None

    def _check_groups(self) -> None:
        for group in (*self.at_most_one_of, *self.exactly_one_of):
            if len(given := [*filter(self.has, group)]) > 1:
                raise ValueError(f"give either `{given[0]}` or `{given[1]}`, not both")
        for group in self.exactly_one_of:
            if not self.has(*group):
                raise ValueError(f"give either `{'` or `'.join(group)}`")
        for group in self.all_or_none_of:
            if self.has(*group) and not all(map(self.has, group)):
                raise ValueError(f"`{'` and `'.join(group)}` must be given together")
