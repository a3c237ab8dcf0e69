"""Takes the shortcuts through a ``Compose`` that is called on one deferred Pillow image."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from PIL import ImageOps
from torchvision import transforms as v1
from torchvision.transforms import v2

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts
from torchdali._torch.capture.shortcuts import draws
from torchdali._torch.capture.shortcuts.conversions import SETTINGS, converted
from torchdali._torch.capture.shortcuts.draft import Draft
from torchdali._torch.capture.shortcuts.transforms import SHORTCUTS
from torchdali._torch.transforms.patches import has_global_hooks, patch_of
from torchdali._torch.versions import MAKE_PARAMS, TRANSFORM

CLASSES = frozenset({*SHORTCUTS, *SETTINGS, v1.RandomApply, v2.RandomApply})
_METHODS = "forward", "get_params", MAKE_PARAMS, TRANSFORM, "_compiled_call_impl"
_TRIALS = 4
# For each class that has been tried, whether its shortcut did what it does.
agreed: dict[type, bool] = dict.fromkeys(SETTINGS, True)


def may_take_shortcuts() -> bool:
    return not patch_of(*CLASSES, ignored=("open",))


def _is_plain(transform: Any) -> bool:
    """Whether calling it runs only the code of its class."""
    own = transform.__dict__
    has_hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return not has_hooks and own.keys().isdisjoint(_METHODS)


def _value_of(state: Any) -> Any:
    return state.image() if type(state) is Draft else state


def _outcome(image: Any) -> Any:
    """What can be compared of an image, and of the generator that has helped to make it."""
    steps = draft.record().steps if type(draft := Draft.of(image)) is Draft else None
    return steps, image.size, image.mode, torch.get_rng_state().numpy().tobytes()


def _agrees(transform: Any, image: Any) -> bool:
    if type(transform) not in SHORTCUTS:  # The user's own steps must not run twice.
        transform = copy.copy(transform)
        vars(transform)["transforms"] = [ImageOps.flip]
    first = torch.get_rng_state()
    try:
        for _ in range(_TRIALS):
            before = torch.get_rng_state()
            ours = _outcome(_value_of(_run([transform], image)))
            torch.set_rng_state(before)
            if ours != _outcome(transform(image)):
                return False
        return True
    finally:
        torch.set_rng_state(first)


def _is_trusted(transform: Any, draft: Draft) -> bool:
    """Call it for a class that has not been tried. Only arguments that it takes are a trial."""
    kind, image, before = type(transform), draft.image(), torch.get_rng_state()
    takes = kind not in SHORTCUTS or SHORTCUTS[kind](transform, Draft.of(image))
    torch.set_rng_state(before)
    if takes:
        agreed[kind] = True
        agreed[kind] = _agrees(transform, image)
    return agreed.get(kind, False)


def _run(transforms: Sequence[Any], state: Any) -> Any:
    """The state is a draft, or whatever the last transform has returned."""
    at, count = 0, len(transforms)
    while at < count:
        kind, at = type(transform := transforms[at]), at + 1
        if kind in CLASSES and _is_plain(transform):
            state = state if type(state) is Draft else Draft.of(state)
            if type(state) is not Draft:
                pass
            elif kind in SETTINGS:
                first = at - 1
                while at < count and type(transforms[at]) in SETTINGS and _is_plain(transforms[at]):
                    at += 1
                state = converted(transforms[first:at], state)
                continue
            elif not (agreed[kind] if kind in agreed else _is_trusted(transform, state)):
                pass
            elif kind in SHORTCUTS:
                if SHORTCUTS[kind](transform, state):
                    continue
            elif type(inner := transform.transforms) in (list, tuple) and inner:
                drawn, limit = draws.chance(), draws.single(transform.p)
                if drawn < limit or (drawn == limit and kind is v1.RandomApply):
                    state = _run(inner, state)
                continue
        state = transform(_value_of(state))
    return state


def _compose(transforms: Any, value: Any) -> Any:
    fetch = current.fetch
    if fetch is None or not (fetch.has_deferred and fetch.takes_shortcuts and draws.are_usual()):
        return NotImplemented
    if has_global_hooks() or type(transforms) not in (list, tuple) or not transforms:
        return NotImplemented
    return _value_of(_run(transforms, value))


@intercepts(v1.Compose.__call__)
def _compose_v1(self: Any, img: Any) -> Any:
    return _compose(self.transforms, img)


@intercepts(v2.Compose.forward)
def _compose_v2(self: Any, *inputs: Any) -> Any:
    return _compose(self.transforms, inputs[0]) if len(inputs) == 1 else NotImplemented
