"""A batch without its tensors, so that they can travel and be made apart from it."""

import copy
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import PIL.Image
import torch
from torchvision import tv_tensors

from torchdali._torch.capture.pillow.core import release
from torchdali._torch.capture.tensors.tensor import DeferredTensor
from torchdali._torch.loader.batches import is_dense_on_host, leaves_of, map_leaves

_PLAIN = {str, bytes, int, float, bool, type(None)}
# How many objects deep a deferred tensor is looked for. One that is missed is forced.
_DEPTH = 3
_OWN_ATTRIBUTES = {"buffer", "placement", "_handle"}
IN_THE_BATCH = "a Pillow image in the batch"


class Hole(int):
    """The number of a tensor. Those of deferred tensors count down from -1."""


class _Object:
    """An object of the user's class, whose methods must not run while it has holes."""

    def __init__(self, shell: Any) -> None:
        self.shell, self.attributes = shell, dict[str, Any]()


def _attributes(value: Any) -> dict[str, Any]:
    is_data = not isinstance(value, type | ModuleType | FunctionType | torch.Tensor)
    return getattr(value, "__dict__", {}) if is_data else {}


def _holds_deferred(value: Any, depth: int = _DEPTH) -> bool:
    with suppress(RecursionError):
        for leaf in leaves_of(_attributes(value)) if depth else ():
            if isinstance(leaf, DeferredTensor) or _holds_deferred(leaf, depth - 1):
                return True
    return False


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether its class, its attributes and its values are all there is to it."""
    is_known = type(tensor) is torch.Tensor or isinstance(tensor, tv_tensors.TVTensor)
    is_special = tensor.requires_grad or tensor.is_nested or tensor.is_quantized
    return is_known and is_dense_on_host(tensor) and not is_special


class Hollowing:
    """Takes the tensors out of a batch.

    Attributes:
        has_others: something is left that may have to be moved to the device.
    """

    def __init__(self) -> None:
        self.deferred: list[DeferredTensor] = []
        self.real: list[torch.Tensor] = []
        self.has_others = False
        self._holes: dict[int, Any] = {}

    def __call__(self, leaf: Any) -> Any:
        if type(leaf) in _PLAIN:
            return leaf
        if id(leaf) not in self._holes:
            self._holes[id(leaf)] = self._replace(leaf)
        return self._holes[id(leaf)]

    def _replace(self, leaf: Any) -> Any:
        if isinstance(leaf, DeferredTensor) and not vars(leaf).keys() <= _OWN_ATTRIBUTES:
            leaf = leaf.make_real()  # It keeps those of the user's.
        if isinstance(leaf, DeferredTensor):
            self.deferred.append(leaf)
            return Hole(-len(self.deferred))
        if isinstance(leaf, torch.Tensor) and is_ordinary(leaf):
            self.real.append(leaf)
            return Hole(len(self.real) - 1)
        self.has_others = True
        if isinstance(leaf, PIL.Image.Image):
            release(leaf, IN_THE_BATCH)
        elif _holds_deferred(leaf) and (shell := copy.copy(leaf)) is not leaf:
            vars(shell).clear()
            self._holes[id(leaf)] = hollow = _Object(shell)  # It may refer to itself.
            hollow.attributes = map_leaves(self, vars(leaf))
            return hollow
        return leaf


def filled(template: Any, tensors: list[torch.Tensor]) -> Any:
    """``tensors`` has the real ones in order, and then the deferred ones in reverse."""
    return _filled(template, tensors, set())


def _filled(template: Any, tensors: list[torch.Tensor], seen: set[int]) -> Any:
    # If `fill` called itself, that cycle would keep the batch until the garbage collector runs.
    def fill(leaf: Any) -> Any:
        if type(leaf) is _Object:
            if id(leaf) not in seen:
                seen.add(id(leaf))
                vars(leaf.shell).update(_filled(leaf.attributes, tensors, seen))
            return leaf.shell
        return tensors[leaf] if type(leaf) is Hole else leaf

    return map_leaves(fill, template)
