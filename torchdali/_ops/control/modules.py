"""Operators that hand whole stacks of samples to torch code."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._ops.control.channels import call_with_channels_last
from torchdali._ops.control.functions import UserCode
from torchdali._runtime.batch import Batch


def inherit_layout(output: Batch, source: Batch) -> Batch:
    """Tensors have no layout, so one of the same rank is taken to have kept it."""
    keeps = not output.layout and output.ndim == source.ndim
    return output.with_layout(source.layout) if keeps else output


class _OfStacks(UserCode):
    sample_rank = 3

    def process(self, call: Call, rows: Any, layout: str, *stacks: torch.Tensor) -> Any:
        """``rows`` indexes the samples that are in the stacks. ``layout`` is the first input's."""
        raise NotImplementedError

    def _stack_outputs(self, call: Call, rows: Any, inputs: Sequence[Batch]) -> list[Batch]:
        given = (batch.dense() for batch in inputs)
        stacks = self.each_output(self.process(call, rows, inputs[0].layout, *given))
        for stack in stacks:
            if not isinstance(stack, torch.Tensor) or stack.shape[:1] != (len(inputs[0]),):
                found = list(stack.shape) if isinstance(stack, torch.Tensor) else type(stack)
                raise ValueError(f"expected a tensor of {len(inputs[0])} samples, but got {found}")
        # A module may return a buffer that it writes again for the next batch.
        copies = [stack.detach().clone(memory_format=torch.contiguous_format) for stack in stacks]
        return [*map(Batch.from_dense, copies)]

    def _results(self, call: Call, *inputs: Batch) -> Sequence[Batch]:
        if all(batch.is_uniform for batch in inputs):
            batches = self._stack_outputs(call, slice(None), inputs)
        else:
            shapes = np.concatenate([batch.shapes for batch in inputs], axis=1)
            kinds = np.unique(shapes, axis=0, return_inverse=True)[1].ravel()
            groups = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
            parts = [self._stack_outputs(call, g, [b.take(g) for b in inputs]) for g in groups]
            order = np.concatenate(groups).argsort()
            batches = [Batch.concatenate(column).take(order) for column in zip(*parts, strict=True)]
        return [inherit_layout(batch, inputs[0]) for batch in batches]


class TorchModule(_OfStacks, path="TorchModule"):
    """Calls an ``nn.Module`` with the samples stacked along a first axis, without gradients.

    A ragged batch takes one call for each of its shapes. The module runs on a background thread
    and on the pipeline's stream, and its weights must be on the data's device. torchvision's
    transforms get HWC images as CHW, and their results are HWC again.

    Args:
        output_layouts: by default the first input's layout, if the rank is the same.
    """

    module: Callable[..., Any]

    def __init__(self, module: Any = None, **arguments: Any) -> None:
        super().__init__(**arguments | {"module": module})

    def process(self, call: Call, rows: Any, layout: str, *stacks: torch.Tensor) -> Any:
        if layout.endswith("HWC"):
            return call_with_channels_last(self.module, *stacks)
        return self.module(*stacks)


class CustomOperator(_OfStacks):
    """The base class for your own operators, which then work like those in ``ops``.

    Annotate the arguments as class attributes, and define ``compute``. An argument whose type
    includes ``DataNode`` may differ between samples, and is passed to ``compute`` by name as a
    tensor with one row for each sample. The others are attributes of ``self``.
    """

    def title(self) -> str:
        return type(self).__name__

    def compute(self, *stacks: torch.Tensor, **arguments: torch.Tensor) -> Any:
        """From a stack of samples for each input to one for each output; see ``torch_module``."""
        raise NotImplementedError(f"{self.title()} must define `compute`")

    def process(self, call: Call, rows: Any, layout: str, *stacks: torch.Tensor) -> Any:
        arguments = {}
        for name, field in self.fields.items():
            if name in call.arguments:
                arguments[name] = call.arguments[name].take(rows).to(call.device).dense()
            elif field.varies and (value := getattr(self, name)) is not None:
                dtype = torch.float32 if np.asarray(value).dtype.kind == "f" else None
                constant = torch.tensor([value], dtype=dtype, device="cpu")
                constant = Batch.from_dense(constant).to(call.device).dense()
                arguments[name] = constant.expand(len(stacks[0]), *constant.shape[1:])
        return self.compute(*stacks, **arguments)
