"""Calls a list of transforms: known ones together, and the others as well as they allow."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten
from torchvision.transforms import v2

from torchdali._graph.node import DataNode
from torchdali._transforms import catalogue
from torchdali._transforms.eager import apply_known
from torchdali._transforms.encoded import EncodedImage
from torchdali._transforms.mixing import Mix, mixes_samples
from torchdali._transforms.operator import Transform, expects_pillow
from torchdali._transforms.scene import NotBatchable
from torchdali._transforms.structure import Structure, is_stack, map_columns, stacked


def is_known(step: Any) -> bool:
    return catalogue.first_unknown(step) is None


def call(
    steps: Sequence[Any],
    inputs: Any,
    unpack: bool = False,
    device: torch.device | None = None,
    caller: Any = None,
) -> Any:
    """Apply ``steps`` in order.

    Args:
        unpack: whether ``inputs`` is a tuple of several arguments.
        device: where to decode and transform images; by default where they are.
        caller: the transform whose ``forward`` this is, which must not be called again.
    """
    leaves = tree_leaves(inputs)
    if any(isinstance(leaf, DataNode) for leaf in leaves):
        return _record(steps, inputs)
    if any(isinstance(leaf, EncodedImage) for leaf in leaves) and not expects_pillow(steps):
        steps = [v2.PILToTensor(), *steps]
    for known, run in itertools.groupby(steps, is_known):
        if known:
            inputs = map_columns(stacked, _call_known(list(run), inputs, unpack, device))
        for step in () if known else run:
            inputs = _decode(inputs, device)
            if isinstance(step, catalogue.Batched) and step is not caller:
                inputs = step(*inputs) if unpack else step(inputs)
            else:
                inputs = map_columns(stacked, _call_other(step, inputs, unpack))
    return inputs


def _decode(inputs: Any, device: torch.device | None) -> Any:
    """Replace every ``EncodedImage`` by Pillow's image."""
    if not any(isinstance(leaf, EncodedImage) for leaf in tree_leaves(inputs)):
        return inputs
    return apply_known([], Structure(inputs), device)


def _fusable_count(steps: list[Any], parts: Structure) -> int:
    """How many of the steps surely find the same images.

    torchvision looks anew at each step. A conversion makes images of arrays, and of several plain
    tensors only the first is still an image.
    """
    owners = [
        parts.owners[at] for at in parts.images if not isinstance(parts.leaves[at], EncodedImage)
    ]
    has_arrays = any(isinstance(leaf, np.ndarray) for leaf in parts.leaves)
    if len(set(owners)) == len(owners) and not has_arrays:
        return len(steps)
    converts = (expects_pillow([step]) or isinstance(step, v2.ToPureTensor) for step in steps)
    return next((at + (not has_arrays) for at, found in enumerate(converts) if found), len(steps))


def _call_known(steps: list[Any], inputs: Any, unpack: bool, device: torch.device | None) -> Any:
    while steps:
        parts = Structure(inputs)
        count = _fusable_count(steps, parts) if parts.images else 0
        try:
            inputs = apply_known(steps[:count], parts, device) if count else inputs
        except NotBatchable:
            count = 0
        if not count:
            inputs = _call_other(steps[0], _decode(inputs, device), unpack, by_sample=True)
        steps = steps[count or 1 :]
    return inputs


def _draws_like_torchvision(step: Any) -> bool:
    """Whether it is built to make one draw, and to change images and annotations alone."""
    if not isinstance(step, v2.Transform) or isinstance(step, v2.Lambda):
        return False
    return isinstance(step, catalogue.Batched) or step.forward.__module__.startswith("torchvision.")


def _call_other(step: Any, inputs: Any, unpack: bool, by_sample: bool = False) -> Any:
    def call_step(arguments: Any) -> Any:
        return catalogue.with_torchvision(step, *(arguments if unpack else [arguments]))

    parts = Structure(inputs)
    if not parts.is_batch or mixes_samples(step):
        return call_step(inputs)
    # A user's function or module takes a stack whole, which is what makes it fast.
    if not (by_sample or _draws_like_torchvision(step)) and is_stack(parts.leaves[parts.images[0]]):
        return call_step(inputs)
    return parts.merged([call_step(parts.sample(index)) for index in range(parts.count)])


def _record(steps: Sequence[Any], inputs: Any) -> Any:
    """Add the steps to a pipeline's graph. The first node is the images, the second the labels."""
    leaves, spec = tree_flatten(inputs)
    nodes = [at for at, leaf in enumerate(leaves) if isinstance(leaf, DataNode)]
    for known, group in itertools.groupby(copy.deepcopy(steps), is_known):
        run = list(group)
        if known:
            operator = Transform(steps=run, as_pillow=expects_pillow(run))
            leaves[nodes[0]] = operator.record(leaves[nodes[0]])
        for step in () if known else run:
            if not mixes_samples(step):
                name = catalogue.name_of(catalogue.first_unknown(step))
                raise TypeError(
                    f"{name} is not one of torchdali's transforms, so a pipeline cannot run it"
                )
            results = Mix(step=step).record(*(leaves[at] for at in nodes[:2]))
            leaves[nodes[0]], leaves[nodes[1]] = results
    return tree_unflatten(leaves, spec)
