"""The scheduler of per-sample kernels, which effects and chains share."""

import numpy as np
import pytest
import torch
from support.images import picture
from torchvision.transforms import v2

from torchdali import transforms
from torchdali._graph.eager import shared_workspace
from torchdali._kernels.kernel import Kernel
from torchdali._kernels.schedule import ARENA, SCRATCH, Schedule

# The last is so far above the mean that its thread blocks must each take several tiles.
SIZES = [(9, 11)] * 7 + [(90, 101)]


@pytest.mark.parametrize(
    "name, arguments, launches",
    [
        ("RandomInvert", [1], 1),
        ("RandomEqualize", [1], 2),
        ("RandomAdjustSharpness", [0, 1], 2),
        ("GaussianBlur", [1, 1], 3),
    ],
)
def test_a_round_launches_only_the_stages_that_its_jobs_need(kernels, name, arguments, launches):
    device = torch.device("cuda:0" if kernels.name == "gpu" else "cpu")
    images = [torch.from_numpy(picture(*size)).permute(2, 0, 1).contiguous() for size in SIZES]
    before = shared_workspace(device).paths.copy()
    results = getattr(transforms, name)(*arguments)([image.to(device) for image in images])
    taken = shared_workspace(device).paths - before
    assert (taken["effects.cuda"], taken["kernel.launches"]) == (len(images), launches)
    for got, image in zip(results, images, strict=True):
        assert torch.equal(got.cpu(), getattr(v2, name)(*arguments)(image))


@pytest.mark.parametrize("seed", range(10))
def test_jobs_that_run_together_have_scratch_memory_of_their_own(seed):
    rng, rounds, arena_bytes = np.random.default_rng(seed), 3, [32, 0, 160, 16]
    slots, sizes = rng.integers(rounds * len(arena_bytes), size=30), rng.integers(100, size=30)
    rows = np.stack([slots, sizes, np.arange(30), sizes], axis=1)
    schedule = Schedule(rounds, arena_bytes)
    schedule.add(Kernel("copy.cu", ()), rows, slots, 1)
    (jobs,) = schedule._jobs
    assert sorted(jobs.rows[:, 2]) == list(range(30))
    for slot in range(rounds * len(arena_bytes)):
        own, end = jobs.rows[slice(*jobs.bounds[slot : slot + 2])], arena_bytes[slot // rounds]
        assert own[:, 0].tolist() == [slot] * (slots == slot).sum()
        for size, start in zip(own[:, 1], own[:, SCRATCH] - ARENA, strict=True):
            assert start >= end and start % 16 == 0
            end = start + size
        assert end <= schedule._room[slot // rounds]
