"""Random noise. For one seed it is the same on the CPU and on the GPU, up to rounding."""

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.checks import number_type, require_int_offsets
from torchdali._kernels.kernel import Entry, Kernel
from torchdali._kernels.random import Random, keys_of
from torchdali._ops.chained import ChainOperator
from torchdali._ops.structure.copying.common import bits, of_size
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert, to_numpy_type
from torchdali._runtime.errors import require_values

_NOISE = Kernel("noise.cu", (Entry("add_noise", 16384),))
_SALT_AND_PEPPER = Kernel("salt_and_pepper.cu", (Entry("salt_and_pepper", 24576),))
_INT64 = torch.iinfo(torch.int64)


class _Noise(ChainOperator):
    inputs = ("input",)
    is_random = True


def _jobs(kernel: Kernel, call: Call, data: Batch | Deferred) -> np.ndarray:
    """With each sample's size, and the two 32-bit keys of its random numbers."""
    number_type(data.dtype)  # It refuses bools.
    require_int_offsets(data.shapes)
    jobs = kernel.jobs(len(data))
    jobs["count"], jobs["keys"] = data.sizes, keys_of(call.uniform(2))
    return jobs


def _random(job: np.void, count: int, device: torch.device) -> Random:
    return Random(job["keys"].tolist(), torch.arange(count, dtype=torch.int32, device=device))


def _finite(call: Call, name: str) -> np.ndarray:
    values = call.scalars(name)
    require_values(np.isfinite(values), f"`{name}` must be finite", values)
    return values


def _chance(call: Call, name: str) -> np.ndarray:
    values = call.scalars(name, np.float64)
    require_values((values >= 0) & (values <= 1), f"`{name}` must be from 0 to 1", values)
    return values


class Gaussian(_Noise, path="noise.Gaussian"):
    """Adds a normally distributed number to each element. Integers are rounded and saturate."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    def transform(self, call: Call, data: Chain) -> Chain:
        jobs = _jobs(_NOISE, call, data)
        jobs["mean"], jobs["scale"] = _finite(call, "mean"), _finite(call, "stddev")

        def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
            values = sample.reshape(-1)
            noise = _random(jobs[index], len(values), values.device).normal()
            noise.mul_(float(jobs["scale"][index])).add_(float(jobs["mean"][index]))
            if values.dtype in (torch.int64, torch.uint64):
                return _saturating_sum(values, convert(noise, torch.int64))
            fits_float32 = values.itemsize <= 2 or values.dtype == torch.float32
            return (values.float() if fits_float32 else values.double()) + noise

        return data.then(_NOISE.variant(NOISE="gaussian"), jobs, reference)


def _saturating_sum(values: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
    shift = _INT64.min if values.dtype == torch.uint64 else 0
    signed = bits(values) ^ shift
    sums = signed + steps
    too_low, too_high = (steps < 0) & (sums > signed), (steps > 0) & (sums < signed)
    sums = sums.masked_fill(too_low, _INT64.min).masked_fill(too_high, _INT64.max)
    return (sums ^ shift).view(values.dtype)


class Shot(_Noise, path="noise.Shot"):
    """Replaces each element by ``factor`` times a Poisson count of the mean ``value / factor``.

    A larger factor gives more noise, and 0 gives none. Negative means count as 0. The default is
    the one that DALI applies, which is not the 20 of its documentation.
    """

    factor: float | DataNode = 12.0

    def transform(self, call: Call, data: Chain) -> Chain:
        jobs = _jobs(_NOISE, call, data)
        jobs["scale"] = factors = _finite(call, "factor")
        with np.errstate(divide="ignore", over="ignore"):
            jobs["mean"] = 1 / factors

        def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
            if factors[index] == 0:
                return sample
            values = sample.reshape(-1)
            means = (values.float() * float(jobs["mean"][index])).nan_to_num_(0).clamp_(min=0)
            counts = _poisson(means, _random(jobs[index], len(values), values.device))
            noisy = convert(counts * float(factors[index]), values.dtype)
            # With so many events the noise is below the precision of float32.
            return torch.where(means > 1e14, bits(values), bits(noisy)).view(values.dtype)

        return data.then(_NOISE.variant(NOISE="shot"), jobs, reference)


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


class SaltAndPepper(_Noise, path="noise.SaltAndPepper"):
    """Replaces random pixels by ``salt_val`` or ``pepper_val``.

    Args:
        prob: the chance that a pixel is replaced.
        salt_vs_pepper: the chance that a replaced pixel becomes salt.
        salt_val, pepper_val: by default the ends of an integer type's range, or 1 and -1 for
            floats. For integers they are truncated and saturate.
        per_channel: draw for each element, not once for all of a pixel's channels. Those are the
            axis C, or the last axis if there is no layout.
    """

    prob: float | DataNode = 0.05
    salt_vs_pepper: float | DataNode = 0.5
    salt_val: float | DataNode | None = None
    pepper_val: float | DataNode | None = None
    per_channel: bool = False

    def transform(self, call: Call, data: Chain) -> Chain:
        jobs, size = _jobs(_SALT_AND_PEPPER, call, data), data.dtype.itemsize
        chance = _chance(call, "prob")
        jobs["below_any"] = chance * 2**31
        jobs["below_salt"] = chance * _chance(call, "salt_vs_pepper") * 2**31
        limits = None if data.dtype.is_floating_point else torch.iinfo(data.dtype)
        salt = self._grain(call, "salt_val", data.dtype, limits.max if limits else 1)
        pepper = self._grain(call, "pepper_val", data.dtype, limits.min if limits else -1)
        jobs["salt"], jobs["pepper"] = salt.view(f"u{size}"), pepper.view(f"u{size}")
        jobs["channels"] = jobs["inner"] = width = 1
        axis = data.layout.find("C") if data.layout else data.ndim - 1
        if axis >= 0 and not self.per_channel:
            jobs["channels"] = channels = data.shapes[:, axis]
            jobs["inner"] = volumes(data.shapes[:, axis + 1 :])
            width = int(channels[0]) if axis == data.ndim - 1 else 0
            width = width if width <= 4 and (channels == width).all() else 0

        def reference(index: int, sample: torch.Tensor) -> torch.Tensor:
            job = jobs[index]
            values = bits(sample.reshape(-1, int(job["channels"]), int(job["inner"])))
            draws = _random(job, values[:, 0].numel(), values.device).natural()
            draws = draws.view(len(values), 1, -1)
            for bound, grain in ((job["below_any"], pepper), (job["below_salt"], salt)):
                word = int(bits(torch.from_numpy(grain))[index])
                values = values.masked_fill(draws <= int(bound) - 1, word)
            return values.view(sample.dtype)

        kernel = of_size(_SALT_AND_PEPPER, size, CHANNELS=width)
        return data.then(kernel, jobs, reference)

    def _grain(self, call: Call, name: str, dtype: torch.dtype, default: int) -> np.ndarray:
        if not self.has(name):
            return np.array([default], to_numpy_type(dtype)).repeat(call.batch_size)
        values = torch.from_numpy(call.scalars(name, np.float64))
        return convert(values if dtype.is_floating_point else values.trunc(), dtype).numpy()
