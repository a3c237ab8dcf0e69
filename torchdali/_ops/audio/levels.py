"""Pre-emphasis and decibels: a formula for each element."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch

from torchdali._graph.arguments import DType, Number, Rule
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel
from torchdali._ops.audio.signals import SignalOperator
from torchdali._runtime.enums import DALIDataType

_PARTS = 16  # As in audio_decibels.cu.
_PREEMPHASIS = Kernel("audio_preemphasis.cu", (Entry("preemphasise", 8192),))
_DECIBELS = Kernel("audio_decibels.cu", (Entry("take_logarithms", 8192),))
_DECIBELS_OF_PEAK = replace(_DECIBELS, entries=(Entry("find_peaks", 8192), *_DECIBELS.entries))

_Factor = Annotated[float, Rule(lambda value: 1e-45 <= abs(value) < 3e38, "finite and not 0")]


class PreemphasisFilter(SignalOperator, path="PreemphasisFilter"):
    """``y[t] = x[t] - preemph_coeff * x[t - 1]``, over a sample's elements in their stored order.

    Args:
        border: ``x[-1]`` is 0 for "zero", ``x[0]`` for "clamp" and ``x[1]`` for "reflect".
        dtype: integers are rounded and saturate. Nothing is rescaled.
    """

    preemph_coeff: float | DataNode = 0.97
    border: Literal["zero", "clamp", "reflect"] = "clamp"
    dtype: DType = DALIDataType.FLOAT

    def transform(self, call: Call, signal: Chain) -> Chain:
        dtype = number_type(signal.dtype, self.dtype)
        real = torch.float64 if signal.dtype == torch.float64 else torch.float32
        # The index of the element that stands before the first, or -1 for a zero.
        before = {"zero": -1, "clamp": 0, "reflect": 1}[self.border]
        jobs, sizes = _PREEMPHASIS.jobs(len(signal)), signal.sizes
        jobs["count"], jobs["coefficient"] = sizes, call.scalars("preemph_coeff")
        jobs["before"] = np.minimum(before, sizes - 1)

        def in_torch(index: int, sample: torch.Tensor) -> torch.Tensor:
            values = sample.reshape(-1).to(real)
            earlier = values.roll(1)
            earlier[0] = 0 if before < 0 else values[int(jobs["before"][index])]
            return earlier.mul_(-float(jobs["coefficient"][index])).add_(values)

        kernel = _PREEMPHASIS.variant(REAL=C_TYPES[real])
        return signal.then(kernel, jobs, in_torch, dtype=dtype)


class ToDecibels(SignalOperator, path="ToDecibels"):
    """``multiplier * log10(x / reference)``, but at least ``cutoff_db``.

    Args:
        multiplier: 10 for powers, 20 for magnitudes.
        reference: by default each sample's maximum.
    """

    multiplier: _Factor = 10.0
    reference: _Factor | None = None
    cutoff_db: Number = -200.0

    def transform(self, call: Call, data: Chain) -> Chain:
        reference, multiplier, limits = self.reference, self.multiplier, np.finfo(np.float32)
        least = max(10 ** min(self.cutoff_db / multiplier, 38.0), float(limits.smallest_subnormal))
        kernel = _DECIBELS_OF_PEAK if reference is None else _DECIBELS
        jobs = kernel.jobs(len(data))
        jobs["count"], jobs["least_ratio"], jobs["multiplier"] = data.sizes, least, multiplier
        jobs["reference"], jobs["scratch"] = reference or 0, 0 if reference else 4 * _PARTS

        def in_torch(index: int, sample: torch.Tensor) -> torch.Tensor:
            values = sample.float().nan_to_num(0, torch.inf, -torch.inf)
            divisor = reference or max(float(values.max()), 0) or 1
            ratios = values.div_(divisor).nan_to_num_(0, torch.inf).clamp_(min=least)
            return ratios.log10_().mul_(multiplier)

        return data.then(kernel, jobs, in_torch, dtype=torch.float32)
