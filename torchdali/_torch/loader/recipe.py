"""Decides which transforms of a loader run fused in the engine."""

import copy
import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torchvision.transforms import v2

from torchdali._torch.loader.datasets import ImageIndex, NotFusable, require_unpatched
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.dispatch import is_known
from torchdali._torch.transforms.operator import Transform, expects_pillow
from torchdali._torch.transforms.own.calls import needs_a_batch
from torchdali._torch.transforms.patches import has_global_hooks
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import NotBatchable, Trace


def _settings(value: Any) -> Any:
    """What a transform is made of, in a form that can be compared."""
    if isinstance(value, list | tuple | torch.nn.ModuleList | torch.nn.Sequential):
        return [_settings(item) for item in value]
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.tolist()
    if not callable(value):
        return value
    public = {name: _settings(item) for name, item in vars(value).items() if name[0] != "_"}
    return type(value), public, _settings(catalogue.members(value))


def _common_ending(lists: list[list[Any]]) -> int:
    columns = zip(*(map(_settings, reversed(steps)) for steps in lists), strict=False)
    return len([*itertools.takewhile(lambda row: all(x == row[0] for x in row), columns)])


def _dry_run(parts: Sequence[Any], steps: Sequence[Any], channels: int) -> ImageSpec:
    """The kind of image that they give. Raises ``NotFusable`` if the engine cannot run them."""
    trace = Trace(
        np.zeros((0, 2), np.int64), ImageSpec.pillow(channels), lambda n: np.zeros((0, n))
    )
    try:
        Transform(steps=steps, parts=parts, as_pillow=True).draw(trace, np.zeros(0))
    except NotBatchable as reason:
        raise NotFusable(str(reason)) from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise NotFusable(f"a transform fails on these images ({error})") from None
    return trace.spec


class Recipe:
    """What happens to Pillow's images, fixed at the start of an epoch.

    Args:
        lists: the transforms of each leaf of the dataset.
        batch_steps: the loader's own. The known ones at its start join the others.

    Attributes:
        remaining: the loader's steps that run on finished batches.
        postpones: whether the first of those is the user's own, and may take one image at a time.
        spec: of the fused result.
    """

    def __init__(self, lists: list[list[Any]], batch_steps: list[Any], channels: int) -> None:
        shared = _common_ending(lists) if len(lists) > 1 else len(lists[0])
        parts = [steps[: len(steps) - shared] for steps in lists]
        steps = lists[0][len(parts[0]) :]
        if _dry_run(parts, steps, channels).is_pillow and not expects_pillow(batch_steps):
            steps = [*steps, v2.PILToTensor()]
        for count in range(len([*itertools.takewhile(is_known, batch_steps)]), -1, -1):
            with suppress(NotFusable):
                self.spec = _dry_run(parts, steps + batch_steps[:count], channels)
                break
        self.parts, self.steps = copy.deepcopy((parts, steps + batch_steps[:count]))
        self.remaining = later = batch_steps[count:]
        self.postpones = bool(later) and not (is_known(later[0]) or needs_a_batch(later[0]))

    @classmethod
    def of(cls, index: ImageIndex, batch_steps: list[Any]) -> "Recipe":
        lists = [catalogue.flatten(leaf.dataset.transform) for leaf in index.leaves]
        require_unpatched(catalogue.patch_in(leaf.dataset.transform for leaf in index.leaves))
        if any(lists) and has_global_hooks():
            raise NotFusable("a forward hook is registered for all modules")
        for step in itertools.chain(*lists):
            if (unknown := catalogue.first_unknown(step)) is not None:
                raise NotFusable(
                    f"torchdali does not know the transform {catalogue.name_of(unknown)}"
                )
        recipe = cls(lists, batch_steps, index.leaves[0].channels)
        if recipe.spec.is_pillow or not (batch_steps or all(map(expects_pillow, lists))):
            raise NotFusable("the samples are Pillow's images and not tensors")
        return recipe

    def names(self) -> list[str]:
        return [catalogue.name_of(step) for step in (*itertools.chain(*self.parts), *self.steps)]
