"""Operators that map each value through a table, which is given or follows from histograms."""

from enum import IntEnum
from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.arguments import DType, Floats, Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.frames import frames_of
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_type
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.chained import ChainOperator
from torchdali._runtime.batch import volumes
from torchdali._runtime.dtypes import convert, to_torch_type, type_name
from torchdali._runtime.enums import DALIDataType

Method = IntEnum("Method", "EQUALIZE STRETCH CONTRAST", start=0)  # As in histogram.cu.
LEVELS = 256
_LARGEST_KEY = 65535
_MOST_CHANNELS = 16
_LOOK_UP = Kernel("look_up.cu", (Entry("look_up", 32768),))
_HISTOGRAM = Kernel(
    "histogram.cu",
    (
        Entry("clear_counts", 0),
        Entry("count_levels", 98304),
        Entry("make_tables", 0),
        Entry("map_levels", 49152),
    ),
)


def _look_up(data: Chain, tables: np.ndarray) -> Chain:
    """With one table for all samples, or one for each. Its last entry is for all further keys."""
    jobs, last = _LOOK_UP.jobs(len(data)), tables.shape[1] - 1
    jobs["count"], jobs["keys"] = data.sizes, last
    jobs["table"] = np.arange(len(tables)) * tables.shape[1] * tables.itemsize
    tables = np.ascontiguousarray(tables)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        keys = sample.to(torch.int64).reshape(-1)
        if sample.dtype != torch.uint8 or last < LEVELS - 1:
            keys = keys.masked_fill((keys < 0) | (keys > last), last)
        table = torch.from_numpy(tables[index % len(tables)].view(f"i{tables.itemsize}"))
        return table.to(sample.device).index_select(0, keys).view(dtype)

    dtype = torch.from_numpy(tables).dtype
    return data.then(_LOOK_UP, jobs, reference, dtype=dtype, table=tables)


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

    def transform(self, call: Call, data: Chain) -> Chain:
        if data.dtype.is_floating_point or data.dtype == torch.bool:
            raise TypeError(f"the input must be integers, but is {type_name(data.dtype)}")
        return _look_up(data, self._table)


def _levels(method: Method, counts: torch.Tensor, factor: float) -> torch.Tensor:
    """A table for each channel, given its histogram."""
    levels, pixels = torch.arange(LEVELS, device=counts.device), counts[0].sum()
    if method == Method.CONTRAST:
        luma = [0.299, 0.587, 0.114] if len(counts) >= 3 else [1]
        weights = counts.new_tensor(luma, dtype=torch.float64)
        centre = (((counts * levels).sum(1)[: len(weights)] * weights).sum() / pixels).float()
        return (centre + factor * (levels - centre)).expand(len(counts), -1)
    low = levels.masked_fill(counts == 0, LEVELS).amin(1, keepdim=True)
    high = levels.masked_fill(counts == 0, 0).amax(1, keepdim=True)
    full = counts.new_tensor(255, dtype=torch.float32)  # A number would be times the reciprocal.
    if method == Method.STRETCH:
        mapped = (levels - low) * (full / (high - low))
    else:
        darkest = counts.gather(1, low)
        mapped = ((counts.cumsum(1) - darkest) * (full / (pixels - darkest))).round()
    return torch.where(low < high, mapped, levels)


class _ByHistogram(ChainOperator):
    layouts: ClassVar[tuple[str, ...]] = ("HW", "HWC", "CHW", "FHW", "FHWC", "FCHW")
    method: ClassVar[Method]

    def transform(self, call: Call, images: Chain) -> Chain:
        require_type(images.dtype, torch.uint8)
        with frames_of(call, images, images.layout.index("H")) as frames:
            factors = frames.scalars("factor") if self.has("factor") else 0.0
        channels = volumes(frames.shapes[:, 2:])
        jobs, most = _HISTOGRAM.jobs(len(channels)), int(channels.max(initial=1))
        jobs["pixels"], jobs["scratch"] = volumes(frames.shapes[:, :2]), 5 * LEVELS * most
        jobs["method"], jobs["factor"] = self.method, factors

        def reference(index: int, frame: torch.Tensor) -> torch.Tensor:
            count = int(channels[index])
            rows = LEVELS * torch.arange(count, dtype=torch.int32, device=frame.device)
            keys = (frame.reshape(-1, count) + rows).reshape(-1)
            counts = keys.bincount(minlength=count * LEVELS).view(count, LEVELS)
            levels = _levels(self.method, counts, float(jobs["factor"][index]))
            return convert(levels, torch.uint8).reshape(-1).index_select(0, keys)

        fits = most <= _MOST_CHANNELS and ((channels == most) & (jobs["pixels"] < 2**32)).all()
        kernel = _HISTOGRAM.variant(CHANNELS=most) if fits else None
        return images.then(kernel, jobs, reference, outer=frames.outer)


class Equalize(_ByHistogram, path="Equalize", aliases=("experimental.Equalize",)):
    """Flattens the histogram of each channel of uint8 images or frames, as OpenCV does."""

    method = Method.EQUALIZE


class AutoContrast(_ByHistogram, path="_AutoContrast"):
    """Stretches each channel to the whole range."""

    method = Method.STRETCH
    known_as = "auto_contrast"


class MeanContrast(_ByHistogram, path="_MeanContrast"):
    """Scales the distance from the image's mean luma."""

    factor: float | DataNode

    layouts = ("HWC", "FHWC")
    method = Method.CONTRAST
    known_as = "the augmentation `contrast`"


# Each gives a table for each sample, from a row of levels and a column of parameters.
_FORMULAS = {
    "posterize": lambda levels, masks: levels & masks.astype(int),
    "solarize": lambda levels, thresholds: np.where(levels < thresholds, levels, 255 - levels),
    "solarize_add": lambda levels, shifts: levels + (levels < 128) * shifts,
    "invert": lambda levels, unused: 255 - levels,
}


class MapLevels(ChainOperator, path="_MapLevels"):
    """The augmentations of ``auto_aug`` that give each level another."""

    augmentation: str = ""
    parameter: float | DataNode = 0.0

    def title(self) -> str:
        return f"the augmentation `{self.augmentation}`"

    def transform(self, call: Call, images: Chain) -> Chain:
        require_type(images.dtype, torch.uint8)
        distinct, choices = np.unique(call.scalars("parameter"), return_inverse=True)
        formula = _FORMULAS[self.augmentation]
        tables = formula(np.arange(LEVELS)[None], distinct[:, None]).astype(np.uint8)
        return _look_up(images, tables if len(tables) == 1 else tables[choices])
