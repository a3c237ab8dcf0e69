"""The route that work takes on a device, and the sizes and memory budgets that suit it.

The sizes change speed and memory, never a result.
"""

import functools
from dataclasses import dataclass, replace
from enum import Enum, auto

import torch

from torchdali._runtime import hardware

_MIB = 1 << 20
# A GPU with less memory than this gets smaller budgets, in proportion.
_AMPLE_MEMORY = 16 << 30
# With this much on the host for each GPU, another GiB of pinned memory does no harm.
_AMPLE_HOST_MEMORY = 48 << 30
# Our kernels have threads wait for each other, which NVIDIA's GPUs only allow since Volta.
_FIRST_ARCHITECTURE = 70


class Route(Enum):
    # Our CUDA kernels decode images and run the operators.
    KERNELS = auto()
    # The host decodes and resamples images. torch's operators do the rest, on the device.
    TORCH = auto()
    # The host does everything, and only the user's thread touches the device. Apple's GPU needs
    # that: torch can crash if two threads use it at once.
    HOST = auto()


@dataclass(frozen=True)
class Profile:
    """The defaults suit the CPU.

    On a GPU the host is the limit, and its cost per call hardly depends on the number of samples.
    So small batches run together as a wave, and waves are planned together as a group.

    Attributes:
        obstacle: why a GPU does not run our kernels.
        can_be_mended: whether that lies with what is installed, and so is worth a warning.
        is_nvidia: whether to use pinned memory, CUDA's driver and NVIDIA's libraries.
        shared_bytes: what one thread block may have. A kernel that needs more does not run.
        lacking_types: tensors of these stay on the host.
    """

    route: Route = Route.HOST
    obstacle: str = ""
    can_be_mended: bool = False
    is_nvidia: bool = False
    shared_bytes: int = 64 << 10
    lacking_types: tuple[torch.dtype, ...] = ()

    wave_samples: int = 256
    group_samples: int = 2048
    # With memory to spare on the host, a group may have this many times the samples and the host's
    # bytes. It only grows as long as its planning leaves at most `kept_bytes` on the GPU.
    group_factor: int = 1
    kept_bytes: int = 32 * _MIB
    # Arrays need no reading or decoding to hide that cost behind, so theirs are larger.
    array_wave_samples: int = 8192
    array_group_samples: int = 8192

    # What the fused steps of a wave are meant to need, and beyond which its batches run alone.
    wave_bytes: int = 256 * _MIB
    most_wave_bytes: int = 768 * _MIB
    # The result of one step that cannot be fused: for a group, or on a GPU for a wave.
    group_host_bytes: int = 240 * _MIB
    group_gpu_bytes: int = 128 * _MIB
    wave_gpu_bytes: int = 128 * _MIB

    # A wave that needs more than the first is computed in parts, whose size is between the others.
    # On the CPU each thread has a part of its own. On a GPU they take turns, and each must fill it.
    undivided_bytes: int = 128 * _MIB
    most_part_bytes: int = 8 * _MIB
    least_part_bytes: int = 0

    # What the host decodes before it is due. Without a GPU, the same threads do all the work.
    lookahead_bytes: int = 0
    # What a group's progressive JPEGs may keep on the GPU. The host decodes the scans of the rest.
    scan_bytes: int = 768 * _MIB
    # How many of their scans are walked at once. More would leave no room for the waves' kernels.
    scan_walkers: int = 2
    # What the PNGs may inflate to that are decoded ahead of their group's waves.
    early_png_bytes: int = 48 * _MIB
    # torch keeps pinned memory for good, so larger images and waves get ordinary memory.
    pinned_image_bytes: int = 64 * _MIB
    pinned_wave_bytes: int = 256 * _MIB
    # From this size on, scratch memory comes from our own pool.
    pooled_bytes: int = 16 * _MIB
    # Less spare memory than this is not worth giving back.
    spare_bytes: int = 64 * _MIB


def for_gpu(memory: int, multiprocessors: int) -> Profile:
    def budget(mebibytes: int) -> int:
        return mebibytes * _MIB * min(memory, _AMPLE_MEMORY) // _AMPLE_MEMORY

    return Profile(
        wave_bytes=budget(256),
        most_wave_bytes=budget(768),
        group_gpu_bytes=budget(128),
        # Fewer waves than groups are in the making at once, so a large GPU can give them more.
        wave_gpu_bytes=max(budget(128), memory // 128),
        undivided_bytes=budget(384),
        most_part_bytes=budget(384),
        least_part_bytes=min(multiprocessors * _MIB // 8, 12 * _MIB),
        lookahead_bytes=1024 * _MIB,
        scan_bytes=budget(768),
        early_png_bytes=budget(48),
        scan_walkers=16 * multiprocessors,
        spare_bytes=budget(64),
    )


def choose(found: hardware.Hardware) -> Profile:
    if found.kind == "mps":
        return Profile(lacking_types=(torch.float64, torch.complex128))
    if found.kind not in ("cuda", "rocm"):
        return Profile()
    sizes = replace(for_gpu(found.memory, found.multiprocessors), route=Route.TORCH)
    if found.kind == "rocm":
        return replace(sizes, obstacle="torchdali has no kernels for ROCm")
    sizes = replace(sizes, is_nvidia=True, shared_bytes=found.shared_bytes)
    if found.architecture < _FIRST_ARCHITECTURE:
        return replace(sizes, obstacle=f"torchdali has no kernels for sm_{found.architecture}")
    if found.compiler_fault:
        obstacle = f"NVRTC is not usable ({found.compiler_fault})"
        return replace(sizes, obstacle=obstacle, can_be_mended=True)
    factor = 2 if found.host_memory >= _AMPLE_HOST_MEMORY else 1
    return replace(sizes, route=Route.KERNELS, group_factor=factor)


@functools.cache
def of(device: torch.device) -> Profile:
    return choose(hardware.describe(device))
