"""What devices and memory there are. ``profile`` decides what follows from that."""

import ctypes
import functools
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Hardware:
    """One device, and the software that reaches it.

    Attributes:
        kind: torch's type of device, except that an AMD GPU is "rocm" and not "cuda".
        architecture: of an NVIDIA GPU, such as 90 for sm_90.
        shared_bytes: the most shared memory that one thread block can ask for.
        compiler_fault: why NVRTC cannot make code for an NVIDIA GPU, if it cannot.
        host_memory: its share of what the process may use.
    """

    kind: str
    memory: int = 0
    multiprocessors: int = 0
    architecture: int = 0
    shared_bytes: int = 0
    compiler_fault: str = ""
    host_memory: int = 0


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
    on_host = host_bytes() // max(torch.cuda.device_count(), 1)
    return Hardware("cuda", *size, architecture, shared, _compiler_fault(architecture), on_host)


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


def host_bytes() -> int:
    """What this process may use. A container or a batch system may allow less than there is."""
    limits = [physical_bytes()]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # A group without a limit says "max".
            limits.append(int(file.read_bytes()))
    return min(limits)


def _limit_files() -> list[Path]:
    """Of the process's control groups on Linux, in either version, and of those above them."""
    files = []
    for line in os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(path.lstrip("/"))
        if not controllers or "memory" in controllers.split(","):
            files += [_GROUPS / controllers / group / name for group in (own, *own.parents)]
    return files


def physical_bytes() -> int:
    if sys.platform == "win32":
        # A MEMORYSTATUSEX begins with its own size, and the total is its second 8 bytes.
        status = (ctypes.c_uint64 * 8)(64)
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return status[1]
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
