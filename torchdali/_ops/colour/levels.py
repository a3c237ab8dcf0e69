"""Operators that map each value through a table."""

from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import require_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.levels_kernel import LEVELS, Method, look_up, map_by_histogram
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert, to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType

_LARGEST_KEY = 65535


class LookupTable(ChainOperator, path="LookupTable"):
    """Replaces each integer by the value of its key, or by ``default_value``.

    Args:
        keys: from 0 to 65535. If one is repeated, the last counts.
        values: one for each key.
        dtype: the output type.
    """

    keys: Ints = ()
    values: Floats = ()
    default_value: float = 0.0
    dtype: DType = DALIDataType.FLOAT

    inputs = ("input",)
    sample_rank = None
    former_arguments: ClassVar[dict[str, str | None]] = {"output_dtype": "dtype"}

    def check(self) -> None:
        keys, values = np.array(as_tuple(self.keys), np.int64), as_tuple(self.values)
        if len(keys) != len(values):
            raise ValueError(f"there are {len(keys)} `keys` but {len(values)} `values`")
        if len(wrong := keys[(keys < 0) | (keys > _LARGEST_KEY)]):
            raise ValueError(f"`keys` must be from 0 to {_LARGEST_KEY}, but one is {wrong[0]}")
        table = np.full(keys.max(initial=-1) + 2, self.default_value, np.float32)
        table[keys] = values
        self._table = convert(torch.from_numpy(table), to_torch_type(self.dtype)).numpy()[None]

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        if data.dtype.is_floating_point or data.dtype == torch.bool:
            raise TypeError(f"the input must be integers, but is {type_name(data.dtype)}")
        return look_up(self.chain(call, data), self._table)


class _OfBytes(ChainOperator):
    def chain(self, call: Call, data: Batch | Deferred) -> Chain:
        require_type(data.dtype, torch.uint8)
        return super().chain(call, data)


class _ByHistogram(_OfBytes):
    layouts: ClassVar[tuple[str, ...]] = ("HW", "HWC", "CHW", "FHW", "FHWC", "FCHW")
    method: ClassVar[Method]

    def run(self, call: Call, images: Batch | Deferred) -> Chain:
        chain = self.chain(call, images)
        with frames_of(call, chain, chain.layout.index("H")) as frames:
            factors = frames.scalars("factor") if self.has("factor") else 0.0
            return map_by_histogram(chain, frames.shapes, self.method, factors)


class Equalize(_ByHistogram, path="Equalize", aliases=("experimental.Equalize",)):
    """Flattens the histogram of each channel of uint8 images or frames, as OpenCV does."""

    method: ClassVar[Method] = Method.EQUALIZE


class AutoContrast(_ByHistogram, path="_AutoContrast"):
    """Stretches each channel to the whole range."""

    method: ClassVar[Method] = Method.STRETCH
    known_as = "auto_contrast"


class MeanContrast(_ByHistogram, path="_MeanContrast"):
    """Scales the distance from the image's mean luma."""

    factor: float | DataNode

    layouts = ("HWC", "FHWC")
    method: ClassVar[Method] = Method.CONTRAST
    known_as = "the augmentation `contrast`"


class MapLevels(_OfBytes, path="_MapLevels"):
    """``formula(levels, parameters)`` gives a table for each sample, from a row and a column."""

    augmentation: str = ""
    formula: Any
    parameter: float | DataNode = 0.0

    def title(self) -> str:
        return f"the augmentation `{self.augmentation}`"

    def run(self, call: Call, images: Batch | Deferred) -> Chain:
        chain = self.chain(call, images)
        distinct, choices = np.unique(call.scalars("parameter"), return_inverse=True)
        tables = self.formula(np.arange(LEVELS)[None], distinct[:, None]).astype(np.uint8)
        return look_up(chain, tables if len(tables) == 1 else tables[choices])
