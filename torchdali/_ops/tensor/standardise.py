"""Normalising by the data's own mean and standard deviation, or by given ones."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchdali._graph.arguments import DType
from torchdali._graph.call import Call, shared_by_all
from torchdali._graph.constants import ScalarConstant
from torchdali._graph.node import DataNode
from torchdali._kernels.broadcasting import with_rank
from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES
from torchdali._ops.tensor import expression, reduction_host
from torchdali._ops.tensor.reduction_kernel import Reduction, reduce, reduced_shapes
from torchdali._ops.tensor.reductions import AlongAxes, real_type
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred, computed
from torchdali._runtime.dtypes import to_torch_type
from torchdali._runtime.enums import DALIDataType
from torchdali._runtime.errors import require, require_alike
from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import TensorList, as_batch
from torchdali._runtime.workspace import CPU

_STATISTICS = "mean", "stddev"


class Normalize(AlongAxes, path="Normalize"):
    """``scale * (x - mean) / stddev + shift``. Where the deviation is 0, the result is ``shift``.

    Args:
        axes, axis_names: along which ``mean`` and ``stddev`` are computed. By default all, or those
            where a given ``mean`` or ``stddev`` has the extent 1.
        mean, stddev: used instead of computing them. A number, or an array or a node that has an
            extent of 1 on the reduced axes and the data's extent on the others.
        batch: compute them over all the samples, which must then agree on the other axes.
        epsilon: added to the variance.
        ddof: the sum of squares is divided by the number of elements less this.
        dtype: integers are rounded, and saturate.
    """

    batch: bool = False
    mean: Any = None
    stddev: Any = None
    scale: float = 1.0
    shift: float = 0.0
    epsilon: float = 0.0
    ddof: int = 0
    dtype: DType = DALIDataType.FLOAT

    def is_samplewise(self, input_count: int) -> bool:
        return not self.batch

    def check(self) -> None:
        super().check()
        if self.axes == () or self.axis_names == "":
            raise ValueError("there must be at least one axis to normalise along")
        for name in filter(self.has, _STATISTICS):
            vars(self)[name] = value = _accept(getattr(self, name))
            if self.batch and not isinstance(value, float):
                raise ValueError(f"with `batch`, `{name}` must be a number or be left out")
        if self.has("axes", "axis_names") and {type(self.mean), type(self.stddev)} == {float}:
            raise ValueError("axes have no meaning when `mean` and `stddev` are both numbers")

    def run(self, call: Call, data: Batch | Deferred) -> Batch | Deferred:
        real = real_type(data.dtype)
        given = {name: self._given(call, name, real) for name in filter(self.has, _STATISTICS)}
        axes = self._axes_for(data, given)
        if len(given) < 2:
            data = computed(data)  # It is read more than once.
        counts = volumes(data.shapes[:, axes])
        if (mean := given.get("mean")) is None:
            mean = self._average(call, data, axes, Reduction("SUM", real), counts, 0)
        if (stddev := given.get("stddev")) is None:
            squares = Reduction("SUM", real, squares=True, centres=mean.to(call.device))
            variance = self._average(call, data, axes, squares, counts, self.ddof)
            factors = variance.with_data(self._factors(variance.data))
        else:
            factors = stddev.with_data(self._factors(stddev.data**2, stddev.data))
        dtype = to_torch_type(self.dtype)
        if reduction_host.takes(data, axes, mean, factors):
            chain = Chain.of(data, call.workspace)
            return reduction_host.standardised(chain, axes, mean, factors, self.shift, dtype)
        function = expression.Function("standardise", C_TYPES[real], dtype, _standardise)
        operands = data, mean, factors, torch.tensor([self.shift], dtype=real, device=CPU)
        structure = data.shapes, data.layout, call.device, call.workspace
        return expression.apply(function, operands, *structure)

    def _given(self, call: Call, name: str, real: torch.dtype) -> Batch:
        if (batch := call.arguments.get(name)) is None:
            value = torch.as_tensor(getattr(self, name), dtype=real, device=CPU)
            return shared_by_all(value, call.batch_size)
        if len(batch) != call.batch_size:
            raise ValueError(f"`{name}` has {len(batch)} samples, but the batch {call.batch_size}")
        batch = batch if batch.device.type == "cpu" else batch.to(call.device)
        return batch.with_data(batch.data.to(real))

    def _axes_for(self, data: Batch | Deferred, given: dict[str, Batch]) -> tuple[int, ...]:
        axes, are_fixed = self.chosen_axes(data), self.has("axes", "axis_names")
        for name, batch in given.items():
            if not batch.ndim:
                continue
            if batch.ndim > data.ndim:
                raise ValueError(f"`{name}` is {batch.ndim}-D, but the data is {data.ndim}-D")
            shapes = with_rank(batch.shapes, data.ndim)
            if not are_fixed:
                axes, are_fixed = tuple(np.flatnonzero((shapes == 1).all(axis=0)).tolist()), True
            _require_shapes(name, shapes, reduced_shapes(data.shapes, axes))
        return axes

    def _average(
        self,
        call: Call,
        data: Batch | Deferred,
        axes: tuple[int, ...],
        terms: Reduction,
        counts: np.ndarray,
        ddof: int,
    ) -> Batch:
        """It is 0 if there are no more elements than ``ddof``."""
        counts = np.full(len(counts), counts.sum()) if self.batch else counts
        divisors = np.where(counts > ddof, counts - ddof, np.inf)
        chain = Chain.of(data, call.workspace)
        averages = reduce(chain, axes, replace(terms, divisors=divisors)).compute()
        if not self.batch:
            return averages
        require_alike(
            averages.shapes,
            "with `batch` the samples must agree on the axes that are not reduced, but this one's "
            "are {} and others' {}".format,
        )
        total = averages.dense().sum(0, dtype=torch.float64).to(terms.dtype)
        return shared_by_all(total, len(data))

    def _factors(self, variance: torch.Tensor, stddev: torch.Tensor | None = None) -> torch.Tensor:
        if stddev is not None and not self.epsilon:
            inverse = stddev.reciprocal()
        else:
            inverse = (variance + self.epsilon if self.epsilon else variance).rsqrt()
        inverse.nan_to_num_(nan=math.nan, posinf=0, neginf=0)
        return inverse if self.scale == 1 else inverse.mul_(self.scale)


def _accept(value: Any) -> Any:
    """Unlike for other arguments, an array is one tensor for all samples, and keeps its shape."""
    if isinstance(value, DataNode | Batch):
        return value
    if isinstance(value, TensorList):
        return as_batch(value)
    tensor = as_tensor(value.value if isinstance(value, ScalarConstant) else value)
    return tensor.cpu().double().numpy().copy() if tensor.ndim else float(tensor)


def _require_shapes(name: str, given: np.ndarray, wanted: np.ndarray) -> None:
    require(
        given == wanted,
        lambda i: f"`{name}` must have the shape {wanted[i].tolist()}, not {given[i].tolist()}",
    )


def _standardise(
    values: torch.Tensor, mean: torch.Tensor, factor: torch.Tensor, shift: torch.Tensor
) -> torch.Tensor:
    return (values.to(mean.dtype) - mean).mul_(factor).add_(shift)
