"""Calls a list of transforms: known ones together, and the others as well as they allow."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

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
from torchdali._transforms.structure import Structure, is_stack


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
    if any(isinstance(leaf, DataNode) for leaf in tree_leaves(inputs)):
        return _record(steps, inputs)
    for known, run in itertools.groupby(steps, is_known):
        if known:
            inputs = _call_known(list(run), inputs, unpack, device)
        for step in () if known else run:
            if isinstance(step, catalogue.Batched) and step is not caller:
                inputs = decode(inputs, device)
                inputs = step(*inputs) if unpack else step(inputs)
            else:
                inputs = _call_other(step, inputs, unpack, device)
    return inputs


def decode(inputs: Any, device: torch.device | None) -> Any:
    """Replace every ``EncodedImage`` by a uint8 CHW tensor."""
    leaves, spec = tree_flatten(inputs)
    if not (encoded := [at for at, leaf in enumerate(leaves) if isinstance(leaf, EncodedImage)]):
        return inputs
    images = apply_known([], Structure([leaves[at] for at in encoded]), device)
    for at, image in zip(encoded, images, strict=True):
        leaves[at] = image
    return tree_unflatten(leaves, spec)


def _call_known(steps: list[Any], inputs: Any, unpack: bool, device: torch.device | None) -> Any:
    parts = Structure(inputs)
    if parts.images:
        try:
            return apply_known(steps, parts, device)
        except NotBatchable:
            pass
    # Without an image, the first step may make one of an array.
    inputs = _call_other(steps[0], inputs, unpack, device, by_sample=True)
    return _call_known(steps[1:], inputs, unpack, device) if steps[1:] else inputs


def _call_other(
    step: Any, inputs: Any, unpack: bool, device: torch.device | None, by_sample: bool = False
) -> Any:
    def call_step(arguments: Any) -> Any:
        return catalogue.with_torchvision(step, *(arguments if unpack else [arguments]))

    parts = Structure(inputs := decode(inputs, device))
    if not parts.is_batch or mixes_samples(step):
        return call_step(inputs)
    # A user's function or module takes a stack whole, which is what makes it fast.
    by_sample = by_sample or (isinstance(step, v2.Transform) and not isinstance(step, v2.Lambda))
    if not by_sample and is_stack(parts.leaves[parts.images[0]]):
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
