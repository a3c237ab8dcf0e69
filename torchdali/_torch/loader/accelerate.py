"""Lets Hugging Face's accelerate rebuild a torchdali loader as one.

accelerate copies torch's arguments from a loader to a new one of torch's class, and has no hook for
other classes. So ``timeout`` carries the loader along, and accelerate learns to look for it. That
is the only change that torchdali makes to another library, and it waits until accelerate reads a
torchdali loader.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import data

from torchdali._torch.loader.batches import in_memory_format

_MODULE = "accelerate.data_loader"


class _Carrier(float):
    loader: Any


class Timeout:
    """The attribute of that name."""

    def __set__(self, loader: Any, seconds: float) -> None:
        vars(loader)["timeout"] = float(seconds) if isinstance(seconds, _Carrier) else seconds

    def __get__(self, loader: Any, owner: type) -> Any:
        if loader is None:
            return self
        if sys._getframe(1).f_globals.get("__name__") != _MODULE:
            return vars(loader)["timeout"]
        _teach(sys.modules[_MODULE])
        carrier = _Carrier(vars(loader)["timeout"])
        carrier.loader = loader
        return carrier


@functools.cache
def _teach(module: Any) -> None:
    if not hasattr(module, "DataLoaderAdapter"):
        raise RuntimeError("torchdali.DataLoader needs accelerate 1.0 or later")
    module.DataLoader = _make_loader
    for cls, wrapper in (
        (module.DataLoaderAdapter, _start_adapter),
        (module.DataLoaderDispatcher, _start_dispatcher),
    ):
        cls.__init__ = functools.partialmethod(wrapper, cls.__init__)


def _make_loader(*args: Any, **settings: Any) -> Any:
    if not isinstance(carrier := settings.get("timeout"), _Carrier):
        return data.DataLoader(*args, **settings)
    loader = carrier.loader._rebuilt(*args, **settings)
    device = sys.modules[_MODULE].PartialState().device
    if loader.device is None and device.type in ("cpu", "cuda"):
        loader.device = device
    return loader


def _start_adapter(adapter: Any, start: Callable[..., None], *args: Any, **settings: Any) -> None:
    if not isinstance(carrier := settings.get("timeout"), _Carrier):
        return start(adapter, *args, **settings)
    # Ours has a state already, so torchdata's loader must not take its place.
    is_stateful = settings.pop("use_stateful_dataloader", False)
    start(adapter, *args, **settings)
    adapter.use_stateful_dataloader = is_stateful
    carrier.loader._hand_over_to(adapter)  # It reads a batch ahead, and knows the user's place.


def _start_dispatcher(
    adapter: Any, start: Callable[..., None], *args: Any, **settings: Any
) -> None:
    start(adapter, *args, **settings)
    if not isinstance(settings.get("timeout"), _Carrier) or adapter.state.num_processes == 1:
        return
    # A broadcast sends a tensor's memory as it lies, into a contiguous one.
    loader = adapter.base_dataloader
    if loader.memory_format != torch.contiguous_format:
        adapter.slice_fn = functools.partial(_slice, adapter.slice_fn, loader.memory_format)
    loader.memory_format = torch.contiguous_format
    if not adapter.split_batches:
        adapter.adjust_state_dict_for_prefetch = _WholeSteps(adapter)


def _slice(cut: Callable[..., Any], layout: torch.memory_format, *args: Any, **kwargs: Any) -> Any:
    return in_memory_format(cut(*args, **kwargs), layout)


class _WholeSteps:
    """A dispatcher takes a batch for each process, and saves the state before each of them."""

    def __init__(self, adapter: Any) -> None:
        self._adapter, self._state = adapter, adapter.dl_state_dict

    def __call__(self) -> None:
        adapter = self._adapter
        if adapter.dl_state_dict["batches"] % adapter.state.num_processes == 0:
            self._state = adapter.dl_state_dict
        adapter.dl_state_dict = self._state
