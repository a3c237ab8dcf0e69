"""Runs an operator at once, on tensors."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch

from torchdali._graph.call import Call
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.schema import Schema
from torchdali._runtime import hardware, profile
from torchdali._runtime.batch import Batch
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import Tensor, TensorList, as_batch, wrap_batch
from torchdali._runtime.workspace import CPU, Workspace, accelerator


@functools.cache
def _workspace(device: torch.device, process: int) -> Workspace:
    # A forked process has none of its parent's threads, so it needs a workspace of its own.
    return Workspace(device, torch.get_num_threads())


def shared_workspace(device: torch.device) -> Workspace:
    return _workspace(device, os.getpid())


def seed_from_torch(generator: torch.Generator | None = None) -> int:
    """One draw from torch's generator, so that eager calls follow ``torch.manual_seed``."""
    return int(torch.randint(2**62, (), generator=generator, device=CPU))


class Packaging(Enum):
    """How the user passes samples, and gets them back."""

    SAMPLE, STACK, LIST, TENSOR_LIST, BATCH = range(5)

    @classmethod
    def of(cls, value: Any, sample_rank: int | None) -> Packaging:
        if isinstance(value, Batch | TensorList):
            return cls.BATCH if isinstance(value, Batch) else cls.TENSOR_LIST
        if isinstance(value, list | tuple):
            return cls.LIST
        return cls.STACK if as_tensor(value).ndim > (sample_rank or 64) else cls.SAMPLE

    def batch(self, value: Any) -> Batch:
        if self is not Packaging.SAMPLE:
            return as_batch(value)
        layout = value.layout() if isinstance(value, Tensor) else ""
        return Batch.from_dense(as_tensor(value)[None], layout)

    def restore(self, batch: Batch) -> Any:
        if self in (Packaging.BATCH, Packaging.TENSOR_LIST):
            return batch if self is Packaging.BATCH else wrap_batch(batch)
        if self is Packaging.STACK:
            return batch.dense()
        return batch.samples() if self is Packaging.LIST else batch.samples()[0]


def _repeated(value: float | ScalarConstant, count: int) -> Batch:
    constant = value if isinstance(value, ScalarConstant) else ScalarConstant(value)
    dtype = to_torch_type(constant.dtype)
    return Batch.from_dense(torch.full((count,), constant.value, dtype=dtype, device=CPU))


def run(operator: Schema, inputs: Sequence[Any], counter: Schema) -> Any:
    """Results come in the packaging of the first input.

    ``counter`` is the module that the user holds. It counts the samples of a seeded operator.
    """
    packaging = Packaging.of(inputs[0], operator.sample_rank)
    batches = [packaging.batch(inputs[0])]
    for value in inputs[1:]:
        is_number = isinstance(value, int | float | ScalarConstant)
        batches.append(_repeated(value, len(batches[0])) if is_number else packaging.batch(value))
    if len(sizes := {*map(len, batches)}) > 1:
        raise ArgumentError(f"{operator.title()}: the inputs differ in batch size: {sorted(sizes)}")
    device = CPU if operator.device == "cpu" or operator.devices == ("cpu",) else batches[0].device
    if operator.device in ("gpu", "mixed") and device.type == "cpu":
        device = hardware.apples_gpu() or accelerator(None)
    target = device
    if profile.of(device).route is profile.Route.HOST:
        device = CPU
    key = 0, 0
    if operator.seed is not None and operator.seed >= 0:
        key = operator.seed, vars(counter).get("_samples_seen", 0)
        vars(counter)["_samples_seen"] = key[1] + len(batches[0])
    elif operator.is_random:
        key = seed_from_torch(), 0
    arguments = {name: value for name, value in vars(operator).items() if isinstance(value, Batch)}
    call = Call(operator, len(batches[0]), device, shared_workspace(device), arguments, key)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        outputs = call.execute(batches if target == device else [b.to(CPU) for b in batches])
    if target != device:
        outputs = [output.to(target) for output in outputs]
    results = [*map(packaging.restore, outputs)]
    return results if operator.returns_list() else results[0] if results else None
