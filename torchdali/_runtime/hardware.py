"""What kind of device there is. ``profile`` decides what follows from that."""

import functools
import sys
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Hardware:
    """One device, and the software that reaches it.

    Attributes:
        kind: torch's type of device, except that an AMD GPU is "rocm" and not "cuda".
        architecture: of an NVIDIA GPU, such as 90 for sm_90.
        shared_bytes: the most shared memory that one thread block can ask for.
        compiler_fault: why NVRTC cannot make code for an NVIDIA GPU, if it cannot.
    """

    kind: str
    memory: int = 0
    multiprocessors: int = 0
    architecture: int = 0
    shared_bytes: int = 0
    compiler_fault: str = ""


def describe(device: torch.device) -> Hardware:
    if device.type != "cuda":
        return Hardware(device.type)
    found = torch.cuda.get_device_properties(device)
    size = found.total_memory, found.multi_processor_count
    if torch.version.hip:
        return Hardware("rocm", *size)
    architecture = 10 * found.major + found.minor
    # torch 2.5 does not say, so there it is the least that the generation has.
    least = 64 << 10 if architecture >= 70 else 48 << 10
    shared = getattr(found, "shared_memory_per_block_optin", least)
    return Hardware("cuda", *size, architecture, shared, _compiler_fault(architecture))


def _compiler_fault(architecture: int) -> str:
    try:
        if sys.platform != "linux":
            return "torchdali launches its kernels only on Linux"
        from cuda.bindings import nvrtc

        _, known = nvrtc.nvrtcGetSupportedArchs()
    except (ImportError, OSError, RuntimeError) as error:
        return str(error)
    return "" if architecture in (known or ()) else f"it does not know sm_{architecture}"


@functools.cache
def apples_gpu() -> torch.device | None:
    return torch.device("mps", 0) if torch.backends.mps.is_available() else None
