"""Sends a worker's small tensors through its pipe.

torch sends each as shared memory. For that the two processes exchange several messages, and each
waits for the other's GIL. That takes longer than all else that the loader does for a batch.
"""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from torchdali._runtime.dtypes import TORCH_TYPES

_MOST_PIPED_BYTES = 64 << 10
_TYPES = {*TORCH_TYPES.values()}


def _is_small(tensor: torch.Tensor) -> bool:
    """And whether an array can stand for it. A view has to keep its strides and what it shares."""
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.dtype in _TYPES
        and not (tensor.requires_grad or tensor.is_nested or tensor.is_neg())
        and tensor.is_contiguous()
        and 0 < tensor.nbytes == tensor.untyped_storage().nbytes() <= _MOST_PIPED_BYTES
    )


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and _is_small(value):
            return torch.from_numpy, (value.numpy(),)
        return NotImplemented


@dataclass
class _Piped:
    """It arrives as ``data`` itself."""

    data: Any

    def __reduce__(self) -> tuple[Any, ...]:
        _Pickler(file := io.BytesIO()).dump(self.data)
        return pickle.loads, (file.getvalue(),)


@dataclass
class PipingCollate:
    """A ``collate_fn`` for workers."""

    collate: Callable[[Any], Any]

    def __call__(self, samples: Any) -> Any:
        return _Piped(self.collate(samples))
