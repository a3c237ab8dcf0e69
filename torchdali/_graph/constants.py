"""Scalars that have a DALI type."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIDataType

_bool = bool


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
            defaults = {
                _bool: DALIDataType.BOOL,
                int: DALIDataType.INT32,
                float: DALIDataType.FLOAT,
            }
            dtype = next(dali for kind, dali in defaults.items() if isinstance(value, kind))
        self.dtype = to_dali_type(dtype)
        python_type = _bool if self.dtype == DALIDataType.BOOL else int
        self.value = float(value) if "FLOAT" in self.dtype.name else python_type(value)
        if "INT" in self.dtype.name:
            limits = np.iinfo(self.dtype.name.lower())
            if not limits.min <= self.value <= limits.max:
                raise OverflowError(
                    f"{value} does not fit {limits.dtype}; give the constant a wider dtype"
                )

    def bool(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.BOOL)

    def int8(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.INT8)

    def int16(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.INT16)

    def int32(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.INT32)

    def int64(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.INT64)

    def uint8(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.UINT8)

    def uint16(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.UINT16)

    def uint32(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.UINT32)

    def uint64(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.UINT64)

    def float16(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.FLOAT16)

    def float32(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.FLOAT)

    def float64(self) -> ScalarConstant:
        return ScalarConstant(self.value, DALIDataType.FLOAT64)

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
