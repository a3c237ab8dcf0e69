"""Changes the rate of sound with a Hann-windowed sinc filter.

To lower the rate, the filter is stretched until it cuts off at half the new rate. Otherwise the
frequencies above that would come back as other ones.
"""

import functools
import math

import numpy as np
import torch
from torch.nn import functional

from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._ops.media_faults import require_room
from torchdali._runtime.errors import require
from torchdali._runtime.limits import Limits

_KERNEL = Kernel("audio_resampling.cu", (Entry("resample_sound", 2048),))
_PHASES, _FINE_PHASES, _RUN = 32, 128, 256  # As in audio_resampling.cu.
# The few lobes of a low quality can interpolate, but would let much through that does not fit.
_LOW_PASS_LOBES = 5
# The reference works on this many products at a time, which stay in the cache.
_PIECE = 1 << 17


def lobes_of(quality: float) -> int:
    """The parabola through 3 lobes at 0, 16 at 50 and 64 at 100."""
    return int(3 + quality * (0.007 * quality - 0.09) + 0.5)


def _windowed_sinc(distances: np.ndarray, lobes: int) -> np.ndarray:
    envelope = 0.5 + 0.5 * np.cos(np.pi * distances / (lobes + 0.5 / _PHASES))
    return np.where(abs(distances) < lobes, np.sinc(distances) * envelope, 0).astype(np.float32)


def _weights(lobes: int, reach: int, phases: int = _PHASES, stretch: float = 1) -> np.ndarray:
    """For each tap, at each phase from 0 to 1. Weights in between are interpolated."""
    distances = np.arange(1 - reach, reach + 1)[:, None] - np.arange(phases + 1) / phases
    return _windowed_sinc(distances / stretch, lobes) / np.float32(stretch)


@functools.cache
def _tables(lobes: int) -> tuple[np.ndarray, int]:
    """The kernel's weights, and the offset of those that lower the rate.

    Each sample may have a step of its own, so these are one side of the filter, not yet stretched.
    """
    more = lobes + _LOW_PASS_LOBES
    side = _windowed_sinc(np.arange(more * _FINE_PHASES + 2) / _FINE_PHASES, more)
    weights = _weights(lobes, lobes).ravel()
    return np.concatenate([weights, side]), weights.nbytes


def resampled_shapes(
    shapes: np.ndarray, old: np.ndarray, new: np.ndarray, dtype: torch.dtype, limits: Limits
) -> np.ndarray:
    """For a change from the ``old`` rates to the ``new`` ones, if the kernel can make it."""
    wanted = shapes.astype(np.float64)  # They may be too large for integers.
    wanted[:, 0] = lengths = np.ceil(wanted[:, 0] * new / old)
    # The rate is usually a file's claim. What does not grow has had its room already.
    require_room("resampled sound", wanted * (new > old)[:, None], dtype.itemsize, limits)
    require(lengths < 2**31, lambda i: f"the result would be {lengths[i]:g} long; the limit is 2e9")
    result = wanted.astype(np.int64)
    require_int_offsets(np.maximum(shapes, result))
    return result


def _places(count: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the outputs lie in the input: whole numbers and fractions.

    Each run adds up its steps in float32. That drifts by up to a hundredth of a sample, as DALI
    does, and exact places would differ from its results by far more than rounding.
    """
    starts = np.arange(0, count, _RUN) * step
    origins = np.floor(starts)
    places = np.full((len(starts), _RUN), step, np.float32)
    places[:, 0] = starts - origins
    places = places.cumsum(axis=1)
    wholes = np.floor(places)
    return (origins[:, None] + wholes).ravel()[:count], (places - wholes).ravel()[:count]


def _filter(signal: torch.Tensor, count: int, step: float, lobes: int) -> torch.Tensor:
    """Of float32 with the shape (time, channels)."""
    reach, phases = lobes, _PHASES
    if step > 1:
        reach = min(math.ceil(lobes * step), len(signal) + 1)
        phases = math.ceil(_FINE_PHASES / step)
    by_phase = _weights(lobes, reach, phases, max(step, 1)).T.copy()
    table = torch.from_numpy(by_phase).to(signal.device)
    slopes = table.diff(dim=0)
    wholes, fractions = _places(count, step)
    firsts = torch.from_numpy(np.minimum(wholes, len(signal) + reach).astype(np.int64))
    fine = torch.from_numpy(fractions * phases).to(signal.device)
    firsts, rows, blends = firsts.to(signal.device), fine.long(), fine.frac()[:, None]
    # As from 48 to 16 kHz, where all the outputs have the same weights.
    is_on_inputs = not fractions.any()
    channels = functional.pad(signal.T, (reach - 1, 2 * reach + 1)).contiguous()
    result = signal.new_empty(len(channels), count)
    for start in range(0, count, size := max(_PIECE // (2 * reach), 1)):
        piece, weights = slice(start, start + size), table[0]
        if not is_on_inputs:
            weights = table.index_select(0, rows[piece])
            weights.addcmul_(slopes.index_select(0, rows[piece]), blends[piece])
        for channel, out in zip(channels, result, strict=True):
            windows = channel.unfold(0, 2 * reach, 1).index_select(0, firsts[piece])
            torch.sum(windows.mul_(weights), 1, out=out[piece])
    return result.T


def _conversion(source: torch.dtype, target: torch.dtype) -> tuple[float, float]:
    """``(x + bias) * gain`` maps one type's range to the other's."""
    old, new = (1 if t.is_floating_point else torch.iinfo(t).max for t in (source, target))
    if source.is_signed == target.is_signed:
        return 0, new / old
    return (old, new / old / 2) if source.is_signed else (-old / 2, 2 * new / old)


def resample(
    sound: Chain, shapes: np.ndarray, steps: np.ndarray, quality: float, dtype: torch.dtype
) -> Chain:
    """``steps`` separate the outputs, in inputs. Beyond its ends a sound is ``dtype``'s 0."""
    lobes, jobs = lobes_of(quality), _KERNEL.jobs(len(sound))
    table, low_pass = _tables(lobes)
    # A larger step would leave the input just as well.
    jobs["step"], lowers = np.minimum(steps, 2.0**32), steps > 1
    jobs["lobes"], jobs["table"] = lobes + _LOW_PASS_LOBES * lowers, low_pass * lowers
    jobs["length"], jobs["count"] = sound.shapes[:, 0], shapes[:, 0]
    jobs["channels"] = shapes[:, 1] if sound.ndim == 2 else 1
    jobs["bias"], jobs["gain"] = bias, gain = _conversion(sound.dtype, dtype)

    def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
        signal = sample.reshape(len(sample), -1).float() + bias
        job = jobs[index]
        return _filter(signal, int(job["count"]), float(job["step"]), int(job["lobes"])).mul_(gain)

    return sound.then(_KERNEL, jobs, reference, shapes=shapes, dtype=dtype, table=table)
