"""The library's exceptions."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np
import torch

# These are nobody's fault, so they pass through operators as they are.
INTERRUPTIONS = torch.OutOfMemoryError, MemoryError, CancelledError


class ArgumentError(ValueError, RuntimeError):
    """An argument has a value that cannot be used.

    It is also a ``RuntimeError`` because that is what DALI programs catch.
    """


class BadSample(NamedTuple):
    """``position`` counts all the samples that its pipeline made before it."""

    position: int
    source: str
    reason: str


class OperatorError(RuntimeError):
    """An operator failed. The message names it, the user's line and, if known, the sample."""

    _bad_sample: BadSample | None = None


def bad_sample_of(error: object) -> BadSample | None:
    return error._bad_sample if isinstance(error, OperatorError) else None


class SampleError(ValueError):
    """One sample of a batch cannot be processed. The graph layer adds where it came from."""

    def __init__(self, index: int, reason: str, source: str = "") -> None:
        super().__init__(index, reason, source)
        self.index, self.reason, self.source = index, reason, source

    def __str__(self) -> str:
        return self.reason


def require(valid: np.ndarray | np.bool_, reason: Callable[[int], str]) -> None:
    """Raise for the first sample that has a false entry in its row of ``valid``."""
    if not valid.all():
        index = int(np.argmin(valid.reshape(np.shape(valid)[0], -1).all(axis=1)))
        raise SampleError(index, reason(index))
