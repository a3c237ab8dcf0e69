"""Random noise. For one seed it is the same on the CPU and on the GPU, up to rounding."""

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import number_type
from torchdali._kernels.random import keys_of
from torchdali._ops.chained import ChainOperator
from torchdali._ops.noise import noise_kernel
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.dtypes import convert, to_numpy_type
from torchdali._runtime.errors import require_values


class _Noise(ChainOperator):
    inputs = ("input",)
    is_random = True

    def noisy(self, call: Call, data: Chain, keys: np.ndarray) -> Chain:
        raise NotImplementedError

    def run(self, call: Call, data: Batch | Deferred) -> Chain:
        number_type(data.dtype)
        return self.noisy(call, self.chain(call, data), keys_of(call.uniform(2)))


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

    def noisy(self, call: Call, data: Chain, keys: np.ndarray) -> Chain:
        return noise_kernel.add_gaussian_noise(
            data, keys, _finite(call, "mean"), _finite(call, "stddev")
        )


class Shot(_Noise, path="noise.Shot"):
    """Replaces each element by ``factor`` times a Poisson count of the mean ``value / factor``.

    A larger factor gives more noise, and 0 gives none. Negative means count as 0. The default is
    the one that DALI applies, which is not the 20 of its documentation.
    """

    factor: float | DataNode = 12.0

    def noisy(self, call: Call, data: Chain, keys: np.ndarray) -> Chain:
        return noise_kernel.add_shot_noise(data, keys, _finite(call, "factor"))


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

    def noisy(self, call: Call, data: Chain, keys: np.ndarray) -> Chain:
        chance = _chance(call, "prob")
        chances = chance * _chance(call, "salt_vs_pepper"), chance
        limits = None if data.dtype.is_floating_point else torch.iinfo(data.dtype)
        salt = self._grain(call, "salt_val", data.dtype, limits.max if limits else 1)
        pepper = self._grain(call, "pepper_val", data.dtype, limits.min if limits else -1)
        axis = data.layout.find("C") if data.layout else data.ndim - 1
        shared_axis = None if self.per_channel or axis < 0 else axis
        return noise_kernel.add_salt_and_pepper(data, keys, chances, (salt, pepper), shared_axis)

    def _grain(self, call: Call, name: str, dtype: torch.dtype, default: int) -> np.ndarray:
        if not self.has(name):
            return np.array([default], to_numpy_type(dtype)).repeat(call.batch_size)
        values = torch.from_numpy(call.scalars(name, np.float64))
        return convert(values if dtype.is_floating_point else values.trunc(), dtype).numpy()
