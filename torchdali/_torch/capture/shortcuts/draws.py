"""Takes from torch's generator what torchvision's calls would take, without making tensors."""

import functools
import threading

import numpy as np
import torch


class _Cells(threading.local):
    """Each thread has its own, because torch lets go of the GIL while it draws."""

    @torch.inference_mode(False)
    def __init__(self) -> None:
        self.real = torch.zeros(1, dtype=torch.float32, device="cpu")
        self.pair = torch.zeros(2, dtype=torch.float32, device="cpu")
        self.whole = torch.zeros(1, dtype=torch.int64, device="cpu")
        self.reals, self.wholes = self.real.numpy().data, self.whole.numpy().data
        self.pairs = self.pair.numpy()


_cells = _Cells()


def are_usual() -> bool:
    """Otherwise torchvision's draws have another type, or come from another generator."""
    return torch.get_default_dtype() is torch.float32 and not torch._C._len_torch_function_stack()


@functools.lru_cache(256)
def single(value: float) -> float:
    """A number as torch sees it beside a float32 tensor."""
    return float(np.float32(value))


def chance() -> float:
    """As ``torch.rand(1)``."""
    _cells.real.uniform_()
    return _cells.reals[0]


def two_chances() -> np.ndarray:
    """As ``torch.rand(2)``, until the next call."""
    _cells.pair.uniform_()
    return _cells.pairs


def uniform(low: float, high: float) -> float:
    _cells.real.uniform_(low, high)
    return _cells.reals[0]


def log_uniform(low: float, high: float) -> float:
    """Given the logarithms of its bounds."""
    _cells.real.uniform_(low, high).exp_()
    return _cells.reals[0]


def below(limit: int) -> int:
    """As ``torch.randint(0, limit, (1,))``."""
    _cells.whole.random_(0, limit)
    return _cells.wholes[0]
