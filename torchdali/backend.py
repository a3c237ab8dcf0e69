"""The tensor classes, where older DALI programs look for them, and DALI's memory settings."""

import torch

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
    """Give the unused blocks of torch's GPU allocator back to the driver."""
    torch.cuda.empty_cache()


def _tune_pools(*values: float, **named: float) -> None:
    """Has no effect: it tunes DALI's memory pools, and torchdali uses torch's."""


PreallocateDeviceMemory = PreallocatePinnedMemory = SetHostBufferShrinkThreshold = _tune_pools
SetBufferGrowthFactor = SetDeviceBufferGrowthFactor = SetHostBufferGrowthFactor = _tune_pools
