"""MixUp and CutMix, which blend each sample with the one before it."""

from typing import Any, ClassVar

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali._core.batch import Batch
from torchdali._graph.call import Call
from torchdali._graph.eager import seed_from_torch
from torchdali._graph.operator import Operator
from torchdali._transforms.catalogue import members, name_of, walk


def mixes_samples(transform: Any) -> bool:
    return any(isinstance(inner, v2.MixUp | v2.CutMix) for inner in walk(transform))


def _send(values: np.ndarray, device: torch.device) -> torch.Tensor:
    return Batch.from_dense(torch.from_numpy(values)).to(device).dense()


class Mixture:
    """One draw for each sample of a batch.

    Attributes:
        kept: the share of each sample that stays its own.
    """

    def __init__(
        self, transform: Any, count: int, size: Any, generator: np.random.Generator | None = None
    ) -> None:
        generator = generator or np.random.default_rng(seed_from_torch())
        self._classes = transform.num_classes
        self.kept, self._boxes = generator.beta(transform.alpha, transform.alpha, count), None
        if isinstance(transform, v2.CutMix):
            centre = generator.integers(0, size, (count, 2))
            reach = (np.sqrt(1 - self.kept)[:, None] / 2 * size).astype(np.int64)
            start, end = np.maximum(centre - reach, 0), np.minimum(centre + reach, size)
            self._boxes = np.stack([start, end], axis=1)
            self.kept = 1 - (end - start).prod(axis=1) / np.prod(size)

    def _blend(self, values: torch.Tensor) -> torch.Tensor:
        kept = _send(self.kept.astype(np.float32), values.device).to(values.dtype)
        return torch.lerp(values.roll(1, 0), values, kept.view(-1, *[1] * (values.ndim - 1)))

    def labels(self, labels: torch.Tensor) -> torch.Tensor:
        if labels.ndim == 1:
            labels = torch.nn.functional.one_hot(labels.long(), self._classes)
        return self._blend(labels if labels.is_floating_point() else labels.float())

    def images(self, given: torch.Tensor) -> torch.Tensor:
        images = given.as_subclass(torch.Tensor)
        if images.ndim != 4 + isinstance(given, tv_tensors.Video) or len(images) != len(self.kept):
            raise ValueError(
                f"expected a batch of {len(self.kept)} images, one for each label, but its shape "
                f"is {list(images.shape)}"
            )
        if self._boxes is None:
            if not images.is_floating_point():
                raise TypeError(f"MixUp needs floating-point images, but these are {images.dtype}")
            return self._blend(images).as_subclass(type(given))
        start, end = _send(self._boxes, images.device).unbind(1)
        rows, columns = (
            (torch.arange(extent, device=images.device) - start[:, axis, None]).remainder(extent)
            < (end - start)[:, axis, None]
            for axis, extent in enumerate(images.shape[-2:])
        )
        inside = (rows[:, :, None] & columns[:, None]).view(
            -1, *[1] * (images.ndim - 3), *images.shape[-2:]
        )
        mixed = torch.empty_like(images)
        return torch.where(inside, images.roll(1, 0), images, out=mixed).as_subclass(type(given))


class Mix(Operator):
    """MixUp, CutMix or a random choice of them, in a pipeline."""

    step: Any = None

    inputs: ClassVar[tuple[str, ...]] = ("images", "labels")
    is_random: ClassVar[bool] = True

    def title(self) -> str:
        return name_of(self.step)

    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        choices = members(self.step) if isinstance(self.step, v2.RandomChoice) else [self.step]
        if not all(isinstance(choice, v2.MixUp | v2.CutMix) for choice in choices):
            raise ValueError("in a pipeline, MixUp and CutMix can only be a choice of each other")

    def run(self, call: Call, images: Batch, labels: Batch) -> tuple[Batch, Batch]:
        generator, step = call.generator(), self.step
        if isinstance(step, v2.RandomChoice):
            step = step.transforms[generator.choice(len(step.p), p=step.p)]
        interleaved = images.layout != "CHW"
        stack = images.dense().permute(0, 3, 1, 2) if interleaved else images.dense()
        targets = labels.dense().view(len(labels), -1).squeeze(1)
        if targets.ndim == 1 and step.num_classes is None:
            raise ValueError("labels that are class numbers need `num_classes`")
        mixture = Mixture(step, len(stack), stack.shape[-2:], generator)
        stack = mixture.images(stack)
        mixed = Batch.from_dense(stack.permute(0, 2, 3, 1) if interleaved else stack, images.layout)
        return mixed, Batch.from_dense(mixture.labels(targets))
