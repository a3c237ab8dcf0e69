# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
import torch
from torchdali.types import DALIDataType

def max(
    input: Any,
    /,
    *,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The largest element along ``axes`` or ``axis_names``; by default of the whole sample.

    NaN is passed over, and the result is at least the type's lowest finite value, which is also
    the maximum of no elements. With ``keep_dims`` the reduced axes stay, with an extent of 1.
    """

def mean(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The mean along ``axes`` or ``axis_names``; by default of the whole sample.

    Args:
        dtype: by default float32, or float64 for float64 data. Integers are rounded, and saturate.
        keep_dims: keep the reduced axes, with an extent of 1.
    """

def mean_square(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The mean of the squares. The arguments are those of ``reductions.mean``.
    """

def min(
    input: Any,
    /,
    *,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The smallest element along ``axes`` or ``axis_names``; by default of the whole sample.

    NaN is passed over, and the result is at most the type's largest finite value, which is also
    the minimum of no elements. With ``keep_dims`` the reduced axes stay, with an extent of 1.
    """

def rms(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The root of the mean of the squares. The arguments are those of ``reductions.mean``.
    """

def std_dev(
    data: Any,
    mean: Any,
    /,
    *,
    ddof: int = 0,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The root of ``reductions.variance``, whose inputs and arguments it takes.
    """

def sum(
    input: Any,
    /,
    *,
    dtype: DALIDataType | torch.dtype | None = None,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The sum along ``axes`` or ``axis_names``; by default of the whole sample.

    Args:
        dtype: by default int64 or uint64 for integers. A sum of integers wraps if it does not fit.
        keep_dims: keep the reduced axes, with an extent of 1.
    """

def variance(
    data: Any,
    mean: Any,
    /,
    *,
    ddof: int = 0,
    keep_dims: bool = False,
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The mean squared distance from the second input, along ``axes`` or ``axis_names``.

    The second input is one number, or one for each element of the result.

    Args:
        ddof: the sum is divided by the number of elements less this.
        keep_dims: keep the reduced axes, with an extent of 1.
    """
