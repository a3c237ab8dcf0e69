"""Takes the large images of a batch through a list of steps a few at a time.

Each known step gives a sample the random numbers of its place in the whole batch. Steps that draw
from one global generator take turns for each part, as they do for each sample in torch's loader.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import PIL.Image
import torch

from torchdali._graph.eager import seed_from_torch, shared_workspace
from torchdali._runtime import profile
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms.eager import Part
from torchdali._torch.transforms.encoded import EncodedImage
from torchdali._torch.transforms.own.postponed import Postponed, start_loading
from torchdali._torch.transforms.structure import Samples, Structure, collated, map_columns

# About as many copies of a part are in memory at a time.
_COPIES = 6
# Gives the part for a call of known steps, by their run and by how many steps of it are left.
PartOf = Callable[[int, int], Part]


def waiting_bytes(leaf: Any) -> int:
    """Those of an image that is neither encoded nor in a tensor yet."""
    if isinstance(leaf, PIL.Image.Image) and not isinstance(leaf, EncodedImage):
        return leaf.width * leaf.height * len(leaf.getbands())
    return leaf.nbytes if isinstance(leaf, Postponed) else 0


def in_parts(
    apply: Callable[[Samples, PartOf], Samples], batch: Structure, device: torch.device
) -> Any:
    """The batch after ``apply`` has had all its samples. Each image must belong to a sample."""
    largest = max(map(waiting_bytes, batch.leaves)) * len(batch.images) // batch.count
    size = max(profile.of(CPU).undivided_bytes // (_COPIES * largest), 1)
    samples, common = [*map(batch.sample, range(batch.count))], batch.common()
    seeds: defaultdict[tuple[int, ...], Callable[[], int]]
    seeds = defaultdict(lambda: functools.cache(seed_from_torch))

    def start(first: int) -> Callable[[], Samples]:
        return start_loading(Samples(samples[first : first + size], common), device)

    def part_of(first: int, *key: int) -> Part:
        return Part(first, batch.count, seeds[key])

    results: list[Any] = []
    load = start(0)
    for first in range(0, batch.count, size):
        part, load = load(), start(first + size)
        results += apply(part, functools.partial(part_of, first))
    shared_workspace(CPU).paths.add("transform.in_parts", batch.count)
    return map_columns(collated, batch.merged(results, may_split=True))
