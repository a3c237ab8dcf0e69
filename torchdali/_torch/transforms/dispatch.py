"""Calls a list of transforms: known ones together, and the others on one sample at a time."""

import copy
import itertools
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torchvision.transforms import v2

from torchdali._graph.node import DataNode
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.eager import apply_known, fusable_count
from torchdali._torch.transforms.encoded import EncodedImage, is_encoded
from torchdali._torch.transforms.mixing import Mix, mixes_samples
from torchdali._torch.transforms.operator import Transform, exact_device, expects_pillow
from torchdali._torch.transforms.own.calls import (
    call_on_images,
    call_on_samples,
    may_mix,
    needs_a_batch,
    takes_image_alone,
)
from torchdali._torch.transforms.own.in_parts import InParts, waiting_bytes
from torchdali._torch.transforms.own.postponed import Postponed, are_worth_parts, start_loading
from torchdali._torch.transforms.structure import (
    Column,
    Structure,
    collated,
    map_columns,
    map_images,
    stacked,
)
from torchdali._torch.transforms.trace import NotBatchable

_FOR_ANNOTATIONS = (
    *(v2.RandomIoUCrop, v2.SanitizeBoundingBoxes, v2.ConvertBoundingBoxFormat),
    v2.ClampBoundingBoxes,
    *(vars(v2)[name] for name in ("ClampKeyPoints", "SetClampingMode") if name in vars(v2)),
)


def is_known(step: Any) -> bool:
    return catalogue.first_unknown(step) is None and not catalogue.patch_in([step])


def _runs(steps: Sequence[Any]) -> list[tuple[bool, list[Any]]]:
    """Neighbouring steps, and whether they are known."""
    known = [catalogue.first_unknown(step) is None for step in steps]
    # One search for patches is much quicker than one for each step.
    if any(known) and catalogue.patch_in(itertools.compress(steps, known)):
        known = [*map(is_known, steps)]
    runs = itertools.groupby(zip(known, steps, strict=True), operator.itemgetter(0))
    return [(flag, [step for _, step in run]) for flag, run in runs]


class TransformList:
    """Steps in order. Which of them are known is decided once.

    Args:
        images_alone: whether a plain function gets an image, and not the whole sample.
        is_collated: whether the first axis of every tensor counts samples.
        caller: the transform whose ``forward`` this is, which must not be called again.
    """

    def __init__(
        self,
        steps: Sequence[Any],
        images_alone: bool = False,
        is_collated: bool = False,
        caller: Any = None,
    ) -> None:
        self._runs, self._expects_pillow = _runs(steps), expects_pillow(steps)
        self._images_alone, self._is_collated, self._caller = images_alone, is_collated, caller

    def __call__(self, inputs: Any, unpack: bool, device: torch.device | None) -> Any:
        """``unpack`` makes several arguments of ``inputs``. Without a device, images stay put."""
        runs, done = self._runs, 0
        if not self._expects_pillow and any(map(is_encoded, tree_leaves(inputs))):
            joins = bool(runs) and runs[0][0]
            runs = [(True, [v2.PILToTensor(), *(runs[0][1] if joins else [])]), *runs[joins:]]
        for (known, steps), (_, later) in itertools.pairwise([*runs, (True, [])]):
            if not known:
                inputs = _decode(inputs, device, self._images_alone)
                inputs, done = self._call_own(steps, later, inputs, unpack, device or CPU)
            elif not (steps := steps[done:]):
                continue
            elif self._lacks_channels(inputs):
                inputs = map_images(lambda stack: stack.unsqueeze(1), inputs)
                inputs = map_columns(stacked, _call_known(steps, inputs, unpack, device))
                inputs = map_images(lambda images: images.squeeze(-3), inputs)
            else:
                postpones = self._images_alone and bool(later) and not needs_a_batch(later[0])
                inputs = map_columns(stacked, _call_known(steps, inputs, unpack, device, postpones))
        return inputs

    def _call_own(
        self, steps: list[Any], known: list[Any], inputs: Any, unpack: bool, device: torch.device
    ) -> tuple[Any, int]:
        """The result of unknown steps, and how many of the ``known`` ones after them it has had."""
        leaves = tree_leaves(inputs) if self._images_alone else []
        nbytes = sum(map(waiting_bytes, leaves))
        if are_worth_parts(nbytes, exact_device(device)) and not needs_a_batch(steps[0]):
            in_parts, count = self._in_parts(steps, Structure(inputs), unpack, device)
            if in_parts and (result := in_parts.run(known * (count == len(steps)))):
                inputs = map_columns(collated, result[0])
                return self._call_unknown(steps[count:], inputs, unpack), result[1]
        if Postponed in map(type, leaves):
            inputs = map_columns(stacked, start_loading(inputs, device)())
        return self._call_unknown(steps, inputs, unpack), 0

    def _in_parts(
        self, steps: list[Any], parts: Structure, unpack: bool, device: torch.device
    ) -> tuple[InParts | None, int]:
        """For the steps that ``_call_unknown`` would call first, if it goes sample by sample."""
        owners: list[Any] = [parts.owners[at] for at in parts.images]
        if parts.count < 2 or None in owners:
            return None, 0
        if alone := self._for_images_alone(steps, parts):
            in_parts = InParts(parts, partial(call_on_images, alone), True, device)
            return in_parts if owners == sorted(owners) else None, len(alone)
        if self._splits_by_itself(steps[0]) or may_mix(steps[0], parts):
            return None, 0
        return InParts(parts, partial(call_on_samples, steps[0], unpack=unpack), False, device), 1

    def _lacks_channels(self, inputs: Any) -> bool:
        """Whether the images are a stack of shape NHW, which would pass for one image."""
        if not self._is_collated or (parts := Structure(inputs)).is_batch:
            return False
        return {getattr(parts.leaves[at], "ndim", 0) for at in parts.images} == {3}

    def _call_unknown(self, steps: list[Any], inputs: Any, unpack: bool) -> Any:
        while steps:
            step, count = steps[0], 1
            if needs_a_batch(step):
                inputs = self._call_whole(step, inputs, unpack)
            elif alone := self._for_images_alone(steps, parts := Structure(inputs)):
                all_stacks = self._is_collated and not parts.is_batch
                inputs, count = call_on_images(alone, parts, all_stacks), len(alone)
            elif self._splits_by_itself(step) or may_mix(step, parts):
                inputs = self._call_whole(step, inputs, unpack)
            else:
                if self._lacks_channels(inputs):
                    parts = Structure(map_images(lambda stack: Column(stack.unbind()), inputs))
                inputs = call_on_samples(step, parts, unpack)
            inputs, steps = map_columns(collated, inputs), steps[count:]
        return inputs

    def _splits_by_itself(self, step: Any) -> bool:
        return isinstance(step, catalogue.Batched) and step is not self._caller

    def _call_whole(self, step: Any, inputs: Any, unpack: bool) -> Any:
        arguments = inputs if unpack else [inputs]
        if self._splits_by_itself(step):
            return step(*arguments)
        return catalogue.with_torchvision(step, *arguments)

    def _for_images_alone(self, steps: list[Any], parts: Structure) -> list[Any]:
        def suits(step: Any) -> bool:
            return step is not self._caller and takes_image_alone(step, parts)

        is_bare_stack = parts.is_batch and len(parts.leaves) == 1
        may = parts.images and (self._images_alone or is_bare_stack)
        return [*itertools.takewhile(suits, steps)] if may else []


def call(steps: Sequence[Any], inputs: Any, unpack: bool = False, caller: Any = None) -> Any:
    """Apply ``steps`` to images, or add them to the graph of a node."""
    if any(isinstance(leaf, DataNode) for leaf in tree_leaves(inputs)):
        return _record(steps, inputs)
    return TransformList(steps, caller=caller)(inputs, unpack, None)


def _decode(inputs: Any, device: torch.device | None, postpones: bool = False) -> Any:
    """Replace every ``EncodedImage`` by Pillow's image."""
    if not any(isinstance(leaf, EncodedImage) for leaf in tree_leaves(inputs)):
        return inputs
    return apply_known([], Structure(inputs), device, postpones=postpones)


def _call_known(
    steps: list[Any],
    inputs: Any,
    unpack: bool,
    device: torch.device | None,
    postpones: bool = False,
) -> Any:
    while steps:
        parts = Structure(inputs)
        count = fusable_count(steps, parts) if parts.images else 0
        try:
            waits = postpones and count == len(steps)
            inputs = apply_known(steps[:count], parts, device, None, waits) if count else inputs
        except NotBatchable:
            count = 0
        if not count:
            parts = Structure(_decode(inputs, device))
            if catalogue.is_v1(steps[0]) and parts.images:
                inputs = call_on_images(steps[:1], parts)
            elif type(steps[0]) is v2.ToImage and not parts.images and _has_arrays(parts):
                # A step has made arrays, and torchvision would take a label for the image.
                inputs = tree_map_only(np.ndarray, steps[0], parts.rebuild())
            else:
                inputs = call_on_samples(steps[0], parts, unpack)
        steps = steps[count or 1 :]
    return inputs


def _has_arrays(parts: Structure) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in parts.leaves)


def _record(steps: Sequence[Any], inputs: Any) -> Any:
    """Add the steps to a pipeline's graph. The first node is the images, the second the labels."""
    leaves, spec = tree_flatten(inputs)
    nodes = [at for at, leaf in enumerate(leaves) if isinstance(leaf, DataNode)]
    for inner in itertools.chain(*map(catalogue.contents, steps)):
        if isinstance(inner, _FOR_ANNOTATIONS):
            name = catalogue.name_of(inner)
            raise TypeError(f"{name} needs tv_tensors, so a pipeline cannot run it")
    for known, run in _runs(copy.deepcopy(steps)):
        if known:
            fused = Transform(steps=run, as_pillow=expects_pillow(run))
            leaves[nodes[0]] = fused.record(leaves[nodes[0]])
        for step in () if known else run:
            if patch := catalogue.patch_in([step]):
                raise TypeError(
                    f"{patch} has been replaced, so a pipeline cannot run the transform"
                )
            if not mixes_samples(step):
                name = catalogue.name_of(catalogue.first_unknown(step))
                raise TypeError(f"torchdali cannot fuse {name}, so a pipeline cannot run it")
            results = Mix(step=step).record(*(leaves[at] for at in nodes[:2]))
            leaves[nodes[0]], leaves[nodes[1]] = results
    return tree_unflatten(leaves, spec)
