"""Noise that is the same on every device. ``keys`` has two 32-bit numbers for each sample."""

import numpy as np
import torch

from torchdali._kernels.chain import Chain
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._kernels.limits import require_int_offsets
from torchdali._kernels.random import Random
from torchdali._ops.structure.copying.common import bits, of_size
from torchdali._runtime.batch import volumes
from torchdali._runtime.dtypes import convert

_NOISE = Kernel("noise.cu", (Entry("add_noise", 16384),))
_SALT_AND_PEPPER = Kernel("salt_and_pepper.cu", (Entry("salt_and_pepper", 24576),))
_INT64 = torch.iinfo(torch.int64)


def _jobs(kernel: Kernel, data: Chain, keys: np.ndarray) -> np.ndarray:
    require_int_offsets(data.shapes)
    jobs = kernel.jobs(len(data))
    jobs["count"], jobs["keys"] = data.sizes, keys
    return jobs


def _random(job: np.void, count: int, device: torch.device) -> Random:
    return Random(job["keys"].tolist(), torch.arange(count, dtype=torch.int32, device=device))


def add_gaussian_noise(
    data: Chain, keys: np.ndarray, means: np.ndarray, deviations: np.ndarray
) -> Chain:
    jobs = _jobs(_NOISE, data, keys)
    jobs["mean"], jobs["scale"] = means, deviations

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        values = sample.reshape(-1)
        noise = _random(jobs[index], len(values), values.device).normal()
        noise.mul_(float(deviations[index])).add_(float(means[index]))
        if values.dtype in (torch.int64, torch.uint64):
            return _saturating_sum(values, convert(noise, torch.int64))
        fits_float32 = values.itemsize <= 2 or values.dtype == torch.float32
        return (values.float() if fits_float32 else values.double()) + noise

    return data.then(_NOISE.variant(NOISE="gaussian"), jobs, twin)


def _saturating_sum(values: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    shift = _INT64.min if values.dtype == torch.uint64 else 0
    signed = bits(values) ^ shift
    sums = signed + steps
    too_low, too_high = (steps < 0) & (sums > signed), (steps > 0) & (sums < signed)
    sums = sums.masked_fill(too_low, _INT64.min).masked_fill(too_high, _INT64.max)
    return (sums ^ shift).view(values.dtype)


def add_shot_noise(data: Chain, keys: np.ndarray, factors: np.ndarray) -> Chain:
    jobs = _jobs(_NOISE, data, keys)
    jobs["scale"] = factors
    with np.errstate(divide="ignore", over="ignore"):
        jobs["mean"] = 1 / factors

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        if factors[index] == 0:
            return sample
        values = sample.reshape(-1)
        means = (values.float() * float(jobs["mean"][index])).nan_to_num_(0).clamp_(min=0)
        counts = _poisson(means, _random(jobs[index], len(values), values.device))
        noisy = convert(counts * float(factors[index]), values.dtype)
        # With so many events the noise is below the precision of float32.
        return torch.where(means > 1e14, bits(values), bits(noisy)).view(values.dtype)

    return data.then(_NOISE.variant(NOISE="shot"), jobs, twin)


def _poisson(means: torch.Tensor, random: Random) -> torch.Tensor:
    """Both routes invert the distribution, so a different rounding moves a count by at most 1."""
    counts, is_large = torch.empty_like(means), means >= 8
    # The first terms of the Cornish-Fisher expansion.
    large, z = means[is_large], random.where(is_large).normal()
    square, root = z * z, large.sqrt()
    skew = z * (square + 2) * (1 / 72) / root
    counts[is_large] = (large + root * z + (square + 2) * (1 / 6) - skew).floor_().clamp_(min=0)
    small = means[~is_large]
    chance = (-small).exp_()
    left, found = random.where(~is_large).fraction() - chance, torch.zeros_like(small)
    for count in range(1, 32):
        # The second test ends the search if rounding has left the sum of the chances short of 1.
        goes_on = (left > 0) & (chance >= 1e-7)
        if not goes_on.any():
            break
        found += goes_on
        left -= chance.mul_(small * (1 / count))
    counts[~is_large] = found
    return counts


def add_salt_and_pepper(
    data: Chain,
    keys: np.ndarray,
    chances: tuple[np.ndarray, np.ndarray],
    grains: tuple[np.ndarray, np.ndarray],
    shared_axis: int | None,
) -> Chain:
    """Replaces elements at random, with one draw for all those along ``shared_axis``.

    Args:
        chances: of salt, and of either salt or pepper.
        grains: the values of salt and of pepper, in the type of the data.
    """
    jobs, size = _jobs(_SALT_AND_PEPPER, data, keys), data.dtype.itemsize
    jobs["below_salt"], jobs["below_any"] = (chance * 2**31 for chance in chances)
    jobs["salt"], jobs["pepper"] = (grain.view(f"u{size}") for grain in grains)
    jobs["channels"] = jobs["inner"] = width = 1
    if shared_axis is not None:
        jobs["channels"] = channels = data.shapes[:, shared_axis]
        jobs["inner"] = volumes(data.shapes[:, shared_axis + 1 :])
        width = int(channels[0]) if shared_axis == data.ndim - 1 else 0
        width = width if width <= 4 and (channels == width).all() else 0

    def twin(index: int, sample: torch.Tensor) -> torch.Tensor:
        job = jobs[index]
        values = bits(sample.reshape(-1, int(job["channels"]), int(job["inner"])))
        draws = _random(job, values[:, 0].numel(), values.device).natural()
        draws = draws.view(len(values), 1, -1)
        for bound, grain in ((job["below_any"], grains[1]), (job["below_salt"], grains[0])):
            word = int(bits(torch.from_numpy(grain))[index])
            values = values.masked_fill(draws <= int(bound) - 1, word)
        return values.view(sample.dtype)

    return data.then(of_size(_SALT_AND_PEPPER, size, CHANNELS=width), jobs, twin)
