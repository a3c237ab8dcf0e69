"""MixUp and CutMix, which blend each sample with the one before it, by one draw for a batch."""

from typing import Any, ClassVar

import numpy as np
import torch
from torchvision.transforms import v2

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._runtime.batch import Batch
from torchdali._torch.transforms.catalogue import contents, members, name_of, overrides


def mixes_samples(transform: Any) -> bool:
    return any(isinstance(inner, v2.MixUp | v2.CutMix) for inner in contents(transform))


def _draw(step: Any, size: Any, generator: np.random.Generator) -> tuple[float, Any]:
    """The share of each sample that stays its own, and for CutMix the window that does not."""
    kept = generator.beta(step.alpha, step.alpha)
    if not isinstance(step, v2.CutMix):
        return kept, None
    centre = generator.integers(0, size)
    reach = (np.sqrt(1 - kept) / 2 * np.array(size)).astype(np.int64)
    start, end = np.maximum(centre - reach, 0), np.minimum(centre + reach, size)
    return 1 - (end - start).prod() / np.prod(size), (..., *map(slice, start, end))


def _blend(values: torch.Tensor, kept: float) -> torch.Tensor:
    return torch.lerp(values.roll(1, 0), values, kept)


class Mix(Operator):
    """MixUp, CutMix or a random choice of them, in a pipeline."""

    step: Any = None

    inputs: ClassVar[tuple[str, ...]] = ("images", "labels")
    is_random = True

    def title(self) -> str:
        return name_of(self.step)

    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        choices = members(self.step) if isinstance(self.step, v2.RandomChoice) else [self.step]
        if not all(isinstance(choice, v2.MixUp | v2.CutMix) for choice in choices):
            raise ValueError("in a pipeline, MixUp and CutMix can only be a choice of each other")
        for choice in choices:
            if overrides(choice, v2.CutMix if isinstance(choice, v2.CutMix) else v2.MixUp):
                raise ValueError(f"a pipeline cannot run the methods that {name_of(choice)} adds")

    def run(self, call: Call, images: Batch, labels: Batch) -> tuple[Batch, Batch]:
        generator, step = call.generator(), self.step
        if isinstance(step, v2.RandomChoice):
            step = step.transforms[generator.choice(len(step.p), p=step.p)]
        interleaved = images.layout != "CHW"
        if images.ndim != 3:
            raise ValueError(f"expected HWC or CHW images, but they have {images.ndim} axes")
        stack = images.dense().permute(0, 3, 1, 2) if interleaved else images.dense()
        targets = labels.dense().view(len(labels), -1).squeeze(1)
        if targets.ndim == 1 and step.num_classes is None:
            raise ValueError("labels that are class numbers need `num_classes`")
        if targets.ndim == 1:
            targets = torch.nn.functional.one_hot(targets.long(), step.num_classes)
        kept, window = _draw(step, stack.shape[-2:], generator)
        if window is not None:
            stack, pasted = stack.clone(), stack[window].roll(1, 0)
            stack[window] = pasted
        elif stack.is_floating_point():
            stack = _blend(stack, kept)
        else:
            raise TypeError(f"MixUp needs floating-point images, but these are {stack.dtype}")
        mixed = Batch.from_dense(stack.permute(0, 2, 3, 1) if interleaved else stack, images.layout)
        targets = targets if targets.is_floating_point() else targets.float()
        return mixed, Batch.from_dense(_blend(targets, kept))
