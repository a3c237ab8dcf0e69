"""Transforms that hold others. Every branch is drawn for the whole batch, and masked."""

from typing import Any

import numpy as np
from torch import nn

from torchdali._torch.transforms.catalogue import draw, draws, members
from torchdali._torch.transforms.scene import Scene


@draws("Compose", nn.Sequential, "Identity", nn.Identity)
def _compose(transform: Any, scene: Scene) -> None:
    for member in members(transform):
        draw(member, scene)


@draws("RandomApply")
def _random_apply(transform: Any, scene: Scene) -> None:
    with scene.with_chance(transform.p):
        _compose(transform, scene)


@draws("RandomChoice")
def _random_choice(transform: Any, scene: Scene) -> None:
    choices = members(transform)
    ends = np.cumsum(np.ones(len(choices)) if transform.p is None else transform.p)
    chosen = np.searchsorted(ends, scene.uniform(1)[:, 0] * ends[-1], side="right")
    for index, member in enumerate(choices):
        with scene.only(chosen == index):
            draw(member, scene)
