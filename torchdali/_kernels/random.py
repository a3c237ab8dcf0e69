"""Random numbers that depend only on a key and an index, as in random.cuh."""

import math

import numpy as np
import torch

_GOLDEN_RATIO = 0x9E3779B9


def keys_of(fractions: np.ndarray) -> np.ndarray:
    """From two numbers in [0, 1) for each sample."""
    return (fractions * 2**32).astype(np.uint32)


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _shifted(bits: torch.Tensor, places: int) -> torch.Tensor:
    """As for unsigned numbers, which torch can hardly compute with."""
    return (bits >> places).bitwise_and_(2 ** (32 - places) - 1)


class Random:
    """Gives a number for each of the int32 ``indices``."""

    def __init__(self, keys: list[int], indices: torch.Tensor) -> None:
        self.keys, self.indices = keys, indices

    def where(self, mask: torch.Tensor) -> "Random":
        return Random(self.keys, self.indices[mask])

    def bits(self, stream: int = 0) -> torch.Tensor:
        x = self.indices * _signed(_GOLDEN_RATIO) + _signed(self.keys[0])
        x = (x ^ _shifted(x, 16)).mul_(_signed(0x85EBCA6B))
        x ^= _shifted(x, 13) ^ _signed(self.keys[1] + stream * _GOLDEN_RATIO)
        x *= _signed(0xC2B2AE35)
        return (x ^ _shifted(x, 16)).mul_(_signed(0x85EBCA6B))

    def natural(self) -> torch.Tensor:
        """Below 2**31."""
        return _shifted(self.bits(), 1)

    def fraction(self) -> torch.Tensor:
        """In (0, 1]."""
        return self.natural().float().mul_(2**-31).add_(2**-32)

    def normal(self) -> torch.Tensor:
        radius = self.fraction().log_().mul_(-2).sqrt_()
        return radius * self.bits(1).float().mul_(math.pi * 2**-31).cos_()
