"""Calls a step that the engine does not know on what it was written for."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.own.postponed import Postponed
from torchdali._torch.transforms.structure import Structure, collated
from torchdali._torch.versions import TRANSFORM

_CONTAINERS = v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder


class Batchwise(nn.Module):
    """Gives a function or module the images of a whole batch, where a step would get one image.

    Images that come as a list, because their sizes differ, are passed one by one.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function, self.__name__ = function, catalogue.name_of(function)

    def forward(self, *inputs: Any) -> Any:
        parts = Structure(inputs if len(inputs) > 1 else inputs[0])
        for at in parts.images:
            parts.leaves[at] = _keeping_class(self.function, parts.leaves[at])
        return parts.rebuild() if parts.images else self.function(*inputs)


def _keeping_class(step: Callable[[Any], Any], image: Any) -> Any:
    """The class tells later steps that it is an image. Most operations would drop it."""
    takes_classes = isinstance(step, v2.Transform)
    if isinstance(step, v2.Lambda):  # Ours would take the stacked crops of an image for a batch.
        step = functools.partial(catalogue.with_torchvision, step)
    if not isinstance(image, tv_tensors.TVTensor):
        return step(image)
    result = step(image if takes_classes else image.as_subclass(torch.Tensor))
    return result.as_subclass(type(image)) if type(result) is torch.Tensor else result


def _nested(step: Any) -> Iterator[Any]:
    yield step
    if catalogue.derives_from_torchvision(step) or isinstance(step, nn.Sequential):
        for member in catalogue.members(step):
            yield from _nested(member)


def needs_a_batch(step: Any) -> bool:
    return any(isinstance(inner, v2.MixUp | v2.CutMix | Batchwise) for inner in _nested(step))


def _has_own_forward(step: Any) -> bool:
    """Whether it is a user's v2 transform that takes its arguments apart by itself."""
    libraries = "torchvision.", "torchdali."
    classes = (cls for cls in type(step).__mro__ if not cls.__module__.startswith(libraries))
    own = (cls for cls in classes if cls is not nn.Module and "forward" in vars(cls))
    return isinstance(step, v2.Transform) and any(own) and not _names_one_image(step)


def _names_one_image(step: Any) -> bool:
    return [*inspect.signature(step.forward).parameters] in (["image"], ["img"], ["pic"])


def may_mix(step: Any, parts: Structure) -> bool:
    """With labels beside a stack, a step that takes them apart may be a MixUp of the user's."""
    has_stack = any(parts.owners[at] is None for at in parts.images) or any(
        isinstance(leaf, Postponed) and leaf.is_stacked for leaf in parts.leaves
    )
    return has_stack and len(parts.leaves) > 1 and _takes_stacks(step)


def may_want_batch(step: Any) -> bool:
    """Whether it could get the whole batch, depending on what the steps before it give."""
    return needs_a_batch(step) or any(map(_takes_stacks, _nested(step)))


def _takes_stacks(step: Any) -> bool:
    if not _has_own_forward(step):
        return False
    # One that extends a crop, say, is for a sample like its base.
    bases = (cls for cls in type(step).__mro__ if cls.__module__.startswith("torchvision."))
    return all(cls is v2.Transform or TRANSFORM not in vars(cls) for cls in bases)


def takes_image_alone(step: Any, parts: Structure) -> bool:
    """Whether a step is to get an image, without the rest of its sample."""
    if needs_a_batch(step):
        return False
    if not isinstance(step, v2.Transform) or _names_one_image(step):
        return True
    if parts.annotations or len(parts.images) > len({parts.owners[at] for at in parts.images}):
        return False  # The parts of a sample must share a draw.
    if isinstance(step, _CONTAINERS):
        return not any(map(_has_own_forward, _nested(step)))
    return isinstance(step, v2.Lambda | v2.FiveCrop | v2.TenCrop)


def call_on_images(steps: Sequence[Any], parts: Structure, all_stacks: bool = False) -> Any:
    """Each image goes through all the steps, so one of them may get another's tuple or array.

    ``all_stacks`` means that what looks like one image is a stack of lower rank.
    """

    def run(image: Any) -> Any:
        for step in steps:
            image = _keeping_class(step, image)
        return image

    for at in parts.images:
        images = parts.leaves[at]
        if parts.owners[at] is not None and not all_stacks:
            parts.leaves[at] = run(images)
        elif len(images):
            parts.leaves[at] = collated([run(image.as_subclass(type(images))) for image in images])
    return parts.rebuild()


def call_on_samples(step: Any, parts: Structure, unpack: bool) -> Any:
    def run(sample: Any) -> Any:
        return catalogue.with_torchvision(step, *(sample if unpack else [sample]))

    if not parts.is_batch:
        return run(parts.rebuild())
    return parts.merged([run(parts.sample(index)) for index in range(parts.count)])
