"""The loader that a program gets in place of torch's. It must not notice the difference."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data
from typing_extensions import Self

from torchdali._engine.saving.states import rank
from torchdali._engine.trainers import device_of_accelerates_loop
from torchdali._torch.capture import fetch
from torchdali._torch.loader.loader import DataLoader
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.loader.swap.host import HostRuntime, programs_device

_STATE_METHODS = "state_dict", "load_state_dict"


@dataclass
class Options:
    on_device: bool = False
    require_fast: bool = False
    explain: bool = False


options = Options()


def is_inside_a_dataset() -> bool:
    """A loader in there must not start CUDA, and its batches are another loader's samples."""
    return data.get_worker_info() is not None or fetch.current.fetch is not None


class SwappedDataLoader(DataLoader[Any]):
    """It takes only torch's arguments, and gives batches on the host."""

    # Trainers would save this state, and could then not resume with torch's loader. They look for
    # the methods in the class, or else with `hasattr`.
    state_dict = load_state_dict = None  # type: ignore[assignment]
    # accelerate need not be taught: it rebuilds with torch's class, and so gets this one.
    timeout = 0

    @functools.wraps(data.DataLoader.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **settings: Any) -> None:
        inspect.signature(data.DataLoader.__init__).bind(self, *args, **settings)
        super().__init__(*args, **settings, require_fast=options.require_fast)
        self._options, self._has_reported = options, False
        self._gpu: torch.device | None = None
        self._delivers_to: torch.device | None = None

    def __getattribute__(self, name: str) -> Any:
        if name in _STATE_METHODS:
            raise AttributeError(f"torch's DataLoader has no {name}; use torchdali.DataLoader")
        return super().__getattribute__(name)

    def _target(self) -> torch.device:
        if chosen := self._delivers_to or self._gpu:
            return chosen
        device = programs_device(needs_gpu=self._options.on_device or self.pin_memory)
        self._gpu = device if device.type == "cuda" else None
        return device

    def _runtime_class(self) -> type[Runtime]:
        return Runtime if self._options.on_device or self._delivers_to else HostRuntime

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if is_inside_a_dataset():
            return data.DataLoader.__iter__(self)
        self._delivers_to = device_of_accelerates_loop()
        epoch = super().__iter__()
        return epoch if self._has_reported else _FirstEpoch(epoch, self._report)

    def _report(self) -> None:
        if not self._has_reported and rank() == 0:
            text = self.explain() if self._options.explain else self.explain().splitlines()[0]
            _say_once(f"torchdali, loader of {type(self.dataset).__name__}: {text}")
        self._has_reported = True


@functools.cache
def _say_once(text: str) -> None:
    """Trainers make a new loader for every evaluation."""
    print(text, file=sys.stderr, flush=True)


class _FirstEpoch:
    """Only a batch shows which route the samples take."""

    def __init__(self, epoch: Any, report: Callable[[], None]) -> None:
        self._epoch, self._report = epoch, report

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._epoch)

    def __next__(self) -> Any:
        batch = next(self._epoch)
        self._report()
        return batch
