# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
from torchdali.data_node import DataNode

def combine(
    first: Any,
    second: Any,
    /,
    *more: Any,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that applies its inputs in their order, or backwards with ``reverse_order``.
    """

def crop(
    matrices: Any = None,
    /,
    *,
    from_start: float | Sequence[float] | DataNode = 0.0,
    from_end: float | Sequence[float] | DataNode = 1.0,
    to_start: float | Sequence[float] | DataNode = 0.0,
    to_end: float | Sequence[float] | DataNode = 1.0,
    absolute: bool = False,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that takes ``from_start`` to ``to_start`` and ``from_end`` to ``to_end``.

    A single value serves all dimensions. With ``absolute``, a start and an end that are in the
    wrong order are swapped, so that the matrix does not mirror.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

def rotation(
    matrices: Any = None,
    /,
    *,
    angle: float | DataNode,
    axis: float | Sequence[float] | DataNode | None = None,
    center: float | Sequence[float] | DataNode | None = None,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that turns x towards y by ``angle`` degrees about ``center``.

    With an ``axis`` of any length it is 3-D, and turns right-handedly about that.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

def scale(
    matrices: Any = None,
    /,
    *,
    scale: float | Sequence[float] | DataNode,
    ndim: int | None = None,
    center: float | Sequence[float] | DataNode | None = None,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that multiplies distances from ``center`` by ``scale``.

    A single factor serves all dimensions: as many as the input has, or else ``ndim``.
    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """

def shear(
    matrices: Any = None,
    /,
    *,
    shear: float | Sequence[float] | DataNode | None = None,
    angles: float | Sequence[float] | DataNode | None = None,
    center: float | Sequence[float] | DataNode | None = None,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that shears about ``center``.

    The matrix of the input, if any, is applied first, or last with ``reverse_order``.

    Args:
        shear: the entries beside the diagonal, row by row: xy, yx, or xy, xz, yx, yz, zx, zy.
        angles: in place of ``shear``, degrees from -90 to 90 whose tangents are the entries.
    """

def translation(
    matrices: Any = None,
    /,
    *,
    offset: float | Sequence[float] | DataNode,
    reverse_order: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """The matrix that adds ``offset``, which has a value for each dimension.

    The matrix of the input, if any, is applied first, or last with ``reverse_order``.
    """
