"""A device with the limits of Apple's GPU, which computes on the CPU. Importing this adds it.

It has no float64, only the main thread may use it, and its addresses are not the host's. torch
cannot forget a device, so this needs a process of its own.
"""

import threading

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE, CPU = torch.device("standin", 0), torch.device("cpu")
has_limits = True
_UNMAPPED = 1 << 60
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_aten, _storage_at = torch.ops.aten, torch._C._construct_storage_from_data_pointer


def _is_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == DEVICE.type


def _adopt(result, into=None):
    """A tensor of the device, on the memory of one of the host."""
    if has_limits and result.dtype in (torch.float64, torch.complex128):
        raise TypeError(f"the device has no {result.dtype}")
    memory = result.untyped_storage()
    storage = _storage_at(memory.data_ptr() + _UNMAPPED, DEVICE, memory.nbytes())
    storage.memory = memory
    into = torch._C._acc.create_empty_tensor((0,), result.dtype) if into is None else into
    form = result.storage_offset(), result.shape, result.stride()
    return _aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, into, storage, *form)


def _on_host(value):
    if isinstance(value, torch.device):
        return CPU
    if not _is_here(value):
        return value
    form = value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype).set_(value.untyped_storage().memory, *form)


def _run(operator, *args, **kwargs):
    if has_limits and threading.current_thread() is not threading.main_thread():
        raise RuntimeError(f"another thread than the user's has called {operator}")
    if operator.is_view or operator.overloadpacket is _aten.set_:
        return operator.redispatch(_CPU_KERNEL, *args, **kwargs)
    if operator is _aten._copy_from.default:
        _on_host(args[1]).copy_(_on_host(args[0]))
        return args[1]
    if operator is _aten.convolution_overrideable.default:
        operator = _aten.convolution.default
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    # As on a GPU, only single numbers and indices may come from the host.
    may_mix = operator.__name__.startswith(("index.", "_index_put"))
    if not may_mix and any(leaf.is_cpu and leaf.ndim for leaf in given):
        raise RuntimeError(f"{operator} got tensors of two devices")
    if ".Tensor" in operator.__name__:  # Its single numbers have become Python's again.
        operator = operator.overloadpacket
    originals = {}

    def lower(value):
        lowered = _on_host(value)
        originals[id(lowered)] = value, lowered
        return lowered

    def lift(value):
        if not isinstance(value, torch.Tensor):
            return value
        return _adopt(value, originals[id(value)][0] if id(value) in originals else None)

    return tree_map(lift, operator(*tree_map(lower, args), **tree_map(lower, kwargs)))


_library = torch.library.Library("_", "IMPL")
_library.fallback(_run, "PrivateUse1")
