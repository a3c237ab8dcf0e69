"""The values that padding and erasing write."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from torchdali._ops.structure.copying.common import bits
from torchdali._runtime.dtypes import to_numpy_type

_MARGIN = 32  # As in runs.cuh.


def bits_of(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    """Numbers as elements of a type. As in C, integers lose their fractions and wrap round."""
    with np.errstate(invalid="ignore", over="ignore"):
        if not dtype.is_floating_point and dtype != torch.bool:
            values = values.astype(np.int64)
        return bits(torch.from_numpy(values.astype(to_numpy_type(dtype)))).numpy()


@dataclass
class Fill:
    """
    Attributes:
        values: the bits of the values, in one row for all samples or in a row for each.
        axis: the axis that a row runs along, unless it has a single value.
    """

    values: np.ndarray
    axis: int | None = None

    def at(self, owners: np.ndarray, coordinates: list[np.ndarray]) -> np.ndarray:
        rows = owners if len(self.values) > 1 else 0
        return self.values[rows, 0 if self.axis is None else coordinates[self.axis]]

    def tensor(self, index: int, shape: list[int], device: torch.device) -> torch.Tensor:
        """One sample that has nothing but fill values, as a view."""
        row = torch.tensor(self.values[index % len(self.values)], device=device)
        after = 0 if self.axis is None else len(shape) - 1 - self.axis
        return row.reshape(-1, *[1] * after).expand(shape)

    def keep_apart(self, is_whole: list[bool]) -> None:
        """The kernels need the coordinate along ``axis``, unless it is the innermost."""
        if self.axis is not None and self.axis < len(is_whole) - 1:
            is_whole[self.axis] = is_whole[self.axis + 1] = False

    def describe(self, jobs: np.ndarray, groups: list[range]) -> np.ndarray:
        """Set the jobs' fields for ``struct Fill``, and return its table."""
        group = next((i for i, axes in enumerate(groups) if self.axis in axes), 0)
        values = self.values[:, :, None] if group else self.values[:, None]
        periods = np.ascontiguousarray(values).view(np.uint8)
        period = periods.shape[2]
        table = periods.take(np.arange((period + 2 * _MARGIN + 15) & -16) - _MARGIN, 2, mode="wrap")
        jobs["fill_axis"], jobs["fill_period"] = group or -1, period
        if len(table) > 1:
            jobs["table"] = np.arange(len(table)) * table[0].nbytes
        return table.ravel()
