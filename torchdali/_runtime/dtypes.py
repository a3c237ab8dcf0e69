"""Element types in DALI's, torch's and NumPy's terms, and DALI's rule for converting values."""

from typing import Any

import numpy as np
import torch

from torchdali._runtime.enums import DALIDataType

_NUMERIC = [kind for kind in DALIDataType if DALIDataType.UINT8 <= kind <= DALIDataType.BOOL]
_NAMES = {kind: kind.name.lower() for kind in _NUMERIC} | {DALIDataType.FLOAT: "float32"}
TORCH_TYPES: dict[DALIDataType, torch.dtype] = {k: getattr(torch, v) for k, v in _NAMES.items()}
_FROM_TORCH = {dtype: dali for dali, dtype in TORCH_TYPES.items()}
_FROM_NAME = {name: dali for dali, name in _NAMES.items()}
# NumPy lacks these names, or means other types by them.
_DALIS_NAMES = {"float": "float32", "byte": "uint8", "sbyte": "int8", "boolean": "bool"}


def to_torch_type(dtype: DALIDataType | torch.dtype) -> torch.dtype:
    """The torch dtype for a DALI type."""
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype not in TORCH_TYPES:
        raise TypeError(f"{dtype} is not a type of tensor element")
    return TORCH_TYPES[dtype]


def to_numpy_type(dali_type: DALIDataType | torch.dtype) -> type[np.generic]:
    """The NumPy scalar type for a DALI type."""
    return np.dtype(type_name(to_torch_type(dali_type))).type


def to_dali_type(framework_type: Any) -> DALIDataType:
    """The DALI type for a torch dtype, a NumPy dtype or the name of either."""
    if isinstance(framework_type, DALIDataType):
        return framework_type
    if isinstance(framework_type, torch.dtype):
        found = _FROM_TORCH.get(framework_type)
    elif isinstance(framework_type, str) or framework_type is float:
        name = framework_type.removeprefix("torch.") if isinstance(framework_type, str) else "float"
        found = _FROM_NAME.get(np.dtype(_DALIS_NAMES.get(name, name)).name)
    else:
        found = None if framework_type is None else _FROM_NAME.get(np.dtype(framework_type).name)
    if found is None:
        raise TypeError(f"{framework_type} is not supported; use one of {', '.join(_FROM_NAME)}")
    return found


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def convert(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert as DALI does: round half away from zero, and saturate instead of wrapping."""
    if values.dtype == dtype:
        return values
    if dtype == torch.float16:
        limit = torch.finfo(dtype).max
        return values.to(torch.float32).clamp(-limit, limit).to(dtype)
    if dtype.is_floating_point or values.dtype == torch.bool:
        return values.to(dtype)
    if values.dtype.is_floating_point:
        return _float_to_integer(values, dtype)
    wide = values.to(torch.int64)
    if dtype == torch.bool:
        return wide != 0
    if values.dtype == torch.uint64:
        wide = torch.where(wide < 0, torch.iinfo(torch.int64).max, wide)
    limits = torch.iinfo(dtype)
    return wide.clamp(limits.min, min(limits.max, torch.iinfo(torch.int64).max)).to(dtype)


def _float_to_integer(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    exact_in_float32 = values.dtype != torch.float64 and dtype.itemsize <= 2
    values = values.to(torch.float32 if exact_in_float32 else torch.float64)
    if exact_in_float32 and dtype in (torch.uint8, torch.uint16):  # Pixels deserve a short cut.
        # This is the float32 below a half, which lifts true halves and nothing smaller.
        lifted = values.clamp(0, torch.iinfo(dtype).max).nan_to_num_(0.0).add_(0.49999997)
        return lifted.to(torch.int32).to(dtype)
    whole = values.trunc()
    # Adding a half before truncating would round 0.49999997 up.
    whole = (whole + values.sign() * ((values - whole).abs() >= 0.5)).nan_to_num(0.0)
    if dtype == torch.bool:
        return whole != 0
    limits = torch.iinfo(dtype)
    if dtype.itemsize < 8:
        return whole.clamp(limits.min, limits.max).to(dtype)
    # The largest 64-bit integers have no float64 of their own to clamp to.
    too_large = whole >= float(limits.max)
    bits = whole.clamp(min=limits.min).masked_fill(too_large, 0).to(dtype).view(torch.int64)
    return bits.masked_fill(too_large, -1 if dtype == torch.uint64 else limits.max).view(dtype)
