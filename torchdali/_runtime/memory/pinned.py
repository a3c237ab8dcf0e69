"""Host buffers from which a GPU can fetch without blocking the host."""

import numpy as np
import torch

from torchdali._runtime import memory, profile


def staging(size: int, device: torch.device) -> torch.Tensor:
    """Host bytes that ``device`` can fetch, and if it is NVIDIA's, without blocking the host."""
    if not profile.of(device).is_nvidia:
        return memory.empty(size, torch.uint8, torch.device("cpu"))
    if not torch.are_deterministic_algorithms_enabled():
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
    # To fill it would take as long as to read the files into it. A storage grows without that.
    tensor = torch.empty(0, dtype=torch.uint8, device="cpu", pin_memory=True)
    (storage := tensor.untyped_storage()).resize_(size)
    return tensor.set_(storage)


def staging_for_images(sizes: np.ndarray, device: torch.device) -> torch.Tensor:
    """The same for images of these sizes, which the host is about to decode.

    torch keeps pinned memory for good. So huge images get ordinary memory, whose slower copy is
    still quick beside their decoding.
    """
    size, most = int(sizes.sum()), profile.of(device)
    is_huge = size > most.pinned_wave_bytes or sizes.max() > most.pinned_image_bytes
    return staging(size, torch.device("cpu") if is_huge else device)


def upload(tables: list[np.ndarray], device: torch.device) -> tuple[torch.Tensor, list[int]]:
    """Send small contiguous arrays in one copy. Returns their memory and the address of each."""
    starts, size = [], 0
    for table in tables:
        starts.append(size)
        size += -(-table.nbytes // 16) * 16
    host = staging(size, device)
    data = host.numpy().data
    for start, table in zip(starts, tables, strict=True):
        data[start : start + table.nbytes] = table.reshape(-1).view(np.uint8).data
    sent = host.to(device, non_blocking=True)
    base = sent.data_ptr()
    return sent, [base + start for start in starts]
