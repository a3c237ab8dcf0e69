"""The types of elements, under dynamic mode's names."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any

from torchdali._runtime.dtypes import to_dali_type
from torchdali._runtime.enums import DALIDataType


class _Kind(Enum):
    signed, unsigned, float, bool, enum = range(5)


_Kind.__name__ = "Kind"


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A type of element. It equals its ``type_id``, which is DALI's usual name for the type."""

    name: str
    kind: _Kind
    bits: int
    type_id: DALIDataType | None
    exponent_bits: int | None = None
    significand_bits: int | None = None

    Kind = _Kind

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @staticmethod
    def from_type_id(type_id: DALIDataType) -> DType:
        return dtype(type_id)

    @staticmethod
    def from_fw_type(numpy_type: Any) -> DType:
        return dtype(numpy_type)

    @staticmethod
    def parse(name: str) -> DType:
        return dtype(name)

    def __call__(self, data: Any, **options: Any) -> Any:
        """A tensor of this type."""
        return CONSTRUCTORS["tensor"](data, dtype=self, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, DALIDataType) and other is self.type_id)

    def __hash__(self) -> int:
        return hash(self.type_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"DType({self.name})"


# Tensors are built on types, and add their constructor here.
CONSTRUCTORS: dict[str, Any] = {}

TYPES = {
    **{
        f"int{n}": DType(f"i{n}", _Kind.signed, n, DALIDataType[f"INT{n}"]) for n in (8, 16, 32, 64)
    },
    **{
        f"uint{n}": DType(f"u{n}", _Kind.unsigned, n, DALIDataType[f"UINT{n}"])
        for n in (8, 16, 32, 64)
    },
    "float16": DType("f16", _Kind.float, 16, DALIDataType.FLOAT16, 5, 10),
    "float32": DType("f32", _Kind.float, 32, DALIDataType.FLOAT, 8, 23),
    "float64": DType("f64", _Kind.float, 64, DALIDataType.FLOAT64, 11, 52),
    "bfloat16": DType("bfloat16", _Kind.float, 16, None, 8, 7),
    "bool": DType("bool", _Kind.bool, 8, DALIDataType.BOOL),
    "DataType": DType("DataType", _Kind.enum, 32, DALIDataType.DATA_TYPE),
    "ImageType": DType("ImageType", _Kind.enum, 32, DALIDataType.IMAGE_TYPE),
    "InterpType": DType("InterpType", _Kind.enum, 32, DALIDataType.INTERP_TYPE),
}
_BY_NAME = {kind.name: kind for kind in TYPES.values()}
_BY_ID = {kind.type_id: kind for kind in TYPES.values()}


def dtype(value: Any) -> DType:
    """The ``DType`` for a type of DALI, torch or NumPy, or for a name such as "f32"."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    if (found := to_dali_type(value)) not in _BY_ID:
        raise TypeError(f"{found} is not a type of tensor element")
    return _BY_ID[found]


def type_id(dtype: Any) -> DALIDataType:
    """The ``DALIDataType`` for the same."""
    if (found := DType.from_fw_type(dtype).type_id) is None:
        raise TypeError(f"{dtype} is not supported as a type of tensor element")
    return found
