"""Runs one function on real images and on deferred ones, to compare what it gives."""

import io
import random
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from support.capture import replayed
from torchdali._torch.capture import recorder  # noqa: F401  (It registers the hooks.)
from torchdali._torch.capture.fetch import Fetch, fetching
from torchdali._torch.capture.tensors import recording
from torchdali._torch.capture.tensors.expression import plan
from torchdali._torch.capture.tensors.hooks import hook_libraries
from torchdali._torch.capture.tensors.tensor import DeferredTensor


def jpeg(seed, size=(24, 32), mode="RGB", **settings):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[0] // 3, size[1] // 3, 3), np.uint8)
    image = Image.fromarray(pixels).resize(size[::-1], Image.BICUBIC).convert(mode)
    image.save(file := io.BytesIO(), "JPEG", quality=90, **settings)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@dataclass
class Outcome:
    """The tensors of the eager run, of the engine and of forcing, and what was recorded."""

    eager: list
    engine: list
    forced: list
    causes: list
    images: list
    calls: int

    def check(self, tolerance=0):
        for eager, engine, forced in zip(self.eager, self.engine, self.forced, strict=True):
            assert type(eager) is type(engine) is type(forced)
            torch.testing.assert_close(forced, eager, rtol=0, atol=0, equal_nan=True)
            torch.testing.assert_close(engine, eager, rtol=0, atol=tolerance, equal_nan=True)
        return self


def captured(function, backend=None, seed=0, paths=None):
    seed_all(seed)
    eager = [leaf for leaf in tree_leaves(function()) if isinstance(leaf, torch.Tensor)]
    seed_all(seed)
    hook_libraries()
    recording._tables.clear()
    with fetching(fetch := Fetch(watches_survivors=False)):
        tensors = [leaf for leaf in tree_leaves(function()) if isinstance(leaf, torch.Tensor)]
        images, constants, program = plan([t for t in tensors if isinstance(t, DeferredTensor)])
    device = "cuda" if backend is not None and backend.name == "gpu" else "cpu"
    stacks = [torch.stack(replayed(i.records, backend, i.channels, paths)) for i in images]
    assert [stack.dtype for stack in stacks] == [own.dtype for own in images]
    if seed % 2:
        stacks = [stack.contiguous(memory_format=torch.channels_last) for stack in stacks]
    made = iter(program.run(*([t.to(device) for t in group] for group in (stacks, constants))))
    engine = [next(made).to("cpu") if isinstance(t, DeferredTensor) else t for t in tensors]
    forced = [t.forced() if isinstance(t, DeferredTensor) else t for t in tensors]
    return Outcome(eager, engine, forced, [*fetch.forced], images, len(program.instructions))
