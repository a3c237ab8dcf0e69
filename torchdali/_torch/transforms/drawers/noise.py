"""Gaussian noise, which torch adds to a whole batch at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws
from torchdali._torch.transforms.spec import planes_of
from torchdali._torch.transforms.trace import Edit, NotBatchable, Trace


@dataclass
class AddNoise(Edit):
    """Each sample has a seed, so that its noise does not depend on the rest of the batch."""

    seeds: np.ndarray
    mean: float
    sigma: float
    clips: bool

    def extend(self, view: ImageView) -> bool:
        return False

    def on_sample(self, index: int, value: Any) -> Any:
        return self.spec.wrap(self._noisy(planes_of(value)[None], self.seeds[[index]])[0])

    def on_stack(self, images: torch.Tensor) -> torch.Tensor:
        if self.active.all():
            return self._noisy(images, self.seeds)
        chosen = torch.from_numpy(np.flatnonzero(self.active)).to(images.device)
        return images.index_copy(0, chosen, self._noisy(images[chosen], self.seeds[self.active]))

    def _noisy(self, images: torch.Tensor, seeds: np.ndarray) -> torch.Tensor:
        is_float, generator = images.is_floating_point(), torch.Generator(images.device)
        full_scale, dtype = (1, images.dtype) if is_float else (255, torch.float32)
        noise = images.new_empty(images.shape, dtype=dtype)
        for own, seed in zip(noise, seeds.tolist(), strict=True):
            own.normal_(generator=generator.manual_seed(seed))
        noise.mul_(self.sigma * full_scale).add_(self.mean * full_scale)
        noisy = images + (noise if is_float else noise.short())
        return (noisy.clamp(0, full_scale) if self.clips else noisy).to(images.dtype)


@draws("GaussianNoise")
def _gaussian_noise(transform: Any, trace: Trace) -> None:
    dtype = trace.spec.dtype
    if trace.spec.is_pillow or not (dtype.is_floating_point or dtype == torch.uint8):
        raise NotBatchable("GaussianNoise needs tensors of floats or bytes")
    if transform.sigma < 0:
        raise ValueError(f"sigma must not be negative, but is {transform.sigma}")
    # Unlike parameters, noise is not shared by the images of a sample.
    seeds = trace.seeds() + trace.image
    trace.add(AddNoise(seeds, transform.mean, transform.sigma, transform.clip))
