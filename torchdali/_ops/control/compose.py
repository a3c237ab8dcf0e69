"""Several steps as one."""

from collections.abc import Callable, Iterable
from typing import Any

from PIL.Image import Image
from torch import nn

from torchdali._graph import eager, scope
from torchdali._graph.conditionals.conversion import convert
from torchdali._graph.node import holds_node
from torchdali._graph.operator import Operator
from torchdali._ops.control.channels import torchvisions_name
from torchdali._ops.control.modules import TorchModule, inherit_layout
from torchdali._runtime.batch import Batch


def _uses_operators(step: nn.Module) -> bool:
    return any(isinstance(part, Operator | Compose) for part in step.modules())


class Compose(nn.Module):
    """Calls steps in turn, on tensors or on graph nodes. Each gets the outputs of the one before.

    A step is an operator, a function or module that calls operators, or any other ``nn.Module``,
    which runs as in ``fn.torch_module``. Keyword arguments of a call go to the first step.
    """

    def __init__(self, op_list: Iterable[Callable[..., Any]]) -> None:
        super().__init__()
        self._steps = list(op_list)
        for index, step in enumerate(self._steps):
            if not callable(step) or isinstance(step, type):
                raise TypeError(f"step {index} must be an operator, module or function: {step!r}")
            if isinstance(step, nn.Module):
                self.add_module(str(index), step)

    def _flat_steps(self) -> list[Callable[..., Any]]:
        steps: list[Callable[..., Any]] = []
        for step in self._steps:
            if isinstance(step, Compose):
                steps += step._flat_steps()
            elif torchvisions_name(step) or (
                isinstance(step, nn.Module) and not _uses_operators(step)
            ):
                steps.append(TorchModule(step))
            else:
                steps.append(step)
        return steps

    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        steps, values = self._flat_steps(), [*inputs]
        if not inputs or scope.current() or holds_node([*inputs, *arguments.values()]):
            result = inputs[0] if len(inputs) == 1 else values
            for step in steps:
                result, arguments = convert(step)(*values, **arguments), {}
                values = [*result] if _has_several_outputs(step, result) else [result]
            return result
        # Batches keep their layouts from one step to the next, which tensors would not.
        ranks = (step.sample_rank for step in steps if isinstance(step, Operator))
        packaging = eager.Packaging.of(inputs[0], next(ranks, 3))
        values = [*map(packaging.batch, inputs)]
        first = inputs[0][0] if packaging is eager.Packaging.LIST and inputs[0] else inputs[0]
        if isinstance(first, Image) and values[0].ndim == 3:
            values[0] = values[0].with_layout("HWC")
        for step in steps:
            if isinstance(step, Operator):
                result = step(*values, **arguments)
                values = [result] if isinstance(result, Batch) else result
            else:
                result = step(*map(packaging.restore, values), **arguments)
                first, outputs = values[0], result if isinstance(result, tuple) else [result]
                values = [inherit_layout(packaging.batch(output), first) for output in outputs]
            arguments = {}
        results = [*map(packaging.restore, values)]
        return results[0] if len(results) == 1 else results


def _has_several_outputs(step: Any, result: Any) -> bool:
    """An operator with one output returns a list too, if it was applied to a list of nodes."""
    return step.returns_list() if isinstance(step, Operator) else isinstance(result, tuple | list)
