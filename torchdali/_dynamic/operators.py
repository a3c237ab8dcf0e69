"""The operators as functions on tensors and batches."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchdali._dynamic import dtypes
from torchdali._dynamic.devices import DeviceLike, as_device
from torchdali._dynamic.lazy.expression import Recording
from torchdali._dynamic.rng import RNG, get_default_rng
from torchdali._dynamic.tensors import Batch, Operand, Tensor, apply, as_operand
from torchdali._engine.settings import require_count
from torchdali._graph.arguments import Field, describe
from torchdali._graph.node import DataNode
from torchdali._graph.operator import Operator
from torchdali._graph.registry import OPERATORS
from torchdali._runtime.enums import DALIDataType

# Files may change at any time, so these cannot wait until a result is needed.
_USE_FILES = "io.file.Read", "DumpImage"
_TYPES = type, str, np.dtype
# These are for pipelines.
_NO_ARGUMENTS = "name", "seed", "preserve", "bytes_per_sample_hint"


def constant(name: str, value: Any) -> Any:
    """An argument in a form that the user cannot change, and that ``repr`` shows in full."""
    if isinstance(value, Batch):
        raise TypeError(f"`{name}` must be the same for all samples, but is a batch")
    if isinstance(value, dtypes.DType) or (name == "dtype" and isinstance(value, _TYPES)):
        return dtypes.type_id(value)
    if isinstance(value, Tensor):
        value = value._read().dense()[0]
    if isinstance(value, np.ndarray | torch.Tensor):
        return tuple(value.reshape(-1).tolist()) if value.ndim else value.item()
    if isinstance(value, list | tuple):
        return tuple(v if type(v) in (str, int, float) else constant(name, v) for v in value)
    return value.item() if isinstance(value, np.generic) else value


def _field(kind: type[Operator], name: str) -> Field | None:
    return kind.fields.get(kind.former_arguments.get(name) or name)


def _is_data(value: Any) -> bool:
    """Whether an argument that may differ between samples is best given as an operand."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], list | tuple | np.ndarray)
    return isinstance(value, Operand) or getattr(value, "ndim", 0) > 1


def _fitted(value: Any, field: Field | None) -> Any:
    """Where an argument takes whole numbers, DALI rounds data and truncates Python's floats."""
    kinds = describe(field.annotation) if field is not None and field.varies else ""
    if "int" not in kinds or "float" in kinds:
        return value
    if isinstance(value, DataNode):
        return OPERATORS["Cast"].create(dtype=DALIDataType.INT32).record(value)
    if isinstance(value, tuple):
        return tuple(_fitted(item, field) for item in value)
    return int(value) if isinstance(value, float) else value


def fitted(kind: type[Operator], arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: _fitted(value, _field(kind, name)) for name, value in arguments.items()}


def placement(kind: type[Operator], device: DeviceLike | None) -> tuple[str | None, int | None]:
    """An operator's ``device`` argument, and the number of its GPU."""
    if device is None:
        return None, None
    where = as_device("gpu" if isinstance(device, str) and device == "mixed" else device)
    is_mixed = where.device_type == "gpu" and "mixed" in kind.devices and "gpu" not in kind.devices
    return "mixed" if is_mixed else where.device_type, where.device_id


def call(
    kind: type[Operator],
    /,
    *inputs: Any,
    batch_size: int | None = None,
    device: DeviceLike | None = None,
    **arguments: Any,
) -> Any:
    if batch_size is not None:
        require_count("batch_size", batch_size)
    rng = (arguments.pop("rng", None) or get_default_rng()) if kind.is_random else None
    if "seed" in arguments or not isinstance(rng, RNG | None):
        raise TypeError("dynamic mode takes no `seed`; give a random operator rng=random.RNG(seed)")
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    operands, count = [*map(as_operand, inputs)], len(inputs)
    constants: dict[str, Any] = {}
    varying: list[str] = []
    for name, value in arguments.items():
        if (field := _field(kind, name)) and field.varies and _is_data(value):
            operands.append(as_operand(value))
            varying.append(name)
        elif value is not None:
            constants[name] = constant(name, value)
    constants["device"], gpu = placement(kind, device)

    def record(*nodes: DataNode) -> Any:
        given = constants | dict(zip(varying, nodes[count:], strict=True))
        return kind.create(**fitted(kind, given)).record(*nodes[:count])

    if uses_files := kind.registered_as in _USE_FILES:
        for operand in operands:  # Calls that lead back to a reader would be run ahead.
            operand.evaluate()
    key = kind, repr(constants), *varying
    result = apply(Recording(key, record), operands, batch_size, gpu, rng._draw if rng else None)
    return result.evaluate() if uses_files else result


def as_function(
    kind: type[Operator], signature: inspect.Signature, module: str, name: str
) -> Callable[..., Any]:
    """``signature`` is that of the function in ``fn``."""

    def function(*inputs: Any, **arguments: Any) -> Any:
        return call(kind, *inputs, **arguments)

    kept = [p for p in signature.parameters.values() if p.name not in _NO_ARGUMENTS]
    added = [
        inspect.Parameter(extra, inspect.Parameter.KEYWORD_ONLY, default=None)
        for extra in ["batch_size", *["rng"] * kind.is_random]
    ]
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = module, kind.__doc__
    function.__signature__ = signature.replace(parameters=kept + added)  # type: ignore[attr-defined]
    return function
