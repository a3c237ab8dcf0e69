"""Runs an operator at once, on tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from torchdali._core.batch import Batch
from torchdali._core.interop import as_tensor
from torchdali._core.tensors import Tensor, TensorList, as_batch, wrap_batch
from torchdali._core.workspace import CPU, Workspace, accelerator
from torchdali._graph.call import Call

if TYPE_CHECKING:
    from torchdali._graph.operator import Operator


@functools.cache
def _workspace(device: torch.device, process: int) -> Workspace:
    # A forked process has none of its parent's threads, so it needs a workspace of its own.
    return Workspace(device, torch.get_num_threads())


def shared_workspace(device: torch.device) -> Workspace:
    return _workspace(device, os.getpid())


def seed_from_torch() -> int:
    """One draw from torch's generator, so that eager calls follow ``torch.manual_seed``."""
    return int(torch.randint(2**62, (), device=CPU))


def run(operator: Operator, inputs: Sequence[Any], counter: Operator) -> Any:
    """Results come in the form of the first input: one sample, a stack, a list or a tensor list.

    ``counter`` is the module that the user holds. It counts the samples of a seeded operator.
    """
    first = inputs[0]
    is_batch = isinstance(first, TensorList | list | tuple)
    is_stack = not is_batch and as_tensor(first).ndim > (operator.sample_rank or 64)
    if is_batch or is_stack:
        batches = [as_batch(value) for value in inputs]
    else:
        layouts = [value.layout() if isinstance(value, Tensor) else "" for value in inputs]
        batches = [
            Batch.from_dense(as_tensor(v)[None], s) for v, s in zip(inputs, layouts, strict=True)
        ]

    device = CPU if operator.device == "cpu" or operator.devices == ("cpu",) else batches[0].device
    if operator.device in ("gpu", "mixed") and device.type != "cuda":
        device = accelerator(None)
    key = 0, 0
    if operator.seed is not None and operator.seed >= 0:
        key = operator.seed, vars(counter).get("_samples_seen", 0)
        vars(counter)["_samples_seen"] = key[1] + len(batches[0])
    elif operator.is_random:
        key = seed_from_torch(), 0
    arguments = {name: value for name, value in vars(operator).items() if isinstance(value, Batch)}
    call = Call(operator, len(batches[0]), device, shared_workspace(device), arguments, key)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        outputs = call.execute(batches)

    results: list[Any]
    if isinstance(first, TensorList):
        results = [wrap_batch(output) for output in outputs]
    elif is_batch:
        results = [output.samples() for output in outputs]
    else:
        results = [output.dense() if is_stack else output.samples()[0] for output in outputs]
    return results if operator.returns_list() else results[0]
