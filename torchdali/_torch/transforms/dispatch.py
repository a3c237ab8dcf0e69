"""Calls a list of transforms: known ones together, and the others on one sample at a time."""

import copy
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torchvision.transforms import v2

from torchdali._graph.node import DataNode
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.eager import Part, apply_known, fusable_count
from torchdali._torch.transforms.encoded import EncodedImage, is_encoded
from torchdali._torch.transforms.mixing import Mix, mixes_samples
from torchdali._torch.transforms.operator import Transform, exact_device, expects_pillow
from torchdali._torch.transforms.own.calls import (
    call_on_images,
    call_on_samples,
    may_mix,
    may_want_batch,
    needs_a_batch,
    takes_image_alone,
)
from torchdali._torch.transforms.own.in_parts import PartOf, in_parts, waiting_bytes
from torchdali._torch.transforms.own.postponed import Postponed, are_worth_parts, start_loading
from torchdali._torch.transforms.structure import (
    Column,
    Samples,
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
# Neighbouring steps, and whether they are known.
Runs = list[tuple[bool, list[Any]]]


def is_known(step: Any) -> bool:
    return catalogue.first_unknown(step) is None and not catalogue.patch_in([step])


def _runs(steps: Sequence[Any]) -> Runs:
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
        self._has_own = not all(known for known, _ in self._runs)
        self._images_alone, self._is_collated, self._caller = images_alone, is_collated, caller

    def __call__(self, inputs: Any, unpack: bool, device: torch.device | None) -> Any:
        """``unpack`` makes several arguments of ``inputs``. Without a device, images stay put."""
        runs = self._runs
        if type(inputs) is list and self._has_own and Structure(inputs).is_list:
            # Whatever an own step makes of them, these stay the samples.
            return [*self(Samples(inputs), unpack, device)]
        if not self._expects_pillow and any(map(is_encoded, tree_leaves(inputs))):
            joins = bool(runs) and runs[0][0]
            runs = [(True, [v2.PILToTensor(), *(runs[0][1] if joins else [])]), *runs[joins:]]
        while runs:
            (known, steps), later = runs[0], runs[1:]
            inputs = inputs if known else _decode(inputs, device, postpones=True)
            leaves = tree_leaves(inputs)
            if are_worth_parts(sum(map(waiting_bytes, leaves)), exact_device(device or CPU)):
                head, rest = self._for_samples(runs, batch := Structure(inputs), unpack)
                if head:
                    apply = partial(self._call_part, head, unpack, device)
                    inputs, runs = in_parts(apply, batch, device or CPU), rest
                    continue
            if Postponed in map(type, leaves):
                inputs = map_columns(stacked, start_loading(inputs, device or CPU)())
            if not known:
                inputs = self._call_unknown(steps, inputs, unpack)
            else:
                postpones = bool(later) and not needs_a_batch(later[0][1][0])
                call = partial(_call_known, steps, unpack, device, postpones, None)
                inputs = map_columns(stacked, self._with_channels(call, inputs))
            runs = later
        return inputs

    def _for_samples(self, runs: Runs, batch: Structure, unpack: bool) -> tuple[Runs, Runs]:
        """The steps that can have a few samples at a time, and those from the first that cannot."""
        if batch.count < 2 or any(batch.owners[at] is None for at in batch.images):
            return [], runs
        for number, (known, steps) in enumerate(runs):
            for at, step in enumerate(() if known else steps):
                if self._splits_by_itself(step):
                    stops = unpack or may_want_batch(step)
                elif number == at == 0:  # Only for this one do we know what it will get.
                    stops = needs_a_batch(step) or may_mix(step, batch)
                else:
                    stops = may_want_batch(step)
                if stops:
                    head = [*runs[:number], *[(False, steps[:at])] * (at > 0)]
                    return head, [(False, steps[at:]), *runs[number + 1 :]]
        return runs, []

    def _call_part(
        self, runs: Runs, unpack: bool, device: torch.device | None, part: Any, part_of: PartOf
    ) -> Any:
        for number, (known, steps) in enumerate(runs):
            if not known:
                part = self._call_unknown(steps, _decode(part, device), unpack)
                continue
            call = partial(_call_known, steps, unpack, device, False, partial(part_of, number))
            part = self._with_channels(call, part)
            if device is not None:  # One Pillow image alone does not pass through the engine.
                part = map_images(lambda x: x.to(device) if torch.is_tensor(x) else x, part)
        return part

    def _with_channels(self, call: Callable[[Any], Any], inputs: Any) -> Any:
        if not self._lacks_channels(inputs):
            return call(inputs)
        inputs = map_images(lambda images: images.unsqueeze(-3), inputs)
        return map_images(lambda images: images.squeeze(-3), call(inputs))

    def _lacks_channels(self, inputs: Any) -> bool:
        """Whether the images have the shape HW. A stack of those would pass for one image."""
        if not self._is_collated:
            return False
        parts = Structure(inputs)
        ranks = {getattr(parts.leaves[at], "ndim", 0) for at in parts.images}
        return ranks == {2 if parts.is_batch else 3}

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
                if not parts.is_batch and self._lacks_channels(inputs):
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

        is_bare_stack = parts.is_batch and parts.owners == [None]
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
    unpack: bool,
    device: torch.device | None,
    postpones: bool,
    part_of: Callable[[int], Part] | None,
    inputs: Any,
) -> Any:
    while steps:
        parts = Structure(inputs)
        count = fusable_count(steps, parts) if parts.images else 0
        try:
            waits = postpones and count == len(steps)
            part = None if part_of is None else part_of(len(steps))
            inputs = apply_known(steps[:count], parts, device, part, waits) if count else inputs
        except NotBatchable:
            count = 0
        if not count:
            parts = Structure(_decode(inputs, device))
            if catalogue.is_v1(steps[0]) and parts.images:
                inputs = call_on_images(steps[:1], parts)
            elif _has_lost_images(steps[0], parts):  # torchvision would take a label for the image.
                on_array = partial(catalogue.with_torchvision, steps[0])
                inputs = tree_map_only(np.ndarray, on_array, parts.rebuild())
            else:
                inputs = call_on_samples(steps[0], parts, unpack)
        steps = steps[count or 1 :]
    return inputs


def _has_lost_images(step: Any, parts: Structure) -> bool:
    """Whether a step has made arrays of them, or something else that is no image."""
    if parts.images or (parts.annotations and type(step) is not v2.ToImage):
        return False
    return any(isinstance(leaf, np.ndarray) for leaf in parts.leaves) or parts.has_columns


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
