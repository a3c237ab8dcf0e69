# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType

def beta(
    shape_like: Any = None,
    /,
    *,
    alpha: float | DataNode = 1.0,
    beta: float | DataNode = 1.0,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws from a beta distribution on [0, 1]: one number per sample, or ``shape`` of them.
    """

def choice(
    a: Any,
    shape_like: Any = None,
    /,
    *,
    p: float | Sequence[float] | DataNode | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws from the first input along its outer axis, or from ``range(a)`` if it is an integer.

    There is one draw per sample, or ``shape`` of them, or as many as the second input has elements.

    Args:
        p: the probability of each choice. They must add up to 1; by default they are equal.
    """

def coin_flip(
    shape_like: Any = None,
    /,
    *,
    probability: float | DataNode = 0.5,
    dtype: DALIDataType | torch.dtype = DALIDataType.INT32,
    shape: int | Sequence[int] | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws 1 with ``probability``, else 0: one number per sample, or ``shape`` of them.
    """

def normal(
    shape_like: Any = None,
    /,
    *,
    mean: float | DataNode = 0.0,
    stddev: float | DataNode = 1.0,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws from a normal distribution: one number per sample, or ``shape`` of them.
    """

def uniform(
    shape_like: Any = None,
    /,
    *,
    range: float | Sequence[float] | DataNode = (-1.0, 1.0),
    values: float | Sequence[float] | DataNode | None = None,
    shape: int | Sequence[int] | DataNode | None = None,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Draws evenly from ``range`` or from ``values``: one number per sample, or ``shape`` of them.

    With an integer ``dtype`` the ends of ``range`` are truncated and the numbers are rounded, so
    both ends occur, each half as often as the other values.
    """
