"""Takes large images through the user's step and the known steps after it, a few at a time.

The results are those of the whole batch. There, the user's step has every image in order, and then
the known steps draw one seed from torch's generator. That seed can be foreseen, unless the user's
step draws from the same generator. Only the known steps that need no seed are then done in parts.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import PIL.Image
import torch

from torchdali._graph.eager import seed_from_torch, shared_workspace
from torchdali._runtime import profile
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms.eager import Part, apply_known, fusable_count
from torchdali._torch.transforms.own.postponed import Postponed, start_loading
from torchdali._torch.transforms.structure import Samples, Structure, map_images
from torchdali._torch.transforms.trace import NotBatchable

# About as many copies of a part are in memory at a time.
_COPIES = 6


def waiting_bytes(leaf: Any) -> int:
    """Those of an image that is not in a tensor yet."""
    if isinstance(leaf, PIL.Image.Image):
        return leaf.width * leaf.height * len(leaf.getbands())
    return leaf.nbytes if isinstance(leaf, Postponed) else 0


def _next_seed() -> int:
    """It leaves torch's generator as it is."""
    return seed_from_torch(torch.Generator().set_state(torch.get_rng_state()))


class InParts:
    """One batch, in which each image belongs to a sample.

    Args:
        own: calls the user's step on some samples.
        is_for_images: whether that step gets each image alone, and may return anything for it.
    """

    def __init__(
        self,
        parts: Structure,
        own: Callable[[Structure], Any],
        is_for_images: bool,
        device: torch.device,
    ) -> None:
        self._parts, self._own, self._device = parts, own, device
        self._is_for_images = is_for_images
        self._states = torch.get_rng_state(), random.getstate(), np.random.get_state()
        self._seed, self._seed_is_used = _next_seed(), False

    def _use_seed(self) -> int:
        self._seed_is_used = True
        return self._seed

    def _divided(self) -> Iterator[tuple[int, Structure, Structure]]:
        """Each part's first sample, and it before and after loading. The next loads meanwhile."""
        parts = self._parts
        largest = max(map(waiting_bytes, parts.leaves)) * len(parts.images) // parts.count
        size = max(profile.of(CPU).undivided_bytes // (_COPIES * largest), 1)
        samples = [*map(parts.sample, range(parts.count))]
        load = start_loading(Samples(samples[:size]), self._device)
        for first in range(0, parts.count, size):
            part = Structure(load())
            load = start_loading(Samples(samples[first + size :][:size]), self._device)
            yield first, Structure(Samples(samples[first:][:size])), part

    def _shrunk(self, known: list[Any], samples: Structure, first: int) -> Samples | None:
        part = Part(first, self._parts.count, self._use_seed)
        try:
            result = apply_known(known, samples, self._device, part)
        except NotBatchable:
            return None
        # A single Pillow image does not pass through the engine, which would have moved it.
        return map_images(lambda x: x.to(self._device) if torch.is_tensor(x) else x, result)

    def _begin(self, known: list[Any], samples: Samples, may_draw: bool) -> tuple[Samples, int]:
        """The first part decides how many of the known steps follow."""
        for count in range(fusable_count(known, Structure(samples)), 0, -1):
            shrunk = self._shrunk(known[:count], Structure(samples), 0)
            if shrunk is not None and (may_draw or not self._seed_is_used):
                return shrunk, count
            self._seed_is_used = False
            if shrunk is None:
                break
        return samples, 0

    def _rewind(self) -> None:
        torch.set_rng_state(self._states[0])
        random.setstate(self._states[1])
        np.random.set_state(self._states[2])
        self._seed_is_used = False

    def run(self, known: list[Any], may_draw: bool = True) -> tuple[Any, int] | None:
        """The batch, and how many of ``known`` it has had. ``None`` if it cannot be divided."""
        parts, count = self._parts, 0
        results: list[Any] = []
        images: list[Any] = []
        for first, given, part in self._divided():
            if part.images != given.images:  # Another tensor of a sample would pass for its image.
                self._rewind()
                return None
            after = Structure(samples := self._own(part))
            fits = after.images == given.images and len(after.leaves) == len(given.leaves)
            may_draw = may_draw and _next_seed() == self._seed
            if fits and not first:
                samples, count = self._begin(known, samples, may_draw)
            elif count:
                samples = self._shrunk(known[:count], after, first) if fits else None
                if samples is None or (self._seed_is_used and not may_draw):
                    # The user's step has done what it did not do with the first part.
                    self._rewind()
                    return self.run([] if samples is None else known, may_draw)
            results += samples
            if self._is_for_images and not count:
                images += [part.leaves[at] for at in part.images]
        shared_workspace(CPU).paths.add("transform.in_parts", parts.count)
        if self._seed_is_used:
            seed_from_torch()
        if count or not self._is_for_images:
            return parts.merged(results), count
        for at, image in zip(parts.images, images, strict=True):
            parts.leaves[at] = image
        return parts.rebuild(), 0
