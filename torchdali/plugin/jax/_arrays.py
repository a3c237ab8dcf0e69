"""Turns torch's tensors into JAX's arrays."""

from contextlib import suppress
from typing import Any

import torch

from torchdali._runtime.extras import import_extra
from torchdali._runtime.interop import aligned

jax = import_extra("jax", "jax")


@jax.jit
def _copy(array: Any) -> tuple[Any, Any]:
    """The second result tells when the copy is done, even if the first has been donated."""
    return array.copy(), jax.numpy.zeros(())


def _narrowed(tensor: torch.Tensor) -> torch.Tensor:
    """By default JAX has no 64-bit types, and would let large integers wrap around."""
    if tensor.itemsize < 8 or jax.config.jax_enable_x64:
        return tensor
    if tensor.is_floating_point():
        return tensor.float()
    bits = tensor.view(torch.int64)
    narrow = bits.to(torch.int32)
    fits = narrow == bits if tensor.dtype == torch.int64 else bits >> 32 == 0
    if not fits.all():
        raise OverflowError(
            "an output has integers that do not fit JAX's 32 bits; turn on jax_enable_x64"
        )
    return narrow if tensor.dtype == torch.int64 else narrow.view(torch.uint32)


def _is_shared(tensor: torch.Tensor) -> bool:
    """Whether JAX can read it where it is, through DLPack."""
    return tensor.is_cuda and tensor.numel() > 0 and jax.default_backend() == "gpu"


class Importer:
    """Gives JAX its own copy of a GPU's tensor, without waiting for the copy to be made.

    JAX lets go of foreign memory while kernels that read it are still queued, and torch would then
    reuse that memory. So each tensor is kept here until ``release``.
    """

    def __init__(self) -> None:
        self._reading: list[tuple[Any, torch.Tensor]] = []

    def array(self, tensor: torch.Tensor, device: Any = None) -> Any:
        """On that device of JAX's; by default where the tensor is."""
        tensor = _narrowed(tensor)
        if not _is_shared(tensor):
            default = None if tensor.is_cuda else jax.local_devices(backend="cpu")[0]
            return jax.device_put(tensor.cpu().numpy(), device or default)
        with torch.cuda.device_of(tensor):
            tensor = aligned(tensor)
            array, done = _copy(jax.dlpack.from_dlpack(tensor))
        self._reading.append((done, tensor))
        return array if device is None else jax.device_put(array, device)

    def release(self) -> None:
        for done, _ in self._reading:
            done.block_until_ready()
        self._reading.clear()

    def __del__(self) -> None:
        with suppress(Exception):  # JAX may have shut down already.
            self.release()
