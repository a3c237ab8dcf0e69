"""Which transforms are known. One function draws for a name's v1, v2 and torchdali classes."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdali._torch.transforms.patches import patch_of
from torchdali._torch.transforms.trace import NotBatchable, Trace

Drawer = Callable[[Any, Trace], None]

_DRAWERS: dict[type, Drawer] = {}
# What a subclass or an instance may replace and still behave as its base. So may it most dunders.
_HARMLESS = {"extra_repr", "_compiled_call_impl"}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_ORDERS = v1.RandomOrder, v2.RandomOrder


class Batched:
    """Marks torchdali's classes, whose ``forward`` stands for that of their torchvision base."""

    __call__: Callable[..., Any]


def draws(*known: str | type) -> Callable[[Drawer], Drawer]:
    """Register a function for some classes, or for torchvision's classes of some names."""

    def register(drawer: Drawer) -> Drawer:
        for name in known:
            classes = [name] if isinstance(name, type) else _torchvisions(name)
            _DRAWERS.update(dict.fromkeys(classes, drawer))
        return drawer

    return register


def _torchvisions(name: str) -> list[type]:
    """A program may have put a class of its own under that name."""
    found = (cls for m in (v1, v2) for cls in getattr(vars(m).get(name), "__mro__", ()))
    return [cls for cls in found if cls.__name__ == name and _is_torchvisions(cls)]


def _is_torchvisions(cls: type) -> bool:
    """Its presets, such as ``weights.transforms()``, are made for batches like its models."""
    return cls.__module__.startswith("torchvision.transforms.") and "_presets" not in cls.__module__


def derives_from_torchvision(transform: Any) -> bool:
    return any(map(_is_torchvisions, type(transform).__mro__))


def is_v1(transform: Any) -> bool:
    return not isinstance(transform, v2.Transform)


def _known_base(transform: Any, ignored: set[str]) -> type | None:
    base = next((cls for cls in type(transform).__mro__ if cls in _DRAWERS), None)
    return None if base is None or overrides(transform, base, ignored) else base


def overrides(transform: Any, base: type, ignored: set[str] = _HARMLESS) -> bool:
    """Whether an instance, or the user's subclass, replaces something of ``base``."""
    subclasses = (cls for cls in type(transform).__mro__ if cls not in base.__mro__)
    layers = [transform, *(c for c in subclasses if not c.__module__.startswith("torchdali."))]
    names = {name for layer in layers for name in vars(layer)} - ignored
    replaced = names & _attributes(base)
    return any(name[:2] != "__" or name == "__call__" for name in replaced)


@functools.cache
def _attributes(cls: type) -> frozenset[str]:
    return frozenset(dir(cls))


def _drawer(transform: Any) -> Drawer | None:
    if (base := _known_base(transform, _HARMLESS)) is None:
        return None
    return None if any(map(vars(transform).get, _HOOKS)) else _DRAWERS[base]


def unwrapped(transform: Any) -> Any:
    """For a transform whose own ``forward`` and hooks are already running: one without them."""
    if _drawer(transform) is not None or not _known_base(transform, _HARMLESS | {"forward"}):
        return transform
    ours = next(cls for cls in type(transform).__mro__ if cls.__module__.startswith("torchdali."))
    bare = copy.copy(transform)
    bare.__class__ = ours
    vars(bare).update({name: {} for name in _HOOKS})
    vars(bare).pop("forward", None)
    return bare


def members(transform: Any) -> list[Any]:
    """The transforms directly inside a container."""
    is_sequential = isinstance(transform, nn.Sequential)
    return list(transform if is_sequential else getattr(transform, "transforms", ()))


def contents(transform: Any, closed: tuple[type, ...] = ()) -> Iterator[Any]:
    """A transform and, if it is a known container of no ``closed`` class, all that it holds."""
    yield transform
    if _drawer(transform) is not None and not isinstance(transform, closed):
        for member in members(transform):
            yield from contents(member, closed)


def walk(transform: Any) -> Iterator[Any]:
    """The transforms that a saved state lists. Its format has no members of a ``RandomOrder``."""
    return contents(transform, _ORDERS)


def first_unknown(transform: Any) -> Any:
    return next((inner for inner in contents(transform) if _drawer(inner) is None), None)


def patch_in(transforms: Iterable[Any]) -> str | None:
    """The name of something in torchvision or Pillow that they use and a program has replaced."""
    libraries = "torchvision.", "torchdali."
    classes = (type(inner).__mro__ for transform in transforms for inner in contents(transform))
    nearest = (
        next((c for c in mro if c.__module__.startswith(libraries)), object) for mro in classes
    )
    return patch_of(*dict.fromkeys(nearest))


def flatten(transform: Any) -> list[Any]:
    """The steps of nested lists of transforms, in order."""
    if transform is None:
        return []
    is_list = isinstance(transform, v1.Compose | v2.Compose | nn.Sequential) and _drawer(transform)
    if is_list and not patch_of(_known_base(transform, _HARMLESS)):
        return [step for member in members(transform) for step in flatten(member)]
    return [transform]


def name_of(transform: Any) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def draw(steps: Iterable[Any], trace: Trace) -> None:
    """Add the edits of ``steps`` to ``trace``."""
    for step in steps:
        if (drawer := _drawer(step)) is None:
            raise NotBatchable(f"{name_of(step)} is not a transform that torchdali knows")
        drawer(step, trace)


# Every branch of a container is drawn for the whole batch, and masked.
@draws("Compose", nn.Sequential, "Identity", nn.Identity)
def _compose(transform: Any, trace: Trace) -> None:
    draw(members(transform), trace)


@draws("RandomApply")
def _random_apply(transform: Any, trace: Trace) -> None:
    with trace.with_chance(transform.p):
        _compose(transform, trace)


@draws("RandomChoice")
def _random_choice(transform: Any, trace: Trace) -> None:
    choices = members(transform)
    ends = np.cumsum(np.ones(len(choices)) if transform.p is None else transform.p)
    _draw_chosen(choices, np.searchsorted(ends, trace.uniform(1)[:, 0] * ends[-1], "right"), trace)


@draws("RandomOrder")
def _random_order(transform: Any, trace: Trace) -> None:
    choices = members(transform)
    for chosen in trace.uniform(len(choices)).argsort(axis=1).T:
        _draw_chosen(choices, chosen, trace)


def _draw_chosen(choices: list[Any], chosen: np.ndarray, trace: Trace) -> None:
    for index, member in enumerate(choices):
        with trace.only(chosen == index):
            draw([member], trace)


def with_torchvision(transform: Any, *inputs: Any) -> Any:
    """Call a transform as torchvision would, with one draw for all of ``inputs``."""
    if not isinstance(transform, Batched):
        return transform(*inputs)
    base: Any = next(filter(_is_torchvisions, type(transform).__mro__))
    return base.forward(transform, *inputs)
