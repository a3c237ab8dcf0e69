"""What the saved states of pipelines, iterators and loaders have in common."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from torchdali._runtime.errors import ArgumentError

State = dict[str, Any]


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def rank() -> int:
    return torch.distributed.get_rank() if is_distributed() else 0


def ranks() -> int:
    return torch.distributed.get_world_size() if is_distributed() else 1


def has_form(value: Any, form: Any) -> bool:
    """``form`` is a type, a dict of forms, or a list with the form of all items."""
    if isinstance(form, list):
        return isinstance(value, list) and all(has_form(item, form[0]) for item in value)
    if isinstance(form, dict):
        has_keys = isinstance(value, dict) and value.keys() == form.keys()
        return has_keys and all(has_form(value[key], form[key]) for key in form)
    return isinstance(value, form) and not (isinstance(value, int) and value < 0)


def _without_repeats(pairs: list[tuple[str, Any]]) -> State:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.80} comes more than once")
    return members


def from_json(text: Any, format_name: str, refusal: str) -> State:
    """The object of that format. Otherwise the error gives ``refusal``, and then the cause."""
    try:
        state = json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(state, dict) or state.get("format") != format_name:
            raise ValueError(f'its "format" is not "{format_name}"')
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"{refusal} ({error})") from None
    return state


def opened(state: State, what: str, version: int, forms: State, defaults: State) -> State:
    """A state with all its fields, once it is known to be whole.

    Args:
        forms: of the fields, as ``has_form`` takes them.
        defaults: for the fields that a state of this version may lack.
    """
    if (found := state.get("version") if isinstance(state, Mapping) else None) != version:
        raise ArgumentError(
            f"the {what} has version {found!r}, but this release of torchdali reads version "
            f"{version}"
        )
    state = {**defaults, **state}
    for name, form in forms.items():
        is_default = name in defaults and state[name] is defaults[name]
        if not (is_default or (name in state and has_form(state[name], form))):
            raise ArgumentError(f"the {what} is damaged: its {name!r} is missing or invalid")
    return state
