"""The tensor classes, where older DALI programs look for them, and DALI's memory settings."""

import torch

from torchdali._runtime.cuda import scratch_pool
from torchdali._runtime.memory import recycling
from torchdali.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

__all__ = [
    "PreallocateDeviceMemory",
    "PreallocatePinnedMemory",
    "ReleaseUnusedMemory",
    "SetBufferGrowthFactor",
    "SetDeviceBufferGrowthFactor",
    "SetHostBufferGrowthFactor",
    "SetHostBufferShrinkThreshold",
    "TensorCPU",
    "TensorGPU",
    "TensorListCPU",
    "TensorListGPU",
]


def ReleaseUnusedMemory() -> None:
    """Give back unused memory: ours, and the GPU and pinned memory that torch has cached."""
    recycling.release_spares()
    scratch_pool.release_unused()
    torch.cuda.empty_cache()
    if torch.cuda.is_initialized():
        torch._C._host_emptyCache()


def _tune_pools(*values: float, **named: float) -> None:
    """Has no effect: it tunes DALI's memory pools, and torchdali uses torch's."""


PreallocateDeviceMemory = PreallocatePinnedMemory = SetHostBufferShrinkThreshold = _tune_pools
SetBufferGrowthFactor = SetDeviceBufferGrowthFactor = SetHostBufferGrowthFactor = _tune_pools
