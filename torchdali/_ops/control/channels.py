"""Runs torchvision's transforms, which need channels first, on images that have them last."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

# These treat every value alike, or leave the axes to the user's function.
_INDIFFERENT = {"ConvertImageDtype", "Identity", "Lambda", "ToDtype", "ToImage", "ToPureTensor"}
_MOST_CHANNELS = 4


def torchvisions_name(step: Any) -> str | None:
    """Of the transform that it is or derives from. Asking torchvision would import it."""
    classes = (c for c in type(step).__mro__ if c.__module__.startswith("torchvision.transforms"))
    return next((cls.__name__ for cls in classes), None)


def _needs_channels_first(step: Any) -> bool:
    return torchvisions_name(step) not in (None, *_INDIFFERENT)


def _has_channels_last(stack: Any, rank: int) -> bool:
    """The layout says so, but an earlier module may have moved the axes."""
    if not isinstance(stack, torch.Tensor) or stack.ndim != rank:
        return False
    return stack.shape[-1] <= _MOST_CHANNELS or stack.shape[-3] > _MOST_CHANNELS


def _members(step: Any) -> list[Any] | None:
    """Those of a plain list of steps."""
    if type(step) is nn.Sequential:
        return [*step]
    is_list = torchvisions_name(step) == "Compose" and type(step).__module__.startswith(
        "torchvision."
    )
    return step.transforms if is_list else None


def _holds_transforms(step: Any) -> bool:
    parts = _members(step) or (step.children() if isinstance(step, nn.Module) else ())
    return any(_needs_channels_first(part) or _holds_transforms(part) for part in parts)


@contextmanager
def _refusing_channels_last(module: Any, shape: torch.Size) -> Iterator[None]:
    """What a user's module does around its transforms is unknown, so it cannot be replaced."""

    def check(part: nn.Module, inputs: tuple[Any, ...]) -> None:
        given = getattr(inputs[0], "shape", ()) if inputs else ()
        if given[-3:] == shape[-3:] and shape[-3] > _MOST_CHANNELS:
            raise ValueError(
                f"torchvision's {type(part).__name__} in {type(module).__name__} needs channels "
                "first, but gets them last; transpose the images before it"
            )

    with ExitStack() as hooks:
        for part in filter(_needs_channels_first, module.modules()):
            hooks.enter_context(part.register_forward_pre_hook(check))
        yield


def call_with_channels_last(step: Callable[..., Any], *stacks: Any) -> Any:
    """The first stack is of images with channels last. Those of its rank come back that way."""
    rank = getattr(stacks[0], "ndim", 0)
    if rank < 4 or not _has_channels_last(stacks[0], rank):
        return step(*stacks)
    if (members := _members(step)) and _holds_transforms(step):
        result = stacks if len(stacks) > 1 else stacks[0]
        for member in members:
            result = call_with_channels_last(member, *(result if len(stacks) > 1 else [result]))
        return result
    if _needs_channels_first(step):
        result = step(*(s.movedim(-1, -3) if _has_channels_last(s, rank) else s for s in stacks))
        parts = result if isinstance(result, tuple | list) else [result]
        moved = [p.movedim(-3, -1) if getattr(p, "ndim", 0) == rank else p for p in parts]
        return tuple(moved) if parts is result else moved[0]
    if isinstance(step, nn.Module) and _holds_transforms(step):
        with _refusing_channels_last(step, stacks[0].shape):
            return step(*stacks)
    return step(*stacks)
