"""Finds the references in whatever a ``collate_fn`` has made."""

from collections.abc import Callable, MutableMapping
from types import FunctionType, ModuleType
from typing import Any

import torch

from torchdali._torch.proxy.references import BatchReference, Request

_LEAVES = torch.Tensor, str, bytes, int, float, type, ModuleType, FunctionType


def replaced(data: Any, server: int, replace: Callable[[BatchReference], Any]) -> Any:
    """``data`` with that server's references replaced. Only tuples are not changed in place."""
    return _visit(data, lambda one: replace(one) if one.request.server == server else one, {})


def _visit(value: Any, replace: Callable[[BatchReference], Any], seen: dict[int, Any]) -> Any:
    if isinstance(value, BatchReference):
        return replace(value)
    if isinstance(value, _LEAVES):
        return value
    if id(value) in seen:
        return seen[id(value)][1]
    seen[id(value)] = value, value  # While it is held, no other object can get its id.
    if isinstance(value, tuple):
        items = [_visit(item, replace, seen) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            seen[id(value)] = value, getattr(value, "_make", type(value))(items)
        return seen[id(value)][1]
    is_container = isinstance(value, list | MutableMapping)
    members: Any = value if is_container else getattr(value, "__dict__", {})
    for key, old in [*(enumerate(members) if isinstance(members, list) else members.items())]:
        if (new := _visit(old, replace, seen)) is not old:
            members[key] = new
    return value


def requests_in(data: Any, server: int) -> list[Request]:
    """Those that have not run yet, each once."""
    found: dict[Request, None] = {}

    def note(reference: BatchReference) -> BatchReference:
        found[reference.request] = None
        return reference

    replaced(data, server, note)
    return [request for request in found if request.outputs is None]
