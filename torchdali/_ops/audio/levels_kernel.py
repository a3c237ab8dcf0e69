"""Pre-emphasis and decibels: a formula for each element."""

from dataclasses import replace

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import C_TYPES, Entry, Kernel

_PARTS = 16  # As in audio_decibels.cu.
_PREEMPHASIS = Kernel("audio_preemphasis.cu", (Entry("preemphasise", 8192),))
_DECIBELS = Kernel("audio_decibels.cu", (Entry("take_logarithms", 8192),))
_DECIBELS_OF_PEAK = replace(_DECIBELS, entries=(Entry("find_peaks", 8192), *_DECIBELS.entries))


def preemphasise(signal: Chain, coefficients: np.ndarray, before: int, dtype: torch.dtype) -> Chain:
    """``before`` is the index of the element that stands before the first, or -1 for a zero."""
    real = torch.float64 if signal.dtype == torch.float64 else torch.float32
    jobs, sizes = _PREEMPHASIS.jobs(len(signal)), signal.sizes
    jobs["count"], jobs["coefficient"] = sizes, coefficients
    jobs["before"] = np.minimum(before, sizes - 1)

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        values = sample.reshape(-1).to(real)
        earlier = values.roll(1)
        earlier[0] = 0 if before < 0 else values[int(jobs["before"][index])]
        return earlier.mul_(-float(coefficients[index])).add_(values)

    return signal.then(_PREEMPHASIS.variant(REAL=C_TYPES[real]), jobs, twin, dtype=dtype)


def to_decibels(data: Chain, reference: float | None, multiplier: float, cutoff: float) -> Chain:
    """Without a ``reference`` it is each sample's maximum, or 1 if that is not positive."""
    limits = np.finfo(np.float32)
    least = max(10 ** min(cutoff / multiplier, 38.0), float(limits.smallest_subnormal))
    kernel = _DECIBELS_OF_PEAK if reference is None else _DECIBELS
    jobs = kernel.jobs(len(data))
    jobs["count"], jobs["least_ratio"], jobs["multiplier"] = data.sizes, least, multiplier
    jobs["reference"], jobs["scratch"] = reference or 0, 0 if reference else 4 * _PARTS

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        values = sample.float().nan_to_num(0, torch.inf, -torch.inf)
        divisor = reference or max(float(values.max()), 0) or 1
        ratios = values.div_(divisor).nan_to_num_(0, torch.inf).clamp_(min=least)
        return ratios.log10_().mul_(multiplier)

    return data.then(kernel, jobs, twin, dtype=torch.float32)
