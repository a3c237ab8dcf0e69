"""The benchmark's training recipes give torch's batches, and all but OpenCV's are captured."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
from support import images
from support.comparison import differences, seed_everything, share_captured

import torchdali

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
# Only for this import, because other modules there have the names of installed packages.
with mock.patch.object(sys, "path", [str(BENCHMARKS), *sys.path]):
    from recipes import RECIPES, Data

ON_ARRAYS = {"albumentations", "opencv"}
# These have no random steps to leave out.
ALWAYS_FIXED = {"timm-eval", "weights", "hf-processor"}
CASES = [
    pytest.param(name, is_random, id=f"{name}-{'random' if is_random else 'fixed'}")
    for name in RECIPES
    for is_random in (False, True)
    # The fused pipeline draws its own random numbers.
    if not (is_random and name in {*ALWAYS_FIXED, "image-folder"})
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("recipes")
    photographs = [root / f"photograph{number}.jpg" for number in range(8)]
    for number, path in enumerate(photographs):
        pixels = images.picture(90 + 23 * number, 260 - 19 * number, 3 if number else 1, number)
        path.write_bytes(images.encode(pixels, quality=90, subsampling=number % 3))
    return Data(photographs, root, count=8)


@pytest.fixture(autouse=True)
def forget_accelerate():
    """A Trainer's device would stay the one of the whole process."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(True)


def run(name, data, is_random, kind, **options):
    try:
        program = RECIPES[name](data, is_random)
    except ModuleNotFoundError as error:
        pytest.skip(f"could not import {error.name!r}")
    loader = program.loader(kind, batch_size=4, passes=1, **options)
    seed_everything(0)
    return loader, [*loader]


@pytest.mark.parametrize(("name", "is_random"), CASES)
@pytest.mark.usefixtures("resizes_bytes")
def test_a_recipe_gives_the_batches_of_torch(data, device, name, is_random):
    """Random steps run in workers, as in training, and fixed ones in this process."""
    options = {"num_workers": 2 * is_random, "pin_memory": device == "gpu"}
    ours = partial(torchdali.DataLoader, device="cuda" if device == "gpu" else device)
    _, want = run(name, data, is_random, torch.utils.data.DataLoader, **options)
    loader, got = run(name, data, is_random, ours, **options)
    assert len(want) == 2
    assert [*differences(got, want, rounds=device == "gpu")] == []
    if name == "image-folder":
        assert "One fused pipeline" in loader.explain()
    else:
        assert share_captured(loader) == (name not in ON_ARRAYS), loader.explain()


@pytest.mark.benchmarks
def test_the_benchmark_runs(photo_folder):
    options = ["--cpu", "--recipes=own", "--files=24", "--batch-size=4", "--workers=1"]
    options += ["--warm-up=0", "--seconds=0", "--data", photo_folder]
    output = subprocess.check_output([sys.executable, BENCHMARKS / "capture.py", *options])
    assert re.search(rb"\| own \| [\d,]+ \| [\d,]+ \| [\d.]+ \| 100% \|", output)
