"""Scalars that have a DALI type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIDataType

_bool = bool
_DEFAULT_TYPES = {bool: DALIDataType.BOOL, int: DALIDataType.INT32, float: DALIDataType.FLOAT}


def _conversion(dtype: DALIDataType) -> Callable[[ScalarConstant], ScalarConstant]:
    return lambda constant: ScalarConstant(constant.value, dtype)


class ScalarConstant:
    """A number with a type, for arithmetic: ``image * Constant(2).uint8()`` stays uint8.

    Without ``dtype``, a Python int is int32 and a Python float is float32.
    """

    def __init__(self, value: Any, dtype: DALIDataType | None = None) -> None:
        if isinstance(value, np.generic | np.ndarray) and not isinstance(value, float):
            value, dtype = value.item(), to_dali_type(value.dtype) if dtype is None else dtype
        if not isinstance(value, int | float):
            raise TypeError(f"expected a bool, an int or a float, but got {value!r}")
        if dtype is None:
            dtype = next(dali for kind, dali in _DEFAULT_TYPES.items() if isinstance(value, kind))
        self.dtype = to_dali_type(dtype)
        python_type = _bool if self.dtype == DALIDataType.BOOL else int
        self.value = float(value) if "FLOAT" in self.dtype.name else python_type(value)
        if "INT" in self.dtype.name:
            limits = np.iinfo(self.dtype.name.lower())
            if not limits.min <= self.value <= limits.max:
                raise OverflowError(
                    f"{value} does not fit {limits.dtype}; give the constant a wider dtype"
                )

    bool = _conversion(DALIDataType.BOOL)
    int8 = _conversion(DALIDataType.INT8)
    int16 = _conversion(DALIDataType.INT16)
    int32 = _conversion(DALIDataType.INT32)
    int64 = _conversion(DALIDataType.INT64)
    uint8 = _conversion(DALIDataType.UINT8)
    uint16 = _conversion(DALIDataType.UINT16)
    uint32 = _conversion(DALIDataType.UINT32)
    uint64 = _conversion(DALIDataType.UINT64)
    float16 = _conversion(DALIDataType.FLOAT16)
    float32 = _conversion(DALIDataType.FLOAT)
    float64 = _conversion(DALIDataType.FLOAT64)

    def __eq__(self, other: object) -> _bool:
        if not isinstance(other, ScalarConstant):
            return NotImplemented
        return (self.value, self.dtype) == (other.value, other.dtype)

    def __hash__(self) -> int:
        return hash((self.value, self.dtype))

    def __bool__(self) -> _bool:
        return _bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return f"Constant({self.value!r}, {self.dtype})"
